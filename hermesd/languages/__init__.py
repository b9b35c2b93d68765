"""The daemon as a client of the project's language servers, and checks that need no server. Knows no session."""
