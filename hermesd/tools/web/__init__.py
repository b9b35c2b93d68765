"""web_search and web_extract. The HTTP client loads on first use."""
