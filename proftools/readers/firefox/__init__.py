"""Reader for the processed and Gecko JSON formats of the Firefox Profiler."""
