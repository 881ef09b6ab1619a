"""Colors, text and redaction that writers share."""
