"""The C that computes each kind of layer, for each core. `interface.py` says what a kernel is."""
