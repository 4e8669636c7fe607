"""The native solvers: Newton's method and ACM."""
