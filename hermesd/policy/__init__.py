"""Decides what may run unasked: modes, grants, protected paths and command analysis. Never runs anything."""
