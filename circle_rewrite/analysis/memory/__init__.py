"""How much memory a model's tensors take, and an order and a layout in which they take less."""
