"""Rounding steps in quantized models: those that change nothing, and those dropped on request."""
