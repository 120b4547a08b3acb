"""Post-training quantization: calibration, ranges, and the conversion to integers."""
