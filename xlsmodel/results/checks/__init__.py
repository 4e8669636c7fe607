"""Tests of the residuals and of single measurements."""
