"""Keyset pagination: a page starts after a key, so concurrent writes never shift it."""

import re
from typing import Any, TypeVar

from msgspec import Struct
from sqlalchemy import Column, Connection, Integer, Select

from pinfold.errors import InvalidInputError
from pinfold.formats.api import Page
from pinfold_registry.storage.database import shaped

T = TypeVar("T")

MAX_LIMIT = 1_000


class Paging(Struct, frozen=True):
    limit: int = 50
    cursor: str | None = None
    descending: bool = False

    def page(
        self,
        connection: Connection,
        query: Select[*tuple[Any, ...]],
        key: Column[Any],
        shape: type[T],
    ) -> Page[T]:
        if self.cursor:
            after = self._after(self.cursor, key)
            query = query.where(key < after if self.descending else key > after)
        query = query.order_by(key.desc() if self.descending else key).limit(self.limit + 1)
        rows = connection.execute(query).all()
        more = len(rows) > self.limit
        items = shaped(rows[: self.limit], shape)
        return Page(items, str(getattr(rows[self.limit - 1], key.name)) if more else None)

    @staticmethod
    def _after(cursor: str, key: Column[Any]) -> int | str:
        numeric = isinstance(key.type, Integer)
        if not re.fullmatch("[0-9]{1,18}" if numeric else "[!-~]{1,128}", cursor):
            raise InvalidInputError("the cursor is not one that a page gave as `next`")
        return int(cursor) if numeric else cursor
