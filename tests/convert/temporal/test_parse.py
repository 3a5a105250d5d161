"""Dates and times in text, against PostgreSQL's text input."""

import calendar
import random
import re

import pyarrow as pa
import pytest

from tests.convert.harness import BAD, reference, rules, stored
from ybload.convert.temporal.columns import temporal_type_of
from ybload.options.load import ValueOptions

ZONE = "America/New_York"
PLAIN_DATES = ["{Y}-{m}-{d}", "{Y}/{m}/{d}", "{Y}.{m}.{d}", "{Y:.4}{m:0>2}{d:0>2}"]
NAMED_DATES = [
    "{d} {b} {Y}", "{d}-{b}-{Y}", "{d}/{b}/{Y}", "{b} {d} {Y}", "{b} {d}, {Y}", "{b}-{d}-{Y}", "{Y}-{b}-{d}",
    "{Y} {b} {d}", "Sat, {d} {b} {Y}", "Thursday {b} {d}, {Y}",
]  # fmt: skip
STYLED_DATES = {
    "DMY": ["{d}/{m}/{Y}", "{d}.{m}.{Y}", "{d}-{m}-{y}", "{d}-{b}-{y}", "{b} {d} {y}"],
    "MDY": ["{m}/{d}/{Y}", "{m}.{d}.{y}", "{d} {b} {y}", "{b} {d}, {y}"],
    "YMD": ["{y}/{m}/{d}", "{y}{m:0>2}{d:0>2}", "{y}-{b}-{d}"],
}
CLOCKS = ["{H}:{M}", "{H}:{M}:{S}", "{H}:{M}:{S}.{f}", "{H}:{M} pm", "{H}:{M}:{S} AM", "{H}:{M}:{S}.{f}PM"]
OFFSETS = ["Z", " UTC", "+02", "-5", "+0530", " -03:30", "+15:59:59", "+16", "-00:60", " PDT", " cest"]


@pytest.fixture(scope="module")
def db(module_db):
    module_db.run(f"SET TimeZone = '{ZONE}'")
    return module_db


def fill(chance, template):
    """Mostly real dates and times, and some that are just past each limit."""

    def number(least, most):
        value = chance.choice([chance.randint(least, most)] * 6 + [least, most, most + 1, 0])
        return chance.choice(["{:02}"] * 3 + ["{}"]).format(value)

    year = chance.choice([chance.randint(1850, 2150)] * 5 + [0, 1, 1900, 2000, 4713, 4715, 10_000, 99_999])
    names = chance.choice([calendar.month_name, calendar.month_abbr])
    return template.format(
        Y=f"{year:04}", y=f"{chance.randint(0, 99):02}", m=number(1, 12), d=number(1, 31),
        b=chance.choice([str.upper, str.lower, str])(names[chance.randint(1, 12)]),
        H=number(0, 23), M=number(0, 59), S=number(0, 59), f=str(chance.random())[2 : chance.randint(3, 8)],
    )  # fmt: skip


def templates(chance, dates, offsets):
    for _ in range(500):
        date = chance.choice(dates)
        clock = chance.choice(" T" if date == PLAIN_DATES[0] else " ") + chance.choice(CLOCKS)
        offset = chance.choice(["", chance.choice(offsets)])
        clock += " " + offset.strip() if clock[-1] in "mM" else offset
        blank = chance.choice(["", "", "", " ", "\t "])
        yield blank + date + chance.choice(["", clock, clock]) + chance.choice([""] * 9 + [" BC"]) + blank


def differences(db, texts, sql_type, how, expected=None):
    found = stored(db, pa.array(["2000-01-01", *texts])[1:], sql_type, how)
    assert not any(getattr(value, "by_server", False) for value in found)
    expected = expected or reference(db, texts, sql_type)
    return [row for row in zip(texts, found, expected, strict=True) if row[1] != row[2]]


@pytest.mark.parametrize("style", [None, "DMY", "MDY", "YMD"])
@pytest.mark.parametrize("sql_type", ["date", "timestamp(3)", "timestamptz"])
def test_every_format_in_one_batch(db, style, sql_type):
    chance = random.Random(f"{style} {sql_type}")
    db.run(f"SET DateStyle = 'ISO, {style or 'MDY'}'")
    offsets = [*OFFSETS, " Europe/London", " asia/kolkata"] if sql_type == "timestamptz" else [""]
    dates = PLAIN_DATES + NAMED_DATES + STYLED_DATES.get(style, []) * 3
    texts = [None, *(fill(chance, template) for template in templates(chance, dates, offsets))]
    assert differences(db, texts, sql_type, rules(ZONE, date_style=style)) == []


@pytest.mark.parametrize("sql_type", ["timestamp", "date", "time"])
def test_an_offset_is_converted_never_dropped(db, sql_type):
    chance = random.Random(2)
    texts = [fill(chance, "{Y}-{m}-{d} {H}:{M}:{S}.{f}" + chance.choice(OFFSETS)) for _ in range(200)]
    pairs = [pair for pair in zip(texts, reference(db, texts, "timestamptz"), strict=True) if pair[1] != BAD]
    texts, local = zip(*pairs, strict=True)
    assert differences(db, texts, sql_type, rules(ZONE), reference(db, local, sql_type)) == []


@pytest.mark.parametrize(
    ("sql_type", "offsets"), [("time", [""]), ("time(1)", [""]), ("timetz", ["", *OFFSETS])]
)
def test_times_of_day(db, sql_type, offsets):
    chance = random.Random(3)
    forms = [*CLOCKS[:3], "{H:0>2}{M:0>2}{S:0>2}", "T{H}:{M}", "{H}:{M} PM ", "2016-{m}-{d} {H}:{M}"]
    texts = [fill(chance, chance.choice(forms) + chance.choice(offsets)) for _ in range(300)]
    assert differences(db, [*texts, "2016-08-13", "infinity", ""], sql_type, rules(ZONE)) == []


def test_a_row_gets_the_same_value_alone_as_among_others(db):
    chance = random.Random(4)
    texts = [fill(chance, template) for template in templates(chance, PLAIN_DATES + NAMED_DATES, OFFSETS)][
        :150
    ]
    texts += ["2016-08-13 24:00", "infinity", "junk"]
    for sql_type in ("date", "timestamptz"):
        together = stored(db, pa.array(texts), sql_type, rules(ZONE))
        alone = [stored(db, pa.array([text] * 2), sql_type, rules(ZONE))[1] for text in texts]
        assert alone == together


def test_damaged_text_is_refused_or_read_as_the_server_reads_it(db):
    chance = random.Random(5)
    db.run("SET DateStyle = 'ISO, DMY'")
    texts = []
    for template in [*templates(chance, PLAIN_DATES + NAMED_DATES + STYLED_DATES["DMY"], OFFSETS)] * 6:
        text = fill(chance, template)
        place = chance.randrange(len(text))
        texts.append(
            text[:place] + chance.choice(["", *"0159 -+:./,TZé"]) + text[place + chance.randint(0, 2) :]
        )
    texts = [text for text in texts if not re.search(r"\.\d{7}", text)]  # The server would round these.
    found = stored(db, pa.array(texts), "timestamptz", rules(ZONE, date_style="DMY"))
    accepted = [text for text, value in zip(texts, found, strict=True) if value != BAD]
    assert len(accepted) > 200
    assert differences(db, accepted, "timestamptz", rules(ZONE, date_style="DMY")) == []


@pytest.mark.parametrize(
    ("text", "sql_type", "expected"),
    [
        ("2016-03-13 02:30", "timestamptz", "2016-03-13 03:30:00-04"),
        ("2016-11-06 01:30", "timestamptz", "2016-11-06 01:30:00-05"),
        ("2500-07-01 12:00", "timestamptz", "2500-07-01 12:00:00-04"),
        ("1800-01-01", "timestamptz", "1800-01-01 00:00:00-04:56:02"),
        ("2016-08-13T01:00Z", "date", "2016-08-12"),
        ("2016-08-13 24:00", "date", "2016-08-13"),
        ("2016-12-31 23:59:60", "timestamp", "2017-01-01 00:00:00"),
        ("2016-08-13 12:00:00.123456999", "timestamp", "2016-08-13 12:00:00.123456"),
        ("20160813T120000Z", "timestamp", "2016-08-13 08:00:00"),
        ("13AUG2016", "date", "2016-08-13"),
        ("Sat Aug 13 12:00:00 +0000 2016", "timestamp", "2016-08-13 08:00:00"),
        ("Sat Aug  6 12:00:00.5 2016 PDT", "timestamp", "2016-08-06 15:00:00.5"),
        (" Infinity ", "date", "infinity"),
        ("-infinity", "timestamptz", "-infinity"),
        ("4714-11-24 BC", "date", "4714-11-24 BC"),
        ("4714-11-23 BC", "date", BAD),
        ("5874897-12-31", "date", "5874897-12-31"),
        ("5874898-01-01", "date", BAD),
        ("294276-12-31 23:59:59.999999", "timestamp", "294276-12-31 23:59:59.999999"),
        ("294276-12-31 24:00", "timestamp", BAD),
    ],
)
def test_particular_texts(db, text, sql_type, expected):
    assert stored(db, pa.array([text]), sql_type, rules(ZONE)) == [expected]


def test_a_time_with_an_offset_is_moved_to_the_zone(db):
    assert stored(db, pa.array(["23:00-02", "23:00"]), "time", rules("Etc/GMT-3")) == ["04:00:00", "23:00:00"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b"03/04/2016", "--date-style"),
        (b"13/04/2016", "--date-style"),
        (b"13-AUG-16", "--date-style"),
        (b"160813", "--date-style"),
        (b"today", "relative"),
        (b"NOW", "relative"),
        (b"tomorrow 12:00", "relative"),
        (b"2015-02-29", "no such day"),
        (b"0000-00-00", "no such day"),
        (b"2016-08-13 24:00:01", "no such time"),
        (b"2016-08-13 12:00+16", "no such offset"),
        (b"2016-08-13 12:00 Mars/Olympus", "unknown time zone"),
        (b"2016-08-13 12:00 CST", "another meaning in Asia/Shanghai"),
        (b"2016-08-13 1:00 AM-5", "known format"),
        (b"1471089600", "known format"),
        (b"12:00", "known format"),
        (b"", "known format"),
        (b"2016-08-13\0", "known format"),
        (b"\xff2016-08-13", "known format"),
        pytest.param(b"1" * 10**6, "longer than", id="long"),
    ],
)
def test_reasons(db, text, reason):
    bad, good = stored(db, pa.array([text, b"2016-08-13"]), "date", rules("Asia/Shanghai"))
    assert reason in bad.reason
    assert good == "2016-08-13"


def test_nul_characters_can_be_removed(db):
    assert stored(db, pa.array(["2016-08-13\0"]), "date", rules(on_zero_char="REMOVE")) == ["2016-08-13"]


@pytest.mark.parametrize("sql_type", ["date", "time", "timetz", "timestamp", "timestamptz", "interval"])
@pytest.mark.parametrize("count", [0, 3])
def test_no_values(db, sql_type, count):
    assert stored(db, pa.nulls(count, pa.string()), sql_type, rules(ZONE)) == [None] * count


@pytest.mark.parametrize(
    "fields",
    ["", "(1)", "year", "month", "day", "hour", "minute", "second", "year to month", "day to hour",
     "day to minute", "day to second", "hour to minute", "hour to second", "minute to second(1)"],
)  # fmt: skip
def test_interval_text_means_what_the_columns_fields_say(db, fields):
    texts = [
        "5", " -5 ", "1.5", "@ 5", "1 2", "1-2", "1-2 3", "12:30", "-12:30", "12:30.5", "1 12:30", "1:2:3",
        "90:30", "1 day 2", "1 day 12:30 ago", "3 years 2 mons", "P1Y2M3DT4H", "P0001-02-03T04:05",
        "P00010203", "PT5", "P5", "1d2", "soon", "", "1\0", None,
    ]  # fmt: skip
    found, expected = (
        stored(db, pa.array(texts), f"interval {fields}"),
        reference(db, texts, f"interval {fields}"),
    )
    assert dict(zip(texts, found, strict=True)) == dict(zip(texts, expected, strict=True))


@pytest.mark.parametrize(
    ("texts", "style", "expected"),
    [
        (["2016-08-13", None, "13 Aug 2016", "infinity"], None, pa.date32()),
        (["2016-08-13", "2016-08-13T12:00"], None, pa.timestamp("us")),
        (["2016-08-13 12:00Z", "2016-08-13 12:00+02"], None, pa.timestamp("us", "UTC")),
        (["03/04/2016"], "DMY", pa.date32()),
        (["03/04/2016"], None, None),
        (["2016-08-13 12:00Z", "2016-08-13 12:00"], None, None),
        (["2016-08-13", "2016-02-30"], None, None),
        (["2016-08-13", "soon"], None, None),
        (["20160813"], None, None),
        (["12:00"], None, None),
        (["infinity"], None, None),
        ([None], None, None),
    ],
)
def test_the_type_that_strings_hold(texts, style, expected):
    assert temporal_type_of(pa.array(texts, pa.string()), ValueOptions(date_style=style)) == expected
