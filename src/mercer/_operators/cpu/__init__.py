"""The tuned operators: a formula as a program, run on tiles in SIMD."""
