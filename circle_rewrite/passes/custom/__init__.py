"""Passes that replace Flex and custom operators by builtin ones."""
