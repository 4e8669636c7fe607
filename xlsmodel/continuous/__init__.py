"""Differential equations, as a lagged problem on a mesh that is too fine to matter."""
