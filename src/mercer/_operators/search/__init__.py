"""The `Index` contract for finding neighbours, and the parts that every index is built from."""
