"""Commands for people. An ACP client of the daemon: it never opens the database or runs a turn itself."""
