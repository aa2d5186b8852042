"""Making a fit: the link between the levels, and its two readings."""
