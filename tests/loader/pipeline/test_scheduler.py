"""Which units are read at the same time."""

from types import SimpleNamespace

import numpy as np
import pytest

from ybload.formats.reader import BATCH_BYTES, Batch, Unit
from ybload.loader.pipeline.scheduler import WIDE_FIELDS, Scheduler
from ybload.row_ranges import RowRanges, whole


@pytest.mark.parametrize(("fields", "order"), [(WIDE_FIELDS - 1, [1, 3, 2, 4]), (WIDE_FIELDS, [1, 2, 3, 4])])
def test_connections_share_a_wide_unit_and_each_take_a_narrow_one(fields, order):
    read = []

    def unit(start):
        def batches():
            for number in (start, start + 1):
                read.append(number)
                yield Batch([], np.array([number]))

        return Unit(start, start + 2, 3 * BATCH_BYTES, 0, batches)

    layout = SimpleNamespace(places=range(fields))
    source = SimpleNamespace(index=0, units=lambda: map(unit, (1, 3, 5)), copy_layout=layout)
    plan = SimpleNamespace(inputs={0: source}, size=9 * BATCH_BYTES, copy_layouts=[])
    scheduler = Scheduler(plan, RowRanges([whole(0)]), 2)
    for connection in [scheduler.work(), scheduler.work()] * 2:
        next(connection)
    assert read == order
