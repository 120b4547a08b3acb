"""What the rules of several families are written with. It defines no pass."""
