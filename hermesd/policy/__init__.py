"""Decides what may run unasked: modes, grants, protected paths and command analysis. Runs only git's own queries."""
