"""Runs commands and ends them. Knows no session, and decides nothing about permission."""
