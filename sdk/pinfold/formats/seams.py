"""Checks a replaceable part when it is wired in, rather than when it is first used."""

from pinfold.errors import InvalidInputError


def check_seam(part: object, protocol: type) -> None:
    members = {*vars(protocol), *vars(protocol).get("__annotations__", ())}
    missing = sorted(m for m in members if not m.startswith("_") and not hasattr(part, m))
    if missing:
        raise InvalidInputError(
            f"{type(part).__name__} is not a {protocol.__name__}: it lacks {', '.join(missing)}"
        )
