"""Kernels for the Helium instructions of Cortex-M52, M55 and M85."""
