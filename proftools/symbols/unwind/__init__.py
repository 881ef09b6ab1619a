"""Unwinding of x86-64 and AArch64 stack copies with DWARF call frame information (CFI)."""
