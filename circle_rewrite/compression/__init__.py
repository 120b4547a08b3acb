"""Makes a file smaller, with the same bits in its results."""
