"""The values that every layer shares: log entries, events, questions and configuration. Does no I/O."""
