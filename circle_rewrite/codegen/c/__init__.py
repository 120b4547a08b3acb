"""Writes C: definitions from the kernels' files, constants, layers, and the two files."""
