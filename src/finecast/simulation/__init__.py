"""Running simulators."""
