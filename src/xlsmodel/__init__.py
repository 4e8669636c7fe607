"""Fit models whose equations and measurements are both imperfect."""
