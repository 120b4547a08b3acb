"""What any layer may use, and what knows nothing of graphs."""
