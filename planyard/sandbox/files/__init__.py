"""The snapshot engine and the file writer that every file strategy shares."""
