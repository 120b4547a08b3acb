"""The stages, in order: edit, rewrite, quantize, tune, tile, compress, memory_plan, lean."""
