"""web_search and web_extract."""

from hermesd.tools.tool import Tool

TOOLS: tuple[type[Tool], ...] = ()
