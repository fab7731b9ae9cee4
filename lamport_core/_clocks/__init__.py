"""The clocks written only in Python, and the checks on a `clock` argument."""
