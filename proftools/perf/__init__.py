"""Decoding of perf's records, shared by the perf.data reader and the recorder."""
