"""Everything that a load will do, worked out and checked before it changes anything."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from ybload.badrows.row import Origin
from ybload.convert.column_type import ColumnType
from ybload.errors import MismatchError
from ybload.formats.reader import Baseline, Reader, Rival, Unit
from ybload.loader.plan.column_text import has_one_text
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.loader.plan.fields import Field, listing
from ybload.loader.plan.mapping import FieldMapping
from ybload.loader.plan.selection import refuse_unknown_names
from ybload.loader.plan.target import Target
from ybload.postgres.catalog import Column

SCHEMAS_REPORTED = 10
_LOAD_APART = "--field-defs renames the fields of every source, so load those with this schema on their own."


@dataclass
class Input:
    """One source's reader and COPY layout."""

    index: int
    reader: Reader
    copy_layout: CopyLayout
    read_units: Callable[[Reader, Sequence[int]], Iterator[Unit]] | None = None
    """Takes the place of the reader's `units` where the batches have to be watched."""

    def units(self) -> Iterator[Unit]:
        places = self.copy_layout.places
        return self.read_units(self.reader, places) if self.read_units else self.reader.units(places)

    @cached_property
    def origin(self) -> Origin:
        fields = self.copy_layout.fields
        return Origin(
            index=self.index,
            name=self.reader.source.name,
            fields=tuple(field.name for field in fields),
            types=self.copy_layout.types,
            places=tuple(field.place for field in fields),
            constants=tuple(map(self._constant, fields)),
            layout=self.reader.layout,
            notations=tuple(field.notation for field in fields),
            numbering=tuple(index for index, field in enumerate(fields) if field.numbers_rows),
        )

    def _constant(self, field: Field) -> str | None:
        source = self.reader.source
        if field.place is not None or field.numbers_rows:
            return None
        if field.provenance:
            return source.name.encode(errors="surrogateescape").decode(errors="backslashreplace")
        return dict(source.partitions)[field.own_name]


@dataclass
class Plan:
    target: Target
    inputs: dict[int, Input]
    copy_layouts: list[CopyLayout]
    warnings: list[str]
    notes: list[str]
    direct: bool = False
    """True if a keyed load's rows go straight into an empty table, with no merge."""

    @cached_property
    def rereadable(self) -> bool:
        return all(source.reader.source.rereadable for source in self.inputs.values())

    @cached_property
    def size(self) -> int | None:
        """An estimate of the decoded bytes."""
        sizes = [source.reader.size for source in self.inputs.values()]
        return None if None in sizes else sum(filter(None, sizes))

    @property
    def rivals(self) -> Sequence[Rival]:
        """The rows of an earlier load that won the keys of the rows in a `.bad` file."""
        return next((source.reader.rivals for source in self.inputs.values()), ())

    @cached_property
    def baselines(self) -> list[tuple[Baseline, list[int]]]:
        """The baseline of each `.bad` file that has one, oldest first, with the indexes of its inputs."""
        files = groupby(self.inputs.values(), lambda source: source.reader.baseline)
        return [(baseline, [source.index for source in own]) for baseline, own in files if baseline]

    @property
    def given(self) -> list[Column]:
        """The columns that some source fills."""
        names = {name for copy_layout in self.copy_layouts for name in copy_layout.columns}
        return [column for column in self.target.table.columns if column.name in names]

    @property
    def defaulted(self) -> list[Column]:
        """The columns that some source leaves to their default."""
        filled = [set(copy_layout.columns) for copy_layout in self.copy_layouts]
        columns = self.target.table.columns if self.target.inserts else ()
        return [column for column in columns if not all(column.name in names for names in filled)]

    @property
    def updates_cascade_back(self) -> bool:
        """Whether updating a row may cascade to other rows of the table."""
        table = self.target.table
        causes = table.updates_cascade_back - {*self.target.keys} if self.target.updates else ()
        return any(
            table.triggers or table.column(name).generated or name in self.updated() for name in causes
        )

    @property
    def keys_cascade_back(self) -> bool:
        """Whether a trigger could change the key of an updated row, and so cascade to other rows."""
        table, keys = self.target.table, self.target.keys
        return self.target.updates and table.update_triggers and bool(table.updates_cascade_back & {*keys})

    @property
    def cascades_back(self) -> bool:
        return self.target.deletes_cascade_back or self.updates_cascade_back or self.keys_cascade_back

    def updated(self, columns: list[str] | None = None) -> list[str]:
        """Return the columns that an update changes, given those that a source fills (by default, any)."""
        target = self.target
        columns = [column.name for column in self.given] if columns is None else columns
        fixed = {column.name for column in target.table.columns if column.always_identity}
        # A sync stores a key as the source has it, as when 1.0 replaces 1.00.
        respelt = (
            column for column in target.table.columns if not (column.generated or has_one_text(column))
        )
        fixed |= {*target.keys} - {column.name for column in respelt if target.settings.cron.sync}
        return [name for name in target.update_columns or columns if name not in fixed]


def group_by_schema(readers: Mapping[int, Reader]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    # Hashing a schema is slow, and thousands of readers may share one object.
    known: dict[int, Hashable] = {}
    for index, reader in readers.items():
        schema = reader.schema
        if id(schema) not in known:
            known[id(schema)] = schema.remove_metadata().serialize().to_pybytes()
        keys = tuple(key for key, _ in reader.source.partitions)
        traits = (
            reader.named,
            reader.typed,
            reader.blank,
            reader.index_fields,
            tuple(reader.field_types.items()),
            keys,
        )
        by_field = (
            frozenset(reader.notations.items()),
            frozenset(reader.unreadable),
            frozenset(reader.nested.items()),
        )
        groups.setdefault((known[id(schema)], traits, by_field), []).append(index)
    return list(groups.values())


def make_plan(target: Target, readers: Mapping[int, Reader], named_type: Callable[[str], ColumnType]) -> Plan:
    """Plan a load, or raise one MismatchError that holds every problem."""
    if not all(reader.source.rereadable for reader in readers.values()):
        # Such a load cannot start again when it meets a new field.
        for reader in readers.values():
            reader.find_all_fields()
    if readers and not target.version and all(reader.blank for reader in readers.values()):
        target = replace(target, ranking=None)  # It may name fields, and there are no rows to rank.
    plan = Plan(target, {}, [], [], [])
    problems: list[MismatchError] = []
    schemas: list[list[Field]] = []
    failed = 0
    for indexes in group_by_schema(readers):
        first = readers[indexes[0]]
        try:
            mapping = FieldMapping(target, first, named_type)
        except MismatchError as error:
            problems.append(error)
            continue
        plan.copy_layouts.append(mapping.copy_layout)
        if any(readers[index].source.size != 0 for index in indexes):
            schemas.append(mapping.fields)
        plan.warnings += mapping.warnings
        plan.notes += mapping.notes
        plan.inputs |= {index: Input(index, readers[index], mapping.copy_layout) for index in indexes}
        failed += bool(mapping.problems)
        if mapping.problems and failed <= SCHEMAS_REPORTED:
            problems += mapping.problems
            if len(readers) > 1:
                others = f" and {len(indexes) - 1} more with its schema" if indexes[1:] else ""
                problems.append(MismatchError(f"That concerns {first.source.name}{others}."))
                if len(indexes) < len(readers) and "--field-defs" in "".join(map(str, mapping.problems)):
                    problems.append(MismatchError(_LOAD_APART))
    refuse_unknown_names(schemas, target.settings)
    if failed > SCHEMAS_REPORTED:
        more = failed - SCHEMAS_REPORTED
        problems.append(MismatchError(f"Sources with {more} more schemas do not fit either."))
    if plan.copy_layouts:
        problems += _unfit_operation(plan)
        problems += () if target.settings.write.verify else _missing_privileges(plan)
    if problems:
        lines = [line for problem in problems for line in (problem.message, *problem.details)]
        raise MismatchError(lines[0], lines[1:])
    plan.inputs = dict(sorted(plan.inputs.items()))
    for source in plan.inputs.values():
        source.reader.adapt_to(source.copy_layout.needs)
    if target.settings.write.verify:
        _reset_unfilled(plan)
        return plan
    if plan.copy_layouts and (unfilled := [column.name for column in plan.defaulted if not column.generated]):
        some = " in some sources" if any(column.name in unfilled for column in plan.given) else ""
        plan.notes.append(
            f"No field{some} for column(s) {', '.join(unfilled)}: new rows get the default or NULL"
        )
    if target.updates:
        kept = [column.name for column in plan.given if column.always_identity]
        warning = "Column {} is GENERATED ALWAYS, so updated rows keep its value"
        plan.warnings += [warning.format(name) for name in kept if name not in target.keys]
    if target.updates and target.settings.cron.sync:
        _reset_unfilled(plan)
    return plan


def _reset_unfilled(plan: Plan) -> None:
    """A fresh load would give a column with no field its default. One such as now() has no right value."""
    fixed = [
        column.name for column in plan.defaulted if column.default != "computed" and not column.generated
    ]
    for copy_layout in plan.copy_layouts:
        copy_layout.reset = [name for name in fixed if name not in copy_layout.columns]
        copy_layout.columns += copy_layout.reset


def _unfit_operation(plan: Plan) -> Iterator[MismatchError]:
    target, table, write = plan.target, plan.target.table, plan.target.settings.write
    only_updates = target.updates and not target.inserts
    if only_updates and not all(plan.updated(layout.columns) for layout in plan.copy_layouts):
        yield MismatchError("There is nothing to update: the source fills no column besides the keys")
    if plan.rivals and write.stepwise and not target.updates:
        yield MismatchError(
            "The fixed rows compete for keys with rows of the first load, so they need one transaction",
            ["Leave out --rows-per-transaction and --bytes-per-transaction."],
        )
    if plan.cascades_back and write.stepwise and not target.deletes:
        yield MismatchError(
            f"A foreign key may cascade from one row of {table.name} to another, and undo an earlier step",
            ["Leave out --rows-per-transaction and --bytes-per-transaction."],
        )
    for name in target.expressions:
        if table.column(name).generated:
            yield MismatchError(f"--set cannot fill column {name}, which is generated")
        elif target.deletes and name not in target.deciding:
            yield MismatchError(f"--set {name} would do nothing: a delete uses only the keys")
    ranked = {pair for copy_layout in plan.copy_layouts for pair in copy_layout.carried.items()}
    for name in sorted({name for name, _ in ranked}):
        if len(types := sorted(sql for field, sql in ranked if field == name)) > 1:
            yield MismatchError(
                f"--duplicate-handler orders by {name}, which the sources hold as {' and '.join(types)}",
                ["Give it one type with --field-defs."],
            )
    obstacles = {
        "row-level security applies to it": table.row_security,
        f"a foreign key of {', '.join(table.referenced_by)} points at it": table.referenced_by
        and not target.emptied_by_job,
        "it is a view": table.kind == "v",
    }
    for obstacle, applies in obstacles.items():
        if write.truncate_before_insert and applies:
            yield MismatchError(
                f"--truncate-before-insert cannot replace {table.name}: {obstacle}",
                ["--sync deletes, changes and adds rows in place, and leaves the others untouched."]
                if table.referenced_by and not table.row_security
                else ["--write-op upsert changes and adds rows in place, and removes none."],
            )


def _missing_privileges(plan: Plan) -> Iterator[MismatchError]:
    target = plan.target
    table, write = target.table, target.settings.write
    given = [column.name for column in plan.given]
    compared = [*target.keys, *filter(None, [target.version])]
    on_columns = {
        "INSERT": given if target.inserts else [],
        "UPDATE": plan.updated(given) if target.updates else [],
        "SELECT": compared if target.operation.if_present != "insert" else [],
    }
    lacking = [
        f"{privilege} on {table.name} ({', '.join(denied)})"
        for privilege, names in on_columns.items()
        if (denied := [name for name in names if privilege not in table.column(name).privileges])
    ]
    on_table = {"DELETE": target.deletes or target.delete_when, "TRUNCATE": write.truncate_before_insert}
    for privilege, needed in on_table.items():
        if needed and privilege not in table.privileges:
            lacking.append(f"{privilege} on {table.name}")
    lacking += [f"USAGE on sequence {column.sequence}" for column in plan.defaulted if not column.may_default]
    staged = target.where or any(copy_layout.positioned for copy_layout in plan.copy_layouts)
    if staged and "TEMP" not in table.privileges:
        lacking.append("TEMPORARY on the database, since these rows go through a staging table")
    if lacking:
        message, *details = listing("Permission denied: the role needs these privileges:", lacking)
        yield MismatchError(message, details)
