"""Pairwise matrices that are never stored: SIMD tiles, reductions over them, and threads."""
