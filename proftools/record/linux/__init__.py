"""Access to Linux's /proc file system and system calls."""
