"""The callgrind format."""
