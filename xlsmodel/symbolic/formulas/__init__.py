"""The estimator of a model, as formulas."""
