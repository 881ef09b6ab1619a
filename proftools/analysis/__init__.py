"""Filtering, tabulation, comparison and merging of profiles."""
