"""Facts about a whole graph."""
