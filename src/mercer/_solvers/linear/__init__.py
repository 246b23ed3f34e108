"""Linear systems and least squares."""
