"""A coding agent for editors. The Python modules are internal: docs/reference.md lists the public surface."""

__version__ = "0.1.0"
