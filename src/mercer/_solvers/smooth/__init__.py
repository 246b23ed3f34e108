"""Newton's and quasi-Newton methods for convex losses."""
