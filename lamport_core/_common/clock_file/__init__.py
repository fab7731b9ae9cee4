"""The file under a FileClock or HybridFileClock. Both backends use it, off their fast paths."""
