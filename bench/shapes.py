"""Seeded, invented rows in the shapes that TPC-H lacks. Each function takes the number of rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CITIES = ("Lisbon", "São Paulo", "Osaka", "Nairobi", "Zürich", "Toronto", "Mumbai", "Kraków", "Lima", "Oslo")
YEAR_START = 1_704_067_200


class Chance:
    """Random columns, the same on every run."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(1)

    def integers(self, count: int, limit: int, kind: str = "int64") -> pa.Array:
        return pa.array(self.random.integers(0, limit, count).astype(kind))

    def money(self, count: int, mean: float) -> pa.Array:
        return pa.array(self.random.exponential(mean, count).round(2))

    def choices(self, count: int, words: tuple[str, ...]) -> pa.Array:
        return pa.array(words).take(self.integers(count, len(words)))

    def moments(self, count: int) -> pa.Array:
        seconds = YEAR_START + np.sort(self.random.integers(0, 365 * 86_400, count))
        return pa.array(seconds * 1_000_000, pa.timestamp("us"))

    def text(self, count: int, shortest: int, longest: int, alphabet: bytes = b"etaoinshrdlu  ") -> pa.Array:
        offsets = self.offsets(count, shortest, longest)
        picks = self.random.integers(0, len(alphabet), offsets[-1].as_py(), dtype="uint8")
        letters = np.frombuffer(alphabet, "uint8")[picks]
        return pa.StringArray.from_buffers(count, offsets.buffers()[1], pa.py_buffer(letters))

    def offsets(self, count: int, shortest: int, longest: int) -> pa.Array:
        ends = self.random.integers(shortest, longest + 1, count).cumsum()
        return pa.array(np.concatenate(([0], ends)), pa.int32())

    def holes(self, values: pa.Array, share: float) -> pa.Array:
        return pc.if_else(self.random.random(len(values)) < share, None, values)


def _struct(**fields: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def taxi(rows: int) -> pa.Table:
    chance = Chance()
    pickup = chance.moments(rows)
    return pa.table(
        {
            "vendor": chance.integers(rows, 3, "int32"),
            "pickup": pickup,
            "dropoff": pc.add(pickup, chance.integers(rows, 3600).cast(pa.duration("s"))),
            "passengers": chance.holes(chance.integers(rows, 7), 0.05),
            "distance": chance.money(rows, 3),
            "rate_code": chance.holes(chance.integers(rows, 6), 0.05),
            "forwarded": chance.holes(chance.choices(rows, ("N",) * 99 + ("Y",)), 0.05),
            "from_zone": chance.integers(rows, 265, "int32"),
            "to_zone": chance.integers(rows, 265, "int32"),
            "payment": chance.integers(rows, 5),
            "fare": chance.money(rows, 18),
            "extra": chance.money(rows, 1),
            "tip": chance.money(rows, 3),
            "tolls": chance.money(rows, 0.5),
            "total": chance.money(rows, 27),
            "surcharge": chance.holes(chance.money(rows, 2), 0.05),
        }
    )


def orders(rows: int) -> pa.Table:
    chance = Chance()
    offsets = chance.offsets(rows, 1, 4)
    count = offsets[-1].as_py()
    items = _struct(
        sku=chance.text(count, 8, 8, b"ABCDEFGH0123456789"),
        quantity=chance.integers(count, 10, "int32"),
        price=chance.money(count, 40),
    )
    customer = _struct(
        name=chance.text(rows, 6, 18),
        city=chance.holes(chance.choices(rows, CITIES), 0.05),
        age=chance.integers(rows, 90, "int32"),
    )
    return pa.table(
        {"id": np.arange(rows), "customer": customer, "items": pa.ListArray.from_arrays(offsets, items)}
    )


def embeddings(rows: int) -> pa.Table:
    chance = Chance()
    floats = chance.random.standard_normal(rows * 384, dtype="float32")
    return pa.table(
        {"id": np.arange(rows), "embedding": pa.ListArray.from_arrays(chance.offsets(rows, 384, 384), floats)}
    )


def strings(rows: int) -> pa.Table:
    chance = Chance()
    moments = chance.moments(rows).cast(pa.timestamp("s"))
    typed = {
        "id": pa.array(np.arange(rows)),
        "quantity": chance.integers(rows, 1000),
        "price": chance.money(rows, 500),
        "weight": chance.money(rows, 30),
        "day": moments.cast(pa.date32()),
        "moment": moments,
        "paid": chance.choices(rows, ("true", "false")),
        "token": pc.binary_join_element_wise(
            *(chance.text(rows, size, size, b"0123456789abcdef") for size in (8, 4, 4, 4, 12)), "-"
        ),
    }
    return pa.table({name: values.cast(pa.string()) for name, values in typed.items()})


def _mixed(rows: int, columns: int, null_share: float) -> pa.Table:
    chance = Chance()
    kinds = (
        lambda: chance.integers(rows, 1_000_000, "int32"),
        lambda: chance.money(rows, 100),
        lambda: chance.integers(rows, 2**40),
        lambda: chance.choices(rows, CITIES),
    )
    return pa.table({f"c{n}": chance.holes(kinds[n % 4](), null_share) for n in range(columns)})


def wide(rows: int) -> pa.Table:
    return _mixed(rows, 500, 0)


def sparse(rows: int) -> pa.Table:
    return _mixed(rows, 60, 0.95)


def decimals(rows: int) -> pa.Table:
    chance = Chance()
    kind = pa.decimal128(18, 4)
    return pa.table({f"c{n}": chance.money(rows, 10**n).cast(kind, safe=False) for n in range(1, 9)})


def long_decimals(rows: int) -> pa.Table:
    chance = Chance()

    def column() -> pa.Array:
        whole, fraction = (chance.text(rows, size, size, b"0123456789") for size in (28, 10))
        return pc.binary_join_element_wise(whole, fraction, ".").cast(pa.decimal128(38, 10))

    return pa.table({f"c{n}": column() for n in range(4)})


def views(rows: int) -> pa.Table:
    chance = Chance()
    columns = (chance.choices(rows, CITIES), *(chance.text(rows, 4, longest) for longest in (12, 30, 80)))
    return pa.table({f"c{n}": values.cast(pa.string_view()) for n, values in enumerate(columns)})


def uuids(rows: int) -> pa.Table:
    chance = Chance()

    def column() -> pa.Array:
        return pa.Array.from_buffers(pa.uuid(), rows, [None, pa.py_buffer(chance.random.bytes(16 * rows))])

    return pa.table({f"c{n}": column() for n in range(3)})


def documents(rows: int) -> pa.Table:
    return pa.table({"id": np.arange(rows), "body": Chance().text(rows, 2_000, 18_000)})


def _long_strings(count: int, length: int, *, distinct: bool) -> pa.Array:
    return pa.array(
        (f"{number * distinct:08}".ljust(length, "x") for number in range(count)), pa.string(), size=count
    )


def short_then_long(rows: int) -> pa.Table:
    """One string in 601 has 1 MB, and those all come last."""
    long = max(1, rows // 601)
    short = pa.array(np.arange(rows - long)).cast(pa.string())
    return pa.table({"body": pa.concat_arrays([short, _long_strings(long, 10**6, distinct=True)])})


def one_long_value(rows: int) -> pa.Table:
    """The same 50 kB in every row."""
    block = _long_strings(1000, 50_000, distinct=False)
    return pa.table({"body": pa.chunked_array([block] * -(-rows // 1000))[:rows]})


def optional_columns(number: int, rows: int) -> pa.Table:
    """One file of a series with new keys in each. The bits of its number choose its optional fields."""
    ids = np.arange(number * rows, (number + 1) * rows)
    return pa.table({"id": ids, **{f"c{bit}": ids + bit for bit in range(10) if (number + 1) >> bit & 1}})


def deep(rows: int) -> pa.Table:
    chance = Chance()
    keys = pa.array(np.tile(("colour", "size", "origin", "grade"), rows))
    tags = pa.MapArray.from_arrays(chance.offsets(rows, 4, 4), keys, chance.text(4 * rows, 3, 12))
    outer = chance.offsets(rows, 1, 2)
    inner = chance.offsets(outer[-1].as_py(), 0, 3)
    count = inner[-1].as_py()
    points = _struct(at=_struct(x=chance.integers(count, 999), y=chance.money(count, 9)))
    routes = pa.ListArray.from_arrays(outer, _struct(points=pa.ListArray.from_arrays(inner, points)))
    return pa.table({"id": np.arange(rows), "tags": tags, "tree": _struct(plan=_struct(routes=routes))})
