"""A source as Arrow batches, for the peers that read no files themselves."""

import os
from urllib.parse import urlsplit

import pyarrow as pa


def read(source: str) -> pa.RecordBatchReader:
    if os.path.isdir(source):
        from pyarrow import dataset

        return dataset.dataset(source).scanner().to_reader()
    if source.endswith(".orc"):
        from pyarrow import orc

        stripes = orc.ORCFile(source)
        batches = (stripes.read_stripe(number) for number in range(stripes.nstripes))
        return pa.RecordBatchReader.from_batches(stripes.schema, batches)

    from pyarrow import parquet

    if source.startswith("memory:"):
        return parquet.ParquetFile(source.removeprefix("memory:")).read().to_reader(65_536)
    if source.startswith("http:"):
        from pyarrow import fs

        url = urlsplit(source)
        store = fs.S3FileSystem(scheme="http", endpoint_override=url.netloc, region=os.environ["AWS_REGION"])
        file = parquet.ParquetFile(url.path[1:], filesystem=store, pre_buffer=True)
    else:
        file = parquet.ParquetFile(source)
    return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
