"""Named workloads, run beside the peers. See docs/benchmarks.md."""
