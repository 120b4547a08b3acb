"""Passes that make operators which only Circle has, and the conversion between formats."""
