"""Who is near whom, by any metric: indexes, windows and cells."""
