"""What a load alters before it sends its rows."""

from ybload.history.regions import WHOLE
from ybload.loader.alter.columns import add_columns
from ybload.loader.alter.partitions import NewPartitions
from ybload.loader.context import LoadContext
from ybload.loader.plan.plan import Plan
from ybload.loader.retry import Precaution, RetryLoad
from ybload.loader.sync.signature import signature_of
from ybload.loader.sync.survey import Survey
from ybload.postgres.session import Session
from ybload.row_ranges import RowRanges


def alter_table(
    load: LoadContext,
    session: Session,
    plan: Plan,
    wanted: RowRanges,
    precautions: Precaution,
    survey: Survey | None,
) -> tuple[NewPartitions | None, Survey | None]:
    """Add the columns and partitions that the load needs.

    Return the new partitions and, for a sync, the survey updated to describe the altered table.
    """
    partitions = None
    if plan.target.new_columns:
        if survey and survey.selection.unread:
            # A file that was passed over may fill the new column too, as from its directory's name.
            load.contested.update(WHOLE.partitions)
            raise RetryLoad("The table gets a new column. Starting again with all the files")
        add_columns(load, session, plan)
    if load.settings.write.create_partitions:
        partitions = NewPartitions(load, session, plan)
        partitions.create(wanted, precautions)
    if survey and (plan.target.new_columns or (partitions and partitions.created)):
        survey = survey._replace(signature=signature_of(session, plan.target, load.finder.tables))
    return partitions, survey
