"""Emulating one level: screening, trends, residual processes and predictive distributions."""
