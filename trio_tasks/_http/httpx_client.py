"""Setting up the ``httpx.AsyncClient`` that ``open_client`` owns.

A setting that keeps it from reaching the service, such as a proxy that cannot be used, raises `ConfigError` here,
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

#: Cancel scopes bound the rest of a request.
TIMEOUT = httpx.Timeout(None, connect=10)
Proxy: TypeAlias = str | httpx.URL | httpx.Proxy


class OwnClient(httpx.AsyncClient):
    """The client of ``open_client``. Nobody else has it, so its settings never change."""

    @property
    def bare_transport(self) -> Transport | None:
        """Our own transport, if that is what it has and no hook is to see its requests."""
        has_hooks = any(self.event_hooks.values())
        return self._transport if type(self._transport) is Transport and not has_hooks else None


class _Router(httpx.AsyncBaseTransport):
    """Sends each request through its scheme's proxy, or directly if there is none or NO_PROXY exempts its host.

    httpx can read these variables itself, but it fails on a NO_PROXY with ``[::1]`` or an IPv6 range, and on a proxy
    that it cannot use even if no request would go there.
    """

    def __init__(self, verify: ssl.SSLContext | bool, proxies: Mapping[str, Proxy], *, may_bypass: bool) -> None:
        self._verify = verify
        self._proxies = proxies
        self._may_bypass = may_bypass
        self._transports: dict[Proxy | None, httpx.AsyncBaseTransport] = {None: Transport(verify)}

    def transport_for(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if self._may_bypass and _is_exempt(url, str(self._proxies.get("no", ""))):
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
    """Match NO_PROXY as urllib does, and also its entries that are an origin or a range of addresses."""
    netloc = url.netloc.decode()
    for entry in map(str.strip, no_proxy.split(",")):
        if entry in ("*", f"{url.scheme}://{url.host}", f"{url.scheme}://{netloc}"):
            return True
        with contextlib.suppress(ValueError):  # One of the two is a name.
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
    return bool(urllib.request.proxy_bypass(netloc))


def _proxy_transport(proxy: Proxy, verify: ssl.SSLContext | bool) -> httpx.AsyncHTTPTransport:
    if isinstance(proxy, str) and "://" not in proxy:
        proxy = f"http://{proxy}"
    # These messages leave out the proxy's URL, which may hold a password.
    try:
        limits = httpx.Limits(max_connections=None, keepalive_expiry=MAX_IDLE_TO_SUBMIT)
        return httpx.AsyncHTTPTransport(verify=verify, proxy=proxy, limits=limits)
    except ImportError:
        raise httpx.ProxyError("a SOCKS proxy needs another package: pip install 'httpx[socks]'") from None
    except (ValueError, httpx.InvalidURL):
        raise httpx.ProxyError("a proxy's URL must look like http://host:port, or use https or socks5") from None


def _make_transport(url: httpx.URL, verify: ssl.SSLContext | bool, proxy: Proxy | None) -> httpx.AsyncBaseTransport:
    proxies: Mapping[str, Proxy] = {"all": proxy} if proxy else urllib.request.getproxies()
    has_proxy = not proxies.keys().isdisjoint({"http", "https", "all"})
    if url.scheme == "https" or has_proxy:  # Otherwise TLS is seldom needed, and the certificates are slow to load.
        try:
            verify = httpx.create_ssl_context(verify)
        except OSError as error:
            raise ConfigError(f"cannot load the certificates to trust; check SSL_CERT_FILE: {error}") from None
    if not has_proxy:
        return Transport(verify)
    router = _Router(verify, proxies, may_bypass=not proxy)
    try:
        router.transport_for(url)
    except httpx.ProxyError as error:
        setting = "proxy" if proxy else f"{url.scheme.upper()}_PROXY or ALL_PROXY"
        raise ConfigError(f"cannot use {setting}: {error}") from None
    return router


def require_httpx(**given: object) -> None:
    """httpx2's classes have httpx's names, and fail obscurely among httpx's own, perhaps after a request has left."""
    for name, value in given.items():
        if any(kind.__module__.partition(".")[0] == "httpx2" for kind in type(value).__mro__):
            raise TypeError(
                f"{name} is {type(value).__name__} of httpx2, and trio_tasks works with httpx; "
                "make it with httpx, or give open_client the URL and the headers"
            )


def parse_base_url(text: str | httpx.URL) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 65536:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise ConfigError("the service's URL must look like https://host[:port][/path]")


def plain_base(url: httpx.URL) -> str:
    """Spell a base URL one way, with no credentials, query or closing slash."""
    return str(url.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")


def make_httpx_client(
    base_url: str | httpx.URL,
    *,
    verify: ssl.SSLContext | bool,
    proxy: Proxy | None,
    transport: httpx.AsyncBaseTransport | None,
    **options: Any,
) -> httpx.AsyncClient:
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
        timeout=TIMEOUT,
        **options,
    )
