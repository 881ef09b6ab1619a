"""Sampling with perf_event_open."""
