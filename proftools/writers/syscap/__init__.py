"""Writer for Sysprof captures."""
