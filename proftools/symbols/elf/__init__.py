"""Readers for the structure, symbols, machine code and DWARF data of ELF files."""
