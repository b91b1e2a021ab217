"""Keyset pagination: a page starts after a key, so concurrent writes never shift it."""

import re
from functools import lru_cache
from typing import Any, TypeVar

from msgspec import Struct
from sqlalchemy import Column, Connection, Integer, Select, bindparam

from pinfold.errors import InvalidInputError
from pinfold.formats.api import Page
from pinfold_registry.storage.database import shaped

T = TypeVar("T")
Query = Select[*tuple[Any, ...]]

MAX_LIMIT = 1_000
STATEMENTS = 64  # that are kept, since making one costs as much as running it


class Paging(Struct, frozen=True):
    limit: int = 50
    cursor: str | None = None
    descending: bool = False

    def page(
        self, connection: Connection, query: Query, key: Column[Any], shape: type[T]
    ) -> Page[T]:
        after = self._after(self.cursor, key) if self.cursor else None
        query = _paged(query, key, self.descending, is_first=after is None)
        rows = connection.execute(query, {"after": after, "limit": self.limit + 1}).all()
        more = len(rows) > self.limit
        items = shaped(rows[: self.limit], shape)
        return Page(items, str(getattr(rows[self.limit - 1], key.name)) if more else None)

    @staticmethod
    def _after(cursor: str, key: Column[Any]) -> int | str:
        numeric = isinstance(key.type, Integer)
        if not re.fullmatch("[0-9]{1,18}" if numeric else "[!-~]{1,128}", cursor):
            raise InvalidInputError("the cursor is not one that a page gave as `next`")
        return int(cursor) if numeric else cursor


@lru_cache(STATEMENTS)
def _paged(query: Query, key: Column[Any], descending: bool, *, is_first: bool) -> Query:
    if not is_first:
        query = query.where(key < bindparam("after") if descending else key > bindparam("after"))
    return query.order_by(key.desc() if descending else key).limit(bindparam("limit"))
