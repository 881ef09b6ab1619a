"""Python's pstats files."""
