"""The public Python API, which the package exports. docs/api.md is its reference."""
