"""web_search and web_extract. The HTTP client loads on first use."""

from hermesd.tools.tool import Tool
from hermesd.tools.web.extract import WebExtract
from hermesd.tools.web.search import WebSearch

TOOLS: tuple[type[Tool], ...] = (WebSearch, WebExtract)
