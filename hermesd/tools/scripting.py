"""execute_code."""

from hermesd.tools.tool import Tool

TOOLS: tuple[type[Tool], ...] = ()
