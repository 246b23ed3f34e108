"""The quadratic programme behind every support vector machine."""
