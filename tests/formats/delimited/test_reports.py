"""Totals and subtotals are known by their sums, and what `cat` leaves between reports is no row."""

import random
from itertools import pairwise

import pytest

from tests.formats.delimited.harness import open_reader, read, rows
from tests.support.loading import csv, load, refusal
from ybload.errors import SourceError
from ybload.formats.lines.reader import UnitStart

GROUPS = {"North": [120.5, 80.25, 33.1], "East": [19.99], "South": [410, 7.35]}


def report(label, grand="Grand Total", groups=GROUPS, product=""):
    """The text, and the numbers of its totals' lines."""
    lines, totals = ["a,b,c"], []
    for name, amounts in groups.items():
        lines += [f"{name},item,{amount:.2f}" for amount in amounts]
        lines.append(f"{label.format(name)},{product},{sum(amounts):.2f}")
        totals.append(len(lines))
    if grand:
        lines.append(f"{grand},{product},{sum(map(sum, groups.values())):.2f}")
        totals.append(len(lines))
    return "\n".join(lines) + "\n", totals


def bad_lines(data, columns="a b c", **options):
    return [bad.number for bad in read(data, columns, **options).malformed]


@pytest.mark.parametrize("block", [1, 1000])
@pytest.mark.parametrize(
    "data",
    [
        "Ann;x;10\nBob;y;20\nCy;z;30\nClosing balance;x;60",
        "Ann;x;100\nBob;y;250\nClosing balance;x;350",
        "Ann;x;120.50\nBob;y;80.25\nYhteensä;x;200.75",
        "Ann;x;1.200,50 €\nBob;y;(80,25)\nCy;z;7,00 €\nSaldo;;1.127,25 €",
        "Ann;3;1.200\nBob;4;815\nCy;9;70\n總計;16;2.085",
        "2024-01-01;Rent;-812.40\n2024-01-02;Pay;2100\n2024-01-09;Food;-61.13\n2024-01-31;Balance;1226.47",
        "Ann;2024;117\nBob;2024;231\nCy;2024;94\nRazem;2024;442",
        "1;Ann;117\n2;Bob;231\n;Gesamt;348",
    ],
)
def test_a_last_line_of_exact_sums_is_a_footer_whatever_its_label(data, block):
    last = data.count("\n") + 2
    assert bad_lines(f"a;b;c\n{data}", block=block) == [last]
    assert bad_lines(f"a;b;c\n{data}\n\nMade on Monday;;\n", block=block) == [last, last + 2]
    assert read(f"a;b;c\n{data}\n", block=block, footer="skip").padding == [last]
    assert len(rows(f"a;b;c\n{data}\n", block=block, footer="load")) == last - 1


@pytest.mark.parametrize(
    "data",
    [
        "x,k,1\ny,k,2\nAll,k,3",
        "Ann,k,100\nBob,k,200\nMary Ann,k,300",
        "x,k,10\ny,k,20\nz,k,30",
        "x,k,9.99\ny,k,9.99\nz,k,19.98",
        "1,Shell,117\n2,BP,231\n3,Total Energies,",
        "1,Ann,117.20\n2,Bob,231.15\n4,Cy,348.35",
        "Shell,k,100\nBP,k,200\nTotal Energies,k,300\nEni,k,50",
        "Shell,k,100\nTotal,k,100\nBP,k,200\nTotal,k,70\nEni,k,50",
        "\n".join(f"n{n},k,{2**n}" for n in [0, *range(12)]),
        "North,x,117.2\nNorth,y,231.15\nNorth,,348.35\nSouth,x,1.5\nSouth,y,7.17\nSouth,,8.67\n,,357.02",
        "North,x,117.2\nNorth,y,231.15\nNorth,,348.35",
    ],
)
def test_sums_that_chance_or_a_query_explains_are_rows(data):
    for block in 1, 1000:
        assert len(rows(f"a,b,c\n{data}\n", block=block)) == data.count("\n") + 1


def test_random_tables_load_whole():
    rng = random.Random(12)
    names = ["Ann", "Bob", "Eve", "Joe", "Kim", "Total Energies"]
    for _ in range(60):
        low, high = rng.choice([(1, 5), (-3, 3), (1, 100), (-9999, 9999)])
        lines = [
            f"{rng.choice(names)},k,{rng.randint(low, high)}\n" for _ in range(rng.choice([2, 3, 5, 200]))
        ]
        assert len(rows("a,b,c\n" + "".join(lines) + "Ann,k,1\n", footer="skip")) == len(lines) + 1


@pytest.mark.parametrize("grand", ["Grand Total", "Ogółem", None])
@pytest.mark.parametrize("label", ["{} Total", "Subtotal", "Total {}", "Zwischensumme", "小計", "{} yht."])
def test_subtotals_fail_the_load_or_are_skipped(label, grand):
    data, totals = report(label, grand)
    for options in {"block": 1}, {"piped": True}:
        with pytest.raises(SourceError, match=r"line 5 looks like a subtotal.*\n.*--footer skip"):
            read(data, max_bad_rows=9, **options)
        result = read(data, footer="skip", **options)
        assert (result.padding, len(result.rows), result.malformed) == (totals, 6, [])


def test_subtotals_are_found_with_no_total_below_them_and_at_several_levels():
    data, totals = report("{} Total", None, product="all")
    assert read(data + "West,item,5\n", footer="skip").padding == totals
    with pytest.raises(SourceError, match="line 5 looks like a subtotal"):
        read(data + "West,item,5\n")
    year = report("{} Total", "Year total")[0].partition("\n")[2]
    result = read(f"a,b,c\n{year}{year}Grand Total,,1342.38\n", footer="skip")
    assert [row[1] for row in result.rows] == ["item"] * 12


@pytest.mark.parametrize("grand", ["合計", None])
def test_small_sums_are_subtotals_if_their_label_always_has_one(grand):
    data, totals = report("Delsumma", grand, {"Nord": [10, 20], "Ost": [30, 40]}, "item")
    assert read(data, footer="skip").padding == totals
    with pytest.raises(SourceError, match="line 4 looks like a subtotal"):
        read(data)


def test_a_subtotal_that_does_not_add_up_is_not_left_as_a_row():
    data = report("{} Total")[0].replace("North,item,80.25", "North,item,8,0.25")
    with pytest.raises(SourceError, match="line 5 is written like the file's subtotals"):
        read(data, footer="skip", max_bad_rows=9)


def test_a_company_named_total_stays_among_subtotals():
    data, totals = report(
        "Subtotal", groups={"Shell": [5.5, 7], "Total Energies": [3, 4.25], "Total": [9, 1]}
    )
    assert read(data, footer="skip").padding == totals


def long_groups():
    rng = random.Random(5)
    return {name: [rng.randrange(-2000, 99999) / 100 for _ in range(2500)] for name in ("North", "South")}


@pytest.mark.parametrize("footer", [None, "skip"])
@pytest.mark.parametrize("subtotals", [False, True])
def test_each_part_of_a_divided_file_agrees_with_the_whole(footer, subtotals):
    data, totals = report("{} yht.", "Closing balance", long_groups())
    if not subtotals:
        data = "".join(line for line in data.splitlines(True) if "yht." not in line)
        totals = [data.count("\n")]
    reader = open_reader(data, block=40_000, footer=footer)
    if subtotals and not footer:
        with pytest.raises(SourceError, match="line 2502 looks like a subtotal"):
            list(reader.between(UnitStart(totals[-1], data.index("Closing")), None).units([0]))
        return
    batches = [batch for part in parts_of(reader) for unit in part.units([0]) for batch in unit.read()]
    assert sum(len(batch.numbers) for batch in batches) == 5000
    assert [
        n for batch in batches for n in [*batch.padding, *(bad.number for bad in batch.malformed)]
    ] == totals


def test_a_long_stream_does_not_pass_its_totals_for_rows():
    data = report("{} Total", "Closing balance", long_groups())[0]
    plain = "".join(line for line in data.splitlines(True) if "Total" not in line)
    assert bad_lines(plain, block=20_000, piped=True) == [5002]
    for text in data, report("{} Total", groups={f"g{n}": [n + 0.5, 7] for n in range(900)})[0]:
        for footer in None, "skip":
            with pytest.raises(SourceError, match="Save it as a file"):
                read(text, block=20_000, piped=True, footer=footer)


WORDS = ["the", "Paris", "NASA", "in 2024", "is", "good.", "I"]
ORDINARY = {
    "amounts": lambda n, rng: f"n{n},{rng.choice('xyz')},{rng.randrange(1, 5000) / 100}",
    "signed": lambda n, rng: f"n{n},{rng.choice('xyz')},{rng.randrange(-5000, 5000) / 100}",
    "long texts": lambda n, rng: f"{7 * n},k,{' '.join(rng.choices(WORDS, k=700))}",
    "short texts": lambda n, rng: f"{n},{n % 5},{' '.join(rng.choices([*WORDS, 'total'], k=6))}",
    "names": lambda n, rng: f"{n},{rng.choice(['Pen', 'Ink', 'Colgate Total'])},{rng.randint(1, 9)}",
    "keys": lambda n, rng: f"{rng.getrandbits(128):x},k,{rng.gauss(0, 9):.3f}",
    "sorted": lambda n, rng: f"k,k,{n**2}",
}


@pytest.mark.parametrize("row", ORDINARY.values(), ids=ORDINARY)
def test_a_file_of_ordinary_rows_is_read_once(row, monkeypatch):
    monkeypatch.setattr("ybload.formats.delimited.body.Body.blocks", None)
    rng, lines, size = random.Random(3), [], 0
    while size < 100_000:
        lines.append(row(len(lines) + 1, rng) + "\n")
        size += len(lines[-1])
    for count in range(len(lines) - 3, len(lines)):
        assert len(rows("a,b,c\n" + "".join(lines[:count]), block=40_000)) == count


@pytest.mark.parametrize(
    "data",
    [
        "J1,Rent,D,883.61\nJ1,Food,D,520.08\nJ1,Payable,C,1403.69\n"
        "J2,Food,D,995.55\nJ2,Rent,D,61.44\nJ2,Payable,C,1056.99",
        "7,charge,Ann,536.27\n8,charge,Bob,613.94\n9,payout,,1150.21",
        "2024-01-01,charge,Ann,536.27\n2024-01-01,charge,Bob,613.94\n2024-01-02,payout,,1150.21\n"
        "2024-01-03,charge,Cy,17.25\n2024-01-04,charge,Di,80.11\n2024-01-04,payout,,97.36",
    ],
)
def test_the_entries_of_a_ledger_are_rows_though_they_are_sums(data):
    for footer, end in (None, ""), ("skip", "(6 rows affected)"):
        assert len(rows(f"a,b,c,d\n{data}\n{end}", "a b c d", footer=footer)) == data.count("\n") + 1


def test_a_grand_total_shows_that_such_entries_are_subtotals():
    data, totals = report("Razem", groups={"North": [120.5, 80.25], "South": [410, 7.35]}, product="each")
    assert read(data, footer="skip").padding == totals


def test_a_footer_stays_a_bad_row_in_its_bad_file(db):
    db.run("CREATE TABLE t (a text, b numeric)")
    path = load(db, csv("a,b\nx,5.17\ny,6.2\nClosing balance,11.37\n"), max_bad_rows=1).result.bad_row_file
    assert "bad row" in refusal(db, path)
    assert load(db, path, footer="load").result.rows_loaded == 1


@pytest.mark.parametrize("block", [1, 30, 1000])
@pytest.mark.parametrize(
    "frame", ["Sales in May,,\na,b,c", "\ufeffSales,May,\n,,\n\na,b,c", "a,b,c\n---,---,---"]
)
def test_the_frame_of_a_later_report_alone_is_no_row(frame, block):
    data = f"a,b,c\r\nx,1,2\ny,3,5\n{frame}\nz,3,4\n"
    with pytest.raises(SourceError, match="repeats the header of a report"):
        read(data, block=block, max_bad_rows=9)


def test_the_total_of_an_earlier_report_alone_is_no_row():
    with pytest.raises(SourceError, match="repeats the header of a report"):
        read("a,b,c\nx,1,2\ny,3,5\nSaldo,,7\na,b,c\nz,3,4\n", max_bad_rows=9)


@pytest.mark.parametrize("part", ["1,Ann,5\n2,Bob,9\n3,O'Neil,4\n", "Ann,,\nBob,k,9\nCy,,\n"])
def test_the_last_rows_of_joined_tables_are_no_frame(part):
    assert read(f"a,b,c\n{part}" * 2, max_bad_rows=9).numbers == [2, 3, 4, 6, 7, 8]


def test_a_mark_at_a_later_row_is_dropped_only_where_the_file_settles_it(db):
    db.run("CREATE TABLE t (a text, b int)")
    source = csv("\ufeffa,b\nx,1\n\ufeffy,2\n")
    assert "line 3 starts with U+FEFF" in refusal(db, source, max_bad_rows=9)
    load(db, source, row_bom="keep")
    load(db, source, row_bom="drop")
    assert load(db, csv('\ufeffa,b\n\ufeff"p",3\n\ufeffa,b\n"\ufeffq",4\n\ufeff'), max_bad_rows=1).bad == [3]
    load(db, csv("\ufeffb,a\n5,r\n\ufeff6,s\n"))
    assert [a for (a,) in db.rows("SELECT a FROM t")] == ["x", "\ufeffy", "x", "y", "p", "\ufeffq", "r", "s"]


def parts_of(reader):
    """A reader for each unit, as Dask's tasks get them."""
    starts, byte = [], reader.first_byte()
    for unit in reader.units([0]):
        starts.append(UnitStart(unit.start, byte))
        byte += unit.size
    return [reader.between(*pair) for pair in pairwise([None, *starts[1:], None])]


@pytest.mark.parametrize("block", [1, 25, 40, 1000])
@pytest.mark.parametrize(
    "join",
    [
        "Saldo,,200.75\na,b,c",
        "Closing balance,k,200.75\n\na,b,c",
        "Suma,k,200.75\nA,B,C",
        "Sales in May,,\na,b,c",
        "a,b,c\n---,---,---",
    ],
)
def test_a_join_is_judged_alike_in_any_blocks_and_parts(join, block):
    data = f"a,b,c\nAnn,k,120.50\nBob,k,80.25\n{join}\nCy,k,4\nDi,k,1\n"
    with pytest.raises(SourceError, match="repeats the header of a report"):
        read(data, block=block, max_bad_rows=9, piped=True)
    parts = parts_of(open_reader(data, block=block, max_bad_rows=9))
    with pytest.raises(SourceError, match="repeats the header of a report"):
        [list(unit.read()) for part in parts for unit in part.units([0])]


@pytest.mark.parametrize("block", [1, 40, 1000])
def test_joined_reports_load_if_their_totals_are_skipped(block):
    data = "a,b,c\nAnn,k,120.50\nBob,k,80.25\nTotal,,200.75\n" * 2
    assert read(data, block=block, max_bad_rows=9, footer="skip").numbers == [2, 3, 6, 7]
