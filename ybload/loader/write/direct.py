"""Keyed loads into an empty table, as plain inserts.

If no key comes twice and no row is bad, a merge would only insert. The unique index proves the first, and a
load that finds either untrue starts again with a merge.
"""

from ybload.loader.plan.domains import unfilled_domains
from ybload.loader.plan.plan import Plan
from ybload.loader.write.empty_table import is_large
from ybload.postgres.catalog import has_arbiter
from ybload.postgres.session import Session


class MergeNeeded(Exception):
    """The rows cannot go straight into the table after all. The message says why."""


def may_skip_merge(session: Session, plan: Plan) -> bool:
    target, table = plan.target, plan.target.table
    settings = target.settings
    # These options are given for keys that repeat, or hold SQL that only a merge checks.
    chooses = target.ranking or target.delete_when or settings.write.update_condition
    reloads = plan.rivals or plan.baselines
    copied = not any(layout.computed for layout in plan.copy_layouts)
    takes_copy = table.is_plain and not (table.row_security or table.self_referencing)
    return (
        bool(target.keys and target.inserts and plan.inputs and not (chooses or reloads))
        and (copied and takes_copy and is_large(plan) and settings.parallel.dask_scheduler is None)
        and not any(table.column(name).generated for name in target.keys)
        and has_arbiter(session, table, target.keys)
        and not unfilled_domains(session, plan)
    )


def skip_merge(plan: Plan) -> None:
    plan.direct = True
    for layout in plan.copy_layouts:
        layout.positioned = False
