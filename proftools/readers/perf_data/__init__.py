"""The reader of perf.data, in file format and in pipe format."""
