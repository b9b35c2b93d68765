"""`[web]`."""

import ipaddress
import re
from typing import Annotated

from msgspec import Meta, Struct

BRAVE_KEY = "BRAVE_SEARCH_API_KEY"


class WebConfig(Struct, frozen=True):
    allow_private: tuple[str, ...] = ()  # host names, addresses and networks
    timeout_s: Annotated[float, Meta(gt=0)] = 30
    searxng_url: str | None = None
    brave_api_key: str | None = None
    brave_url: str = "https://api.search.brave.com/res/v1/web/search"

    def __post_init__(self) -> None:
        for entry in self.allow_private:
            if network_of(entry) is None and not re.fullmatch(r"[\w.-]*[^\W\d][\w.-]*", entry):
                raise ValueError(
                    f"allow_private has {entry!r}, but takes only host names, addresses and networks, such as "
                    '"localhost", "127.0.0.1" or "10.0.0.0/8"'
                )
        for name, url in (("searxng_url", self.searxng_url), ("brave_url", self.brave_url)):
            if url is not None and not re.match(r"https?://[^/\s]", url):
                raise ValueError(f"{name} must start with http:// or https://")


def network_of(entry: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    try:
        return ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return None
