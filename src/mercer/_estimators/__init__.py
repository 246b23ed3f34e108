"""One machine a file: each states its problem and calls a solver."""
