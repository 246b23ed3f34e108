"""The search among vectors that rests on the CPU's tuned operators."""
