"""The clocks that have no twin, and which clocks the layers above accept."""
