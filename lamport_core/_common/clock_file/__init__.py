"""The file under a FileClock. Both backends use it, off their fast paths."""
