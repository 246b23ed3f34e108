"""Files, and the cells in them, as people write them."""
