"""Data structures on numpy arrays, independent of profiles."""
