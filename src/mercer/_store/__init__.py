"""Model files: a ZIP of JSON and NumPy arrays, specified in docs/model-format.md."""
