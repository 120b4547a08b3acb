"""Runs the layers at a model's peak part by part, so that their large tensors never exist whole."""
