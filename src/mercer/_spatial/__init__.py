"""Who is near whom: trees, screens and windows."""
