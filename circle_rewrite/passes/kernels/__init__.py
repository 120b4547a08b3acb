"""Passes that replace an operator by an equivalent one with a faster kernel."""
