"""This caller, this route, this request: pass, answer or refuse. Nothing here does I/O."""

import re

from pinfold.formats.mcp import PIN_DIGEST_HEADER, SESSION_HEADER
from pinfold.formats.names import SLUG
from pinfold_reconciler.gateway.builtin.core import a2a, mcp
from pinfold_reconciler.gateway.builtin.core.callers import Caller
from pinfold_reconciler.gateway.builtin.core.messages import id_of
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal
from pinfold_reconciler.gateway.builtin.core.routes import Route
from pinfold_reconciler.gateway.builtin.core.rules import Rules
from pinfold_reconciler.gateway.builtin.core.seals import Seals, claimed_version
from pinfold_reconciler.gateway.builtin.core.verdicts import Answer, Forward, Request, Target

# Matched before any decoding, so that no escape means one thing here and another upstream.
_TARGET = re.compile(rf"/(mcp|a2a)/({SLUG})(?:(?:@|%40)([0-9]{{1,18}}))?(/[!-~]*)?")
_EMERGENCIES = (Reason.revoked_route, Reason.revoked_token, Reason.denied)


def parse_target(raw_path: str) -> Target | None:
    match = _TARGET.fullmatch(raw_path)
    return Target(match[1], match[2], match[3], match[4] or "") if match else None


def decide(
    rules: Rules, seals: Seals, caller: Caller, request: Request, now: float
) -> Forward | Answer | Refusal:
    route = None
    try:
        route = _admit(rules, caller, request, now)
        if route.spec.protocol == "mcp":
            return mcp.decide(seals, caller, route, request)
        return a2a.decide(rules, route, request)
    except Refusal as refusal:
        refusal.request_id = id_of(request.body)
        refusal.route = route.ref if route else None
        return refusal


def reconsider(
    rules: Rules, caller: Caller, route: Route, now: float, *, listening: bool
) -> Refusal | None:
    """Why an open exchange must end, if it must.

    Only an emergency stop cuts a call short. A stream that merely listens has no end of its own,
    so it lasts just as long as it could be opened anew.
    """
    try:
        rules.check_stops(route)
        rules.admit(caller, route.name, route.version, now)
    except Refusal as refusal:
        return refusal if listening or refusal.reason in _EMERGENCIES else None
    return None


def _admit(rules: Rules, caller: Caller, request: Request, now: float) -> Route:
    target, pinned = request.target, request.headers.get(PIN_DIGEST_HEADER)
    if target.version is None and (session := request.headers.get(SESSION_HEADER)):
        route = _session_route(rules, caller, target.name, claimed_version(session), now)
    elif target.version is not None and pinned is not None:
        route = _pinned_route(rules, caller, target.name, target.version, now)
    else:
        route = rules.admit(caller, target.name, target.version, now)
    if route.spec.protocol != target.protocol:
        where = f"/{route.spec.protocol}/{route.name}"
        raise Refusal(Reason.unknown_route, f"{route.ref} is served at {where}")
    if pinned is not None and pinned != route.digest:
        raise Refusal(Reason.digest_mismatch, f"{route.ref} is not the entry that was pinned")
    return route


def _pinned_route(rules: Rules, caller: Caller, name: str, version: str, now: float) -> Route:
    try:
        return rules.admit(caller, name, version, now)
    except Refusal as refusal:
        if refusal.reason is not Reason.unknown_route:
            raise
    why = "it has drained, was rolled back, or belongs to another gateway"
    raise Refusal(Reason.drained, f"the pinned {name}@{version} is no longer served here: {why}")


def _session_route(
    rules: Rules, caller: Caller, name: str, version: str | None, now: float
) -> Route:
    """A session stays with the version, and so the upstream, on which it began."""
    try:
        return rules.admit(caller, name, version, now)
    except Refusal as refusal:
        rules.admit(caller, name, None, now)  # what would stop a new session is the better answer
        # With a 404, clients begin a new session, which will be on the current version.
        raise Refusal(Reason.unknown_session, f"the session is over: {refusal}") from None
