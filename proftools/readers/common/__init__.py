"""Input streams, line iteration and builders that readers share."""
