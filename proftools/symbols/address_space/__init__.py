"""The memory mappings and names of processes over time, and their callchains."""
