"""The stages of a plan, in order: edit, rewrite, quantize, tune, tile, memory_plan, strip."""
