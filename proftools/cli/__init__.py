"""Argument parsers and the one error boundary."""
