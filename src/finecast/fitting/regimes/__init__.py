"""Outputs that jump: finding their regimes, fitting each, and mixing them."""
