"""One algorithm a file. Each sees the kernel only as an `Operator`."""
