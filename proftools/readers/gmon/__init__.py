"""gmon.out, read together with the executable that wrote it."""
