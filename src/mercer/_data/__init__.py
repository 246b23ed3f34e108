"""Patterns, their validation, merged samples, and streams of rows."""
