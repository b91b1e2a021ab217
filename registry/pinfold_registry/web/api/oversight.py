"""Status and the audit trail."""

from pinfold.formats.api import AuditCheck, AuditRecord, Page, Status
from pinfold_registry.status import read_status
from pinfold_registry.storage import audit
from pinfold_registry.web.operations import operation
from pinfold_registry.web.queries import AuditQuery
from pinfold_registry.web.services import Call


@operation("GET", "/v1/status", "read")
async def status(call: Call) -> Status:
    """What waits, what has drifted, and what each gateway instance serves."""
    return await call.read(read_status)


@operation("GET", "/v1/audit", "audit")
async def list_audit(call: Call, query: AuditQuery) -> Page[AuditRecord]:
    """Who did what to which digest, when and why."""
    return await call.read(audit.list_audit, query.filter, query.paging)


@operation("GET", "/v1/audit/check", "audit")
async def check_audit(call: Call) -> AuditCheck:
    """Walk the audit's hash chain, and name the first record that was altered or removed."""
    return await call.read(audit.check_audit)
