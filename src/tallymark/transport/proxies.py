"""The proxy that the environment names for a server."""

import os
from urllib.parse import urlsplit

from tallymark.core.errors import UsageError


def proxy_for(url: str) -> str | None:
    """Return the proxy's URL, if there is one. Raises `UsageError` if it is no HTTP proxy."""
    from urllib.request import getproxies, proxy_bypass  # slow to import

    parts, proxies = urlsplit(url), getproxies()
    setting = parts.scheme if proxies.get(parts.scheme) else "all"
    if not (proxy := proxies.get(setting)) or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    scheme = proxy.partition("://")[0].lower() if "://" in proxy else None
    if scheme not in (None, "http", "https"):
        raise UsageError(
            f"{setting.upper()}_PROXY names a {scheme} proxy, and Tallymark can use only HTTP "
            f"proxies. Name one in {parts.scheme.upper()}_PROXY, or add {parts.hostname} to "
            "NO_PROXY."
        )
    return proxy if scheme else f"http://{proxy}"


def check_proxy(url: str) -> None:
    """Refuse a SOCKS proxy now, at no cost to a program that has none."""
    variables = (f"{scheme}_proxy" for scheme in ("all", "http", "https"))
    values = (os.environ.get(spelling, "") for v in variables for spelling in (v, v.upper()))
    if any(value.lower().startswith("socks") for value in values):
        proxy_for(url)
