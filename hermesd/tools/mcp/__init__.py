"""MCP servers: their tools, resources and prompts. The `mcp` package loads only once a server is wanted."""
