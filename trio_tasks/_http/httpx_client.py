"""Creating the ``httpx.AsyncClient`` that ``open_client`` owns, with its transport and proxies.

A setting that would keep the client from reaching the service, such as an unusable proxy, raises `ConfigError` here,
before anything is sent.
"""

from __future__ import annotations

import contextlib
import ipaddress
import ssl
import urllib.request
from collections.abc import Mapping
from typing import Any, TypeAlias

import httpx

from .._model.errors import ConfigError
from .._transport.pool import MAX_IDLE_TO_SUBMIT, Transport

# httpx times only the connecting. Our cancel scopes limit the rest of a request.
_TIMEOUT = httpx.Timeout(None, connect=10)
Proxy: TypeAlias = str | httpx.URL | httpx.Proxy


class OwnClient(httpx.AsyncClient):
    """A client that ``open_client`` created. No other code has a reference to it, so its settings never change."""

    @property
    def bare_transport(self) -> Transport | None:
        """The transport, if requests may skip httpx and go straight to it: it is ours and there are no hooks."""
        has_hooks = any(self.event_hooks.values())
        return self._transport if type(self._transport) is Transport and not has_hooks else None


class _ProxyRouter(httpx.AsyncBaseTransport):
    """Sends each request through its scheme's proxy, or directly if there is none or NO_PROXY exempts its host.

    httpx can read the proxy variables itself. But it fails on a NO_PROXY that has ``[::1]`` or an IPv6 range, and it
    fails on an unusable proxy even if no request would go through that proxy.

    :param proxies: The proxy for each scheme or for "all", and NO_PROXY under "no", as `urllib.request.getproxies` has.
    :param obeys_no_proxy: False if the caller chose the proxy explicitly, so that no host is exempt.
    """

    def __init__(self, verify: ssl.SSLContext | bool, proxies: Mapping[str, Proxy], *, obeys_no_proxy: bool) -> None:
        self._verify = verify
        self._proxies = proxies
        self._obeys_no_proxy = obeys_no_proxy
        #: The transport for each proxy that has been used so far. The key None is for direct connections.
        self._transports: dict[Proxy | None, httpx.AsyncBaseTransport] = {None: Transport(verify)}

    def transport_for(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        """Return the transport for a URL, creating it on first use. Raise ``httpx.ProxyError`` for a bad proxy."""
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if self._obeys_no_proxy and _is_exempt(url, str(self._proxies.get("no", ""))):
            proxy = None
        if proxy is not None and proxy not in self._transports:
            self._transports[proxy] = _proxy_transport(proxy, self._verify)
        return self._transports[proxy]

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return await self.transport_for(request.url).handle_async_request(request)

    async def aclose(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            for transport in self._transports.values():
                stack.push_async_callback(transport.aclose)


def _is_exempt(url: httpx.URL, no_proxy: str) -> bool:
    """Return True if NO_PROXY exempts the URL from going through a proxy.

    urllib matches host names. We also match entries that are an origin (``https://host``) or a range (``10.0.0.0/8``).
    """
    netloc = url.netloc.decode()
    for entry in map(str.strip, no_proxy.split(",")):
        if entry in ("*", f"{url.scheme}://{url.host}", f"{url.scheme}://{netloc}"):
            return True
        with contextlib.suppress(ValueError):  # The host or the entry is a name, and not an IP address.
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
    return bool(urllib.request.proxy_bypass(netloc))


def _proxy_transport(proxy: Proxy, verify: ssl.SSLContext | bool) -> httpx.AsyncHTTPTransport:
    """Return httpx's own transport for a proxy, since our `Transport` does not support proxies."""
    if isinstance(proxy, str) and "://" not in proxy:
        proxy = f"http://{proxy}"
    limits = httpx.Limits(max_connections=None, keepalive_expiry=MAX_IDLE_TO_SUBMIT)
    # The error messages below leave out the proxy's URL, which may contain a password.
    try:
        return httpx.AsyncHTTPTransport(verify=verify, proxy=proxy, limits=limits)
    except ImportError:
        raise httpx.ProxyError("a SOCKS proxy needs another package: pip install 'httpx[socks]'") from None
    except (ValueError, httpx.InvalidURL):
        raise httpx.ProxyError("a proxy's URL must look like http://host:port, or use https or socks5") from None


def _make_transport(url: httpx.URL, verify: ssl.SSLContext | bool, proxy: Proxy | None) -> httpx.AsyncBaseTransport:
    """Return a transport that uses ``proxy`` or the environment's proxies. Raise `ConfigError` for a bad setting."""
    proxies: Mapping[str, Proxy] = {"all": proxy} if proxy else urllib.request.getproxies()
    has_proxy = not proxies.keys().isdisjoint({"http", "https", "all"})
    # Certificates are slow to load. A plain HTTP service seldom needs them, so then the transport loads them on demand.
    if url.scheme == "https" or has_proxy:
        try:
            verify = httpx.create_ssl_context(verify)
        except OSError as error:
            raise ConfigError(f"cannot load the certificates to trust; check SSL_CERT_FILE: {error}") from None
    if not has_proxy:
        return Transport(verify)
    router = _ProxyRouter(verify, proxies, obeys_no_proxy=not proxy)
    try:
        router.transport_for(url)
    except httpx.ProxyError as error:
        setting = "proxy" if proxy else f"{url.scheme.upper()}_PROXY or ALL_PROXY"
        raise ConfigError(f"cannot use {setting}: {error}") from None
    return router


def require_httpx(**arguments: object) -> None:
    """Raise TypeError if any argument is an object of the package httpx2.

    httpx2's classes have the same names as httpx's. Mixing the two fails obscurely, perhaps after a request was sent.
    """
    for name, value in arguments.items():
        value_type = type(value)
        if any(cls.__module__.partition(".")[0] == "httpx2" for cls in value_type.__mro__):
            raise TypeError(
                f"{name} is {value_type.__name__} of httpx2, and trio_tasks works with httpx; "
                "make it with httpx, or give open_client the URL and the headers"
            )


def parse_base_url(text: str | httpx.URL) -> httpx.URL:
    """Parse a URL from the caller's settings. Raise `ConfigError` unless it is HTTP or HTTPS with a valid port."""
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 65536:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise ConfigError("the service's URL must look like https://host[:port][/path]")


def plain_base(url: httpx.URL) -> str:
    """Return a base URL in canonical form, without credentials, query, fragment or trailing slash."""
    return str(url.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")


def make_httpx_client(
    base_url: str | httpx.URL,
    *,
    verify: ssl.SSLContext | bool,
    proxy: Proxy | None,
    transport: httpx.AsyncBaseTransport | None,
    **options: Any,
) -> httpx.AsyncClient:
    """Return the client for ``open_client``. The ``options`` are passed on to ``httpx.AsyncClient``."""
    require_httpx(base_url=base_url, transport=transport, proxy=proxy, **options)
    if proxy and transport:
        raise ConfigError(
            "proxy cannot go with transport, which makes its own connections; "
            "leave one out, or pass transport=httpx.AsyncHTTPTransport(proxy=...)"
        )
    url = parse_base_url(base_url)
    if transport is None:
        transport = _make_transport(url, verify, proxy)
    return OwnClient(
        base_url=url.copy_with(query=None, fragment=None),
        params=url.params,
        transport=transport,
        timeout=_TIMEOUT,
        **options,
    )
