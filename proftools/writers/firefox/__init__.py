"""Writer for the processed JSON format of the Firefox Profiler."""
