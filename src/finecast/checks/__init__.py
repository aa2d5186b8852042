"""Using a fit to check it."""
