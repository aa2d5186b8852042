"""Parsing table files and containers into named columns."""
