import random
from pathlib import Path

from tests.support.loading import load
from ybload.formats.delimited import reader, sniff


def test_a_header_that_is_known_gives_what_sniffing_the_whole_file_does(db, monkeypatch):
    db.run("CREATE TABLE t (id int, name text)")
    chance = random.Random(1)
    Path("in").mkdir()
    for number in range(60):
        values = chance.choices(
            ["a", '"a,b"', '"a"', '"a\nb"', "a" * 900], [30, 8, 1, 1, 3], k=number % 25 + 1
        )
        lines = [chance.choice(['"id","name"'] * 3 + ["id,name"]), *(f"1,{value}" for value in values)]
        end = chance.choice(["\n", "\r\n"])
        Path(f"in/{number}.csv").write_bytes((end.join(lines) + end * chance.randrange(2)).encode())
    layouts = []

    def both_ways(*arguments):
        quick = sniff.sniff(*arguments)
        with monkeypatch.context() as patch:
            patch.setattr(sniff, "_TWO_LINES", sniff.re.compile(b"(?!)"))
            layouts.append((quick[0].layout, sniff.sniff(*arguments)[0].layout))
        return quick

    monkeypatch.setattr(reader, "sniff", both_ways)
    load(db, "in")
    assert {quick.quoted_header for quick, _ in layouts} == {False, True}
    assert all(quick == slow for quick, slow in layouts)
