"""Inputs, outputs, tables of runs, and the study that holds them."""
