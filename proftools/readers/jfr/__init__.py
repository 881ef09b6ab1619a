"""Reader for the recordings of JDK Flight Recorder and async-profiler."""
