"""A fitted model applied to other records."""
