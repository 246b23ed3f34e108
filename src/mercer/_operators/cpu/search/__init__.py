"""The CPU's index of vectors: its screens, and the choice among them."""
