"""Readers for the formats that preceded profile.proto, from gperftools and jemalloc."""
