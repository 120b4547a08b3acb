"""Samples and labels, their split, and the measures of a lossy step."""
