"""The REST API: a file for each group of endpoints."""

from pinfold_registry.web.api import access, decisions, entries, following, oversight
from pinfold_registry.web.operations import Operation

GROUPS = {
    module.__name__.rpartition(".")[2]: [o for o in vars(module).values() if type(o) is Operation]
    for module in (entries, decisions, access, oversight, following)
}
