"""Flame graph layout and SVG output."""
