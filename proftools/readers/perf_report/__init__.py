"""Reader for the text of `perf report --stdio`."""
