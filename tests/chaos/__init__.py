"""A NATS group of real processes on real servers, under faults. `make chaos` runs it."""
