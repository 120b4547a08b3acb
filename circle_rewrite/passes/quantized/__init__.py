"""Passes that remove QUANTIZE and DEQUANTIZE steps from quantized models."""
