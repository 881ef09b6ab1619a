"""gprof's text report."""
