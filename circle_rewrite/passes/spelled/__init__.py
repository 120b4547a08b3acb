"""Operators that exporters spell out as several others."""
