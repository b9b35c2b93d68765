"""Reads the home of a Hermes Agent for `hermesd import hermes`. Nothing here writes to it."""
