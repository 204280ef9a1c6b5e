"""The dashboard: its files, and the port that the local yard opens for it."""
