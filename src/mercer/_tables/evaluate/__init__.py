"""Holding rows out, and what their scores say."""
