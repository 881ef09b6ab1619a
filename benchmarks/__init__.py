"""Timings of proftools beside its peers. docs/performance.md has the method."""
