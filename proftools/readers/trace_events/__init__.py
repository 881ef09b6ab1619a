"""Reader for trace-event JSON, which Chromium, Node.js, Clang, PyTorch and py-spy write."""
