"""Reader for the files of heaptrack, which traces every allocation."""
