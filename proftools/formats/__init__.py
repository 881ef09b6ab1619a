"""Binary and JSON layouts that a reader and a writer share."""
