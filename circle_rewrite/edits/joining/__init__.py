"""Makes one model of two.

links      which output feeds which input, and what has to happen in between
merging    both models in one graph
verifying  the two in turn
"""
