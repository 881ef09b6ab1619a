"""Call graphs as DOT and as images."""
