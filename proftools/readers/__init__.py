"""One module per input format. Each has `read(source, options) -> ProfileData`."""
