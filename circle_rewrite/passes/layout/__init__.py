"""Removing transposes and reshapes.

`ops.index_map` is the algebra and `moves` ties it to operators. `regions` chooses layouts for whole
regions, from what `propagation` says each operator can do, and `relayout` makes that edit.
"""
