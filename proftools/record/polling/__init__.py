"""Sampling by polling threads, for wall time and where perf events are denied."""
