"""Seeded values of every column type, as text for the server to read. Edges come first."""

import json
import struct
import uuid

AWKWARD = ["", " ", "\\.", "\\N", "N", "\\", '"', "'", ",", "\t", "|", ";", "\n", "\r", "\r\n", "NULL", "a"]
AWKWARD += ["\x01", "\x08", "\x0b", "\ufeff", "é", "漢", "🙂", "{", "}", "#", "0", "\\x41", "\\101"]

SETUP = """
CREATE TYPE mood AS ENUM ('', 'ok', 'a,"b"', 'NULL', ' x ');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN price AS numeric(9, 3) CHECK (VALUE >= 0);
CREATE DOMAIN tags AS text[];
"""


def text(rng):
    return "".join(rng.choices(AWKWARD, k=rng.randrange(6)))


def integer(bits):
    return lambda rng: rng.randrange(-(2 ** (bits - 1)), 2 ** (bits - 1)) >> rng.randrange(bits)


def floating(code):
    return lambda rng: struct.unpack(code, rng.randbytes(struct.calcsize(code)))[0]


def decimal(whole, scale):
    def digits(rng, most):
        return "".join(rng.choices("000123456789", k=rng.choice((most, rng.randint(0, most)))))

    return lambda rng: f"{rng.choice('+-')}0{digits(rng, whole)}.{digits(rng, scale)}"


def day(rng, clock=""):
    year, era = rng.choice([(rng.randint(1900, 2100), ""), (rng.randint(1, 200_000), "")] * 2 + [(44, " BC")])
    return f"{year:04}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}{clock}{era}"


def time(rng):
    return f"{rng.randrange(24)}:{rng.randrange(60)}:{rng.randrange(60)}.{rng.randrange(10**6)}"


def moment(rng):
    return day(rng, f" {time(rng)}")


def interval(rng):
    return " ".join(f"{rng.randint(-(10**6), 10**6)} {unit}" for unit in ("months", "days", "milliseconds"))


def document(rng):
    return json.dumps(rng.choice([text(rng), {text(rng): [1.50, None, text(rng)]}, 10**30]), indent=1)


def octets(rng):
    return "\\x" + rng.randbytes(rng.randrange(9)).hex()


def array(element):
    def item(rng):
        quoted = str(element(rng)).replace("\\", "\\\\").replace('"', '\\"')
        return "NULL" if rng.random() < 0.2 else f'"{quoted}"'

    return lambda rng: "{" + ",".join(item(rng) for _ in range(rng.randrange(7))) + "}"


def one_of(*choices):
    return lambda rng: rng.choice(choices)


INFINITIES = ["infinity", "-infinity"]
MOOD = one_of("", "ok", 'a,"b"', "NULL", " x ")
JSON = ["null", '"null"', '""', "1.10", "[]", '{"b": 1,  "a": 2, "b": 3}', ' "\\"x\\"" ']

# The column's type: its Parquet type as pyarrow reads it, its edges, and a maker of other values.
TYPES = {
    "bool": ("bool", [], one_of("t", "f")),
    "int2": ("int16", [-(2**15), 2**15 - 1], integer(16)),
    "int4": ("int32", [-(2**31), 2**31 - 1], integer(32)),
    "int8": ("int64", [-(2**63), 2**63 - 1], integer(64)),
    "float4": ("float", ["NaN", "0", "-0", "1e-45", *INFINITIES], floating("f")),
    "float8": ("double", ["NaN", "0", "-0", "5e-324", *INFINITIES], floating("d")),
    **{
        f"numeric({p},{s})": (f"decimal128({p}, {s})", [0], decimal(p - s, s))
        for p, s in [
            (1, 0),
            (9, 1),
            (15, 2),
            (18, 0),
            (18, 3),
            (18, 8),
            (18, 18),
            (19, 5),
            (38, 10),
            (38, 38),
        ]
    },
    "numeric(60,20)": ("string", ["NaN"], decimal(40, 20)),
    "numeric(3,-2)": ("string", [], decimal(4, 0)),
    "numeric(2,5)": ("string", [], one_of("0.00012", "-0.00099")),
    "numeric": ("string", ["NaN", "1.0", "1.00", "1e-300", "1e400", *INFINITIES], decimal(50, 50)),
    "numeric(8,2)": ("string", ["NaN"], decimal(6, 2)),
    "numeric(30,2)": ("string", ["NaN"], decimal(28, 2)),
    "money": ("string", ["-92233720368547758.08"], decimal(12, 2)),
    "text": ("string", AWKWARD, text),
    "varchar(40)": ("string", AWKWARD, text),
    "char(30)": ("string", [], text),
    "bpchar": ("string", ["a  "], text),
    "name": ("string", [], text),
    '"char"': ("string", [""], one_of("a", "\\", '"')),
    "bytea": ("binary", ["", "\\x5c783431", "\\x00"], octets),
    "uuid": ("extension<arrow.uuid>", [], lambda rng: uuid.UUID(bytes=rng.randbytes(16))),
    "date": ("date32[day]", ["4714-11-24 BC", "5874897-12-31", "1582-10-10", *INFINITIES], day),
    "time": ("time64[us]", ["00:00", "23:59:59.999999"], time),
    "time(3)": ("string", ["24:00"], time),
    "timetz": ("string", ["24:00+15:59", "00:00-01:02:03"], lambda rng: time(rng) + "+05:30"),
    "timestamp": ("timestamp[us]", ["4714-11-24 BC", "294246-12-31", *INFINITIES], moment),
    "timestamptz": ("timestamp[us, tz=UTC]", ["1800-01-01 00:00Z", *INFINITIES], moment),
    "timestamp(6)": ("string", ["294276-12-31 23:59:59.999999"], moment),
    "interval": ("string", ["0", "-1 mon +1 day -1 us", "-1 day 1 hour", "178000000 years"], interval),
    "json": ("extension<arrow.json>", [*JSON, '"\\u0000"'], document),
    "jsonb": ("extension<arrow.json>", JSON, document),
    "xml": ("string", [""], one_of("<a b='1'>\n&amp;</a>", "text")),
    "inet": ("string", [], one_of("10.0.0.1", "10.0.0.1/8", "::ffff:1.2.3.4/100")),
    "cidr": ("string", [], one_of("10.0.0.0/8", "2001:db8::/32")),
    "macaddr": ("string", [], lambda rng: rng.randbytes(6).hex()),
    "bit(3)": ("string", [], one_of("010", "000")),
    "varbit": ("string", [""], one_of("0", "0010")),
    "oid": ("string", [2**32 - 1], one_of(0, 7)),
    "point": ("string", [], one_of("(0.1,-1e300)")),
    "tsvector": ("string", [""], one_of("a:1 'b c'")),
    "int4range": ("string", ["empty"], one_of("[1,5)", "(,)")),
    "tstzrange": ("string", [], one_of('["2020-01-01 00:00+03",infinity]', '(,"0044-03-15 BC")')),
    "nummultirange": ("string", ["{}"], one_of("{[1.0,2.50),[3,)}")),
    "mood": ("string", [], MOOD),
    "pair": ("string", ["(,)", '(,"")'], one_of('(1,"a,b")')),
    "price": ("decimal128(9, 3)", [], one_of("0", "1.5", "999999.999")),
    "tags": ("list<element: string>", [], array(text)),
    "int4[]": ("list<element: int32>", [], array(integer(32))),
    "bool[]": ("list<element: bool>", [], array(one_of("t", "f"))),
    "float8[]": ("list<element: double>", ["{NaN,-0,infinity}"], array(floating("d"))),
    "text[]": ("list<element: string>", [], array(text)),
    "bytea[]": ("list<element: binary>", [], array(octets)),
    "uuid[]": ("list<element: extension<arrow.uuid>>", [], array(one_of(uuid.UUID(int=5)))),
    "mood[]": ("list<element: string>", [], array(MOOD)),
    "price[]": ("list<element: decimal128(9, 3)>", [], array(one_of("1.25"))),
    "numeric(25,5)[]": ("list<element: decimal128(25, 5)>", [], array(decimal(20, 5))),
    "date[]": ("list<element: date32[day]>", ["{infinity}"], array(day)),
    "timestamptz[]": ("list<element: timestamp[us, tz=UTC]>", ["{-infinity}"], array(moment)),
    "json[]": ("list<element: extension<arrow.json>>", [], array(one_of(*JSON))),
    "jsonb[]": ("list<element: extension<arrow.json>>", [], array(one_of(*JSON))),
    "int8[]": ("string", ["{{1,2},{3,NULL}}"], array(integer(64))),
    "varchar[]": ("string", ['[-2:-1]={a,""}'], array(text)),
    "int2[]": ("string", ["[0:0][5:6]={{1,2}}"], array(integer(16))),
    "numeric[]": ("string", ["{NaN,1.0,1.00}"], array(decimal(9, 9))),
    "interval[]": ("string", [], array(interval)),
    "pair[]": ("string", [], array(one_of("(,)", "(1,a)"))),
    "tags[]": ("string", [], array(array(text))),
    "box[]": ("string", [], one_of("{(1,1),(0,0);(2,2),(1,1)}")),
}


def fill(db, rng, count):
    """Make the table `t`, with a column named for each type. Its last rows are all NULL."""
    names = ['"' + kind.replace('"', '""') + '"' for kind in TYPES]
    db.run(SETUP + f"CREATE TABLE t ({', '.join(map(' '.join, zip(names, TYPES, strict=True)))})")
    columns = [
        [*edges, *(None if rng.random() < 0.15 else make(rng) for _ in range(count))][:count] + [None] * 2
        for _, edges, make in TYPES.values()
    ]
    with db.connection.cursor().copy("COPY t FROM STDIN") as copy:
        for row in zip(*columns, strict=True):
            copy.write_row([None if value is None else str(value) for value in row])
