"""Regimes of a simulator: finding a jump among the runs, and the boundary that it lies along."""
