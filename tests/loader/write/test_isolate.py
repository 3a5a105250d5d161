from hypothesis import given
from hypothesis import strategies as st

from ybload.loader.write.isolate import Isolator
from ybload.postgres.errors import ServerError


def settle(count, bad, hint):
    stored, tries = [], []

    def store(start, stop):
        tries.append(stop - start)
        faults = [row for row in range(start, stop) if row in bad]
        if not faults:
            stored.extend(range(start, stop))
            return None
        error = ServerError("refused")
        error.line = hint(faults[0] - start + 1)
        return error

    return [row for row, _ in Isolator().refusals(count, store)], stored, tries


HINTS = [lambda line: line, lambda line: None, lambda line: line + 3, lambda line: 1, lambda line: line // 2]


@given(st.integers(0, 200), st.sets(st.integers(0, 199)), st.sampled_from(HINTS))
def test_exactly_the_bad_rows_are_refused_whatever_the_hints(count, bad, hint):
    refused, stored, _ = settle(count, bad, hint)
    assert refused == sorted(row for row in bad if row < count)
    assert stored == [row for row in range(count) if row not in bad]


def test_the_work_is_linear_when_every_row_is_bad():
    for hint in HINTS[:2]:
        _, _, tries = settle(20_000, range(20_000), hint)
        assert len(tries) < 20_100 and sum(tries) < 40_000


def test_a_hinted_bad_row_costs_three_tries():
    _, _, tries = settle(100_000, set(range(500, 100_000, 1000)), HINTS[0])
    assert len(tries) < 310
