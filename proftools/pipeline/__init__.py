"""The load and save paths that the commands, the API and batches share."""
