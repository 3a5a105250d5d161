"""However a load is cut, its assignments hold the same rows under the same numbers as the whole."""

import gzip
import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.storage.harness import find_sources
from tests.support.loading import parquet
from ybload.cancel import CancelToken
from ybload.errors import SourceError
from ybload.loader.pipeline.scheduler import select_units
from ybload.loader.plan.plan import Input, Plan
from ybload.loader.readers import open_reader
from ybload.loader.workers.dask.divide import divide, split_points, worth_splitting
from ybload.options.settings import Settings
from ybload.row_ranges import RowRanges, position, whole

LINES = ["1,x", '2,"a\nb"', '"\n3,x\n",""""', ",", "", "\ufeff4,x", "5", '6,x"y', "é,\u20ac"]


def plan_of(*names):
    options = Settings.of({"table": "t", "empty_rows": "skip"})
    readers = (open_reader(source, options, ["a", "b"]) for source in find_sources(names, options))
    copy_layout = SimpleNamespace(places=[0, 1])
    plan = Plan(
        None, {index: Input(index, reader, copy_layout) for index, reader in enumerate(readers)}, [], [], []
    )
    return plan, RowRanges(map(whole, plan.inputs))


def assignments(plan, wanted, count):
    splits = {planned.index: split_points(planned, CancelToken()) for planned in worth_splitting(plan, count)}
    return pickle.loads(pickle.dumps(list(divide(plan, wanted, count, splits))))


def rows(plan, ranges):
    """All that is read, wanted or not."""
    found = []
    for selected in select_units(plan, ranges):
        for batch in selected.unit.read():
            values = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            lines = [
                *zip(batch.numbers.tolist(), values, strict=True),
                *((m.number, m.text) for m in batch.malformed),
                *((number, None) for number in batch.padding.tolist()),
            ]
            found += sorted((position(selected.input.index, number), row) for number, row in lines)
    return found


@settings(max_examples=100)
@given(
    lines=st.lists(st.sampled_from(LINES), min_size=5, max_size=60),
    header=st.sampled_from(["a,b", "\ufeffa,b", "Title\na,b", "\ufeff0,x"]),
    end=st.sampled_from(["\n", "\r\n"]),
    ended=st.booleans(),
    block=st.integers(4, 40),
    count=st.integers(2, 6),
)
def test_text_is_cut_between_rows(lines, header, end, ended, block, count):
    Path("in.csv").write_bytes((end.join([header, "0,x", "0,x", *lines]) + end * ended).encode())
    plan, wanted = plan_of("in.csv")
    plan.inputs[0].reader._block_bytes = block
    tasks = assignments(plan, wanted, count)
    assert len(tasks) <= count
    assert list(RowRanges(row_range for _, ranges in tasks for row_range in ranges)) == list(wanted)
    assert [row for task in tasks for row in rows(*task)] == rows(plan, wanted)


def test_a_task_reads_only_its_own_bytes_of_a_text_file():
    size = Path("in.csv").write_text("a,b\n" + "1,x\n" * 10_000)
    plan, wanted = plan_of("in.csv")
    plan.inputs[0].reader._block_bytes = 1000
    read = [
        sum(selected.unit.stored for selected in select_units(*task)) for task in assignments(plan, wanted, 4)
    ]
    assert len(read) == 4 and all(abs(count - size / 4) <= 1000 for count in read)


@pytest.mark.parametrize("other", ["1,xxxxx\n", "\n\n\n\n1,x\n"])
def test_a_worker_that_counts_other_lines_refuses(other):
    path = Path("in.csv")
    path.write_text("a,b\n" + "1,x\n2,x\n" * 5000)
    plan, wanted = plan_of("in.csv")
    plan.inputs[0].reader._block_bytes = 1000
    first, _ = assignments(plan, wanted, 2)
    status = path.stat()
    path.write_text("a,b\n" + other + "1,x\n2,x\n" * 4999)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(SourceError, match="changed"):
        rows(*first)


def test_compressed_text_stays_whole():
    Path("in.csv.gz").write_bytes(gzip.compress(b"a,b\n" + b"1,x\n" * 1_000_000))
    assert len(assignments(*plan_of("in.csv.gz"), 3)) == 1


def test_each_assignment_has_only_its_own_inputs():
    for number in range(30):
        parquet(f"d/{number:02}.parquet", {"a": [number], "b": [0]})
    tasks = assignments(*plan_of("d"), 3)
    assert [list(plan.inputs) for plan, _ in tasks] == [list(range(n, n + 10)) for n in (0, 10, 20)]


def test_rows_that_are_loaded_already_stay_out():
    plan, wanted = plan_of(
        str(parquet("in.parquet", {"a": range(900_000), "b": range(900_000)}, row_group_size=50_000))
    )
    left = wanted - RowRanges([(position(0, 1), position(0, 777))])
    tasks = assignments(plan, left, 2)
    assert len(tasks) == 2
    assert list(tasks[0][1] | tasks[1][1]) == list(left) and not list(
        tasks[0][1] - (tasks[0][1] - tasks[1][1])
    )
