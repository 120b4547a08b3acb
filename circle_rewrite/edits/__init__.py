"""Changes to a model's interface. They come before the passes, which fold what they expose."""
