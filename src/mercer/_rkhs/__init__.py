"""Functions in a kernel's Hilbert space: the one model that every kernel machine returns."""
