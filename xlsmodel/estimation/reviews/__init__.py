"""Biases that the default fit looks for in its first answer, and then removes."""
