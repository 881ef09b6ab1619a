"""Wall-clock time from context switch records, which state exactly when each thread ran."""
