"""Rules that move neighbours into convolutions and fully connected layers, "layers" for short."""
