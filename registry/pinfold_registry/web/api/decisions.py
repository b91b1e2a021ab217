"""Deciding on entries."""

from pinfold.formats.api import Action, Decided, Decision, Decisions, Entry, Target
from pinfold.formats.limits import APPLY_BYTES
from pinfold.formats.names import Digest
from pinfold_registry.entries.decide import decide
from pinfold_registry.web.operations import operation
from pinfold_registry.web.services import Call


@operation("POST", "/v1/entries/{digest}/approve", "decide")
async def approve(call: Call, digest: Digest, body: Decision) -> Entry:
    """Approve an entry. One that another decision withdrew needs its `step`."""
    return await decide_one(call, "approve", digest, body)


@operation("POST", "/v1/entries/{digest}/reject", "decide")
async def reject(call: Call, digest: Digest, body: Decision) -> Entry:
    """Turn down a pending entry."""
    return await decide_one(call, "reject", digest, body)


@operation("POST", "/v1/entries/{digest}/withdraw", "decide", urgent=True)
async def withdraw(call: Call, digest: Digest, body: Decision) -> Entry:
    """Stop an entry for new pins. Runs that pinned it go on."""
    return await decide_one(call, "withdraw", digest, body)


@operation("POST", "/v1/entries/{digest}/revoke", "decide", urgent=True)
async def revoke(call: Call, digest: Digest, body: Decision) -> Entry:
    """Stop an entry for good, in pinned runs too."""
    return await decide_one(call, "revoke", digest, body)


@operation(
    "POST", "/v1/decisions", "decide", limit=APPLY_BYTES, urgent=lambda b: b.action != "approve"
)
async def decide_many(call: Call, body: Decisions) -> Decided:
    """Decide on many entries in one transaction.

    Without a version, a reference means the pending version to approve or reject, the approved
    ones to withdraw or roll back, and all of them to revoke.
    """
    outcome, revision = await call.commit(lambda commit: decide(commit, body))
    return Decided(outcome.decided, revision, outcome.replaced)


async def decide_one(call: Call, action: Action, digest: str, decision: Decision) -> Entry:
    request = Decisions(action, [Target(digest, decision.step)], decision.reason)
    return (await call.write(lambda commit: decide(commit, request))).decided[0]
