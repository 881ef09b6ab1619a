"""One module per output format. Each has `write(profile, out, **options)`."""
