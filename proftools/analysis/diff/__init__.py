"""The comparison of profiles."""
