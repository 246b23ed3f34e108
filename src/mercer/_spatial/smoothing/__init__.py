"""Sums of windows over the rows: local fits and densities."""
