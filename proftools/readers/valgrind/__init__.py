"""Readers for the heap profilers of Valgrind, DHAT and massif."""
