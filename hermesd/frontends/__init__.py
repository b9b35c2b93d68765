"""The protocol faces. Each turns wire messages into calls of the runtime, and events into wire messages."""
