"""The OpenAPI file as a page, and the files that every page needs."""

import asyncio
from collections import defaultdict
from functools import cache
from importlib.resources import files

from litestar import Response

from pinfold.errors import NotFoundError
from pinfold.formats.canonical import sha256
from pinfold_registry.web.console.browser import HEADERS
from pinfold_registry.web.console.screens import open_screen, show
from pinfold_registry.web.openapi import openapi
from pinfold_registry.web.services import AnyRequest

_ASSETS = {"console.css": "text/css", "icon.svg": "image/svg+xml"}


@open_screen("GET", "/docs")
async def reference(request: AnyRequest) -> Response[bytes]:
    api, groups = await asyncio.to_thread(openapi), defaultdict(list)
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            groups[operation["tags"][0]].append((method, path, operation))
    return await show(request, "reference", api=api, groups=groups)


@open_screen("GET", "/static/{name:str}")
async def asset(request: AnyRequest) -> Response[bytes]:
    name = request.path_params["name"]
    if name not in _ASSETS:
        raise NotFoundError("there is no such file")
    body, url = await asyncio.to_thread(lambda: (_read(name), asset_url(name)))
    # During an upgrade, an old replica can be asked for the new file.
    is_exact = url == f"{request.url.path}?{request.url.query}"
    caching = {"cache-control": "public, max-age=31536000, immutable"} if is_exact else {}
    return Response(body, media_type=_ASSETS[name], headers=HEADERS | caching)


@cache
def asset_url(name: str) -> str:
    return f"/static/{name}?v={sha256(_read(name))[-12:]}"


@cache
def _read(name: str) -> bytes:
    return files(__package__).joinpath("static", name).read_bytes()
