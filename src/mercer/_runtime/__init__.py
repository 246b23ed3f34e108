"""Compiling, SIMD, threads, memory and files, and what is private in Numba and scikit-learn."""
