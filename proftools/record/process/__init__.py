"""Launching and tracking the recorded processes."""
