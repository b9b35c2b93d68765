"""What defines an MCP server, and signing in to one. It knows no session: `features/mcp` runs the servers."""
