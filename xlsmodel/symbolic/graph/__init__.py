"""Expressions as graphs: their derivatives, and the numpy functions that evaluate them."""
