"""The query strings of the API."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from pinfold.formats.entries import Document, State
from pinfold.formats.names import Digest, Kind, Text
from pinfold_registry.entries.queries import EntryFilter
from pinfold_registry.storage.audit import Act, AuditFilter
from pinfold_registry.storage.paging import MAX_LIMIT, Paging

Subject = Annotated[str, Meta(max_length=600, pattern=r"^[^\x00]*$")]


class PageQuery(Document, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=MAX_LIMIT)] = 50
    cursor: Annotated[str, Meta(description="The `next` of the page before")] | None = None
    order: Literal["oldest", "newest"] = "oldest"

    @property
    def paging(self) -> Paging:
        return Paging(self.limit, self.cursor, self.order == "newest")


class KindQuery(PageQuery, frozen=True, kw_only=True):
    state: State | None = None
    name: Text | None = None
    label: Annotated[list[Subject], Meta(max_length=16, description="key=value")] = []
    q: Annotated[Subject, Meta(description="Words, all of which must occur")] | None = None

    def filter(self, kind: Kind | None) -> EntryFilter:
        return EntryFilter(
            kind=kind, state=self.state, name=self.name, labels=tuple(self.label), words=self.q
        )


class EntryQuery(KindQuery, frozen=True, kw_only=True):
    kind: Kind | None = None


class AuditQuery(PageQuery, frozen=True, kw_only=True):
    actor: Subject | None = None
    action: Act | None = None
    subject: Subject | None = None
    digest: Digest | None = None
    since: datetime | None = None
    until: datetime | None = None

    @property
    def filter(self) -> AuditFilter:
        return AuditFilter(**{name: getattr(self, name) for name in AuditFilter.__struct_fields__})


class CardQuery(Document, frozen=True):
    version: Text | None = None


class DiffQuery(Document, frozen=True):
    against: Digest | None = None
