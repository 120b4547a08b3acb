"""Removing what does nothing, and shortening chains of like operators."""
