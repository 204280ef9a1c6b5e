"""The MCP server: the Python client's operations, as tools for a model."""
