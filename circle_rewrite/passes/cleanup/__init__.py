"""Passes that remove needless operators and merge neighbouring ones."""
