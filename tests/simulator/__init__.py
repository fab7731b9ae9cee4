"""A seeded simulation of NATS members, on virtual time. `python -m simulator` runs many seeds."""
