"""What compiled functions are written in: SIMD vectors, words, loops and atomic operations."""
