"""The console: pages rendered on the server, with no script and nothing from elsewhere."""

from litestar.handlers import HTTPRouteHandler

from pinfold_registry.web.console import entry, lists, reference, sign_in

HANDLERS = [
    value
    for module in (lists, entry, sign_in, reference)
    for value in vars(module).values()
    if isinstance(value, HTTPRouteHandler)
]
