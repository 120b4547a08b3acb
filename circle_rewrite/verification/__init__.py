"""Checking on the real interpreter that two models give the same results."""
