"""The SQLite database: session logs, file contents for undo, the edit journal and grants. Knows no live session."""
