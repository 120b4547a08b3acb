"""In order: edit, rewrite, quantize, narrow, tune, tile, compress, memory_plan, strip or lean."""
