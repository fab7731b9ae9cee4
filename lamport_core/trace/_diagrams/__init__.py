"""Space-time diagrams of a `Scene`: a picture through matplotlib, and a page to explore."""
