"""Passes that replace a decomposed operator, such as GELU, by the builtin."""
