from scripts import type_table
from ybload.convert.choose import MAX_VALUE_BYTES


def test_the_manual_is_current():
    text = type_table.PAGE.read_text()
    assert "`smallint`" in text
    assert text == type_table.page(), "run: python scripts/type_table.py"
    assert f"{MAX_VALUE_BYTES // 2**20} MB" in text
