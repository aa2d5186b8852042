"""Choosing the next fine runs, and tuning the link by the first few."""
