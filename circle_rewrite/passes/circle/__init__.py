"""Rules that make operators and layouts which only Circle has, and the way back."""
