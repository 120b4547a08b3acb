"""Operators with a slow kernel become equal ones with a fast kernel."""
