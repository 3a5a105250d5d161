"""The dimensions of a GEOMETRY or GEOGRAPHY field, from the statistics of its row groups."""

from collections.abc import Iterator

import pyarrow as pa
from pyarrow.parquet import FileMetaData

from ybload.arrow.spatial import spatial_of
from ybload.formats.columnar.spatial import DIMENSIONS, uniform
from ybload.parquet.schema import FileSchema


def with_dimensions(file_schema: FileSchema, footer: FileMetaData) -> pa.Schema:
    schema = file_schema.fields.schema
    for index, field in enumerate(schema):
        if (spatial := spatial_of(field.type)) and not spatial.dimensions:
            found = uniform(set(_dimensions(footer, file_schema.leaves[index][0].index)))
            schema = schema.set(index, field.with_type(spatial._replace(dimensions=found).type))
    return schema


def _dimensions(footer: FileMetaData, column: int) -> Iterator[str]:
    """The dimensions of each WKB type that occurs, and an empty name for those that are not known."""
    by_thousands = dict(enumerate(DIMENSIONS))
    for index in range(footer.num_row_groups):
        statistics = footer.row_group(index).column(column).geo_statistics
        codes = statistics.geospatial_types if statistics else None
        yield from (by_thousands.get(code // 1000, "") for code in codes) if codes else [""]
