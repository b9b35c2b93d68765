"""Finds or starts the daemon, and copies stdio to its socket. Only cheap standard modules, and nothing else of ours."""
