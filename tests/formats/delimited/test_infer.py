import pyarrow as pa
import pytest

from tests.formats.delimited.harness import open_reader


def inferred(values, **options):
    data = "key;value\n" + "".join(f"k;{value}\n" for value in values)
    return open_reader(data, None, **options).inferred_schema()[1].type


@pytest.mark.parametrize("block", [8, 1000])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "", "-20", "0"], pa.int64()),
        (["1", "2.50", "-0.125"], pa.decimal128(38, 3)),
        (["1.5e-7", "2", "0.25"], pa.float64()),
        (["true", "FALSE"], pa.bool_()),
        (["2016-08-13", "13 Aug 2016"], pa.date32()),
        (["2016-08-13", "2016-08-13 10:00:00"], pa.timestamp("us")),
        (["2016-08-13T10:00:00Z"], pa.timestamp("us", "UTC")),
        (["", ""], pa.null()),
        (["1", "007"], pa.string()),
        (["1", "+4420"], pa.string()),
        (["1", "1" * 23], pa.string()),
        (["1", "12E3"], pa.string()),
        (["1", "NA"], pa.string()),
        (["1", '""'], pa.int64()),
        (['""'], pa.string()),
        (["1", "true"], pa.string()),
        (["1e-5", "123456789012345678"], pa.string()),
        (["03/04/2016"], pa.string()),
        (["2016-08-13 10:00", "2016-08-13 10:00Z"], pa.string()),
    ],
)
def test_a_type_holds_every_value(values, expected, block):
    assert inferred(values, block=block) == expected


def test_the_value_options_count():
    assert inferred(["1,25"], decimal_comma=True) == pa.decimal128(38, 2)
    assert inferred(["03/04/2016"], date_style="DMY") == pa.date32()


def test_a_late_value_counts():
    assert inferred([*range(5000), "x"], block=4000) == pa.string()


def test_an_integer_that_a_float_would_change_stays_text():
    assert open_reader("a\n1e+05\n12345678901234567\n", None).inferred_schema().types == [pa.string()]
