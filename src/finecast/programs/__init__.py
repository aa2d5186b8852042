"""Simulators that are other programs."""
