"""Compare estimators by simulation."""
