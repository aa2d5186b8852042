"""Example simulators, each with a coarse and a fine level."""
