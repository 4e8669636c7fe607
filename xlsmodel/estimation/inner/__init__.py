"""The best true values at given parameters, and what they add up to in the objective."""
