"""Criteria, starts, solvers and the loop that runs them."""
