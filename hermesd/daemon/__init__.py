"""The one long-lived process: its lock, socket, handshake, wiring and idle exit."""
