"""The HTTP API, through which the CLI reaches a yard."""
