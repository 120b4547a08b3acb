"""Flex and custom operators that have a builtin equal."""
