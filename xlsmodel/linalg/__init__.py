"""Structured matrices and their factorisations. Nothing here knows of models."""
