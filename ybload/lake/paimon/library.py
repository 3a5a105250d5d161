"""Opening a Paimon table in pypaimon-rust with the load's own endpoint and keys, and reading its splits."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass

import pyarrow as pa
from pypaimon_rust.datafusion import Split, Table

from ybload.lake.paimon.schema import TableSchema
from ybload.lake.table_files import explaining
from ybload.storage import clouds
from ybload.storage.uris import Bucket


@dataclass(frozen=True)
class LibraryTable:
    """What the library needs to open a table. Unlike the open table, it can be pickled."""

    name: str
    path: str
    bucket: Bucket | None
    schema: TableSchema

    @property
    def address(self) -> str:
        """The table's directory, as the library spells it."""
        if self.bucket is None:
            return self.path
        scheme = "abfs" if self.bucket.cloud == "azure" else self.bucket.cloud
        return f"{scheme}://{self.bucket.name}/{self.path}".rstrip("/")

    def open(self) -> Table:
        options = _store_options(self.bucket) if self.bucket else {}
        given = {name: value for name, value in options.items() if value}
        return Table.from_resolved_schema(self.address, json.dumps(self.schema), options=given)

    def explaining(self) -> AbstractContextManager[None]:
        known = clouds.with_environment(self.bucket) if self.bucket else None
        secrets = (known.credential, known.token) if known else ()
        return explaining(f"read the Paimon table {self.name}", *secrets)

    def read(
        self, split: Split, partition: Mapping[str, pa.Scalar], names: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        """Yield a split's live rows, with its keys merged and its deletion vectors applied."""
        with self.explaining():
            read = self.open().new_read_builder().with_projection(list(names)).new_read()
            with closing(read.read_arrow([split])) as batches:
                for batch in batches:
                    columns = [
                        pa.repeat(partition[name], len(batch)) if name in partition else batch[name]
                        for name in names
                    ]
                    yield pa.record_batch(columns, names)


def _store_options(bucket: Bucket) -> dict[str, str | None]:
    known = clouds.with_environment(bucket)
    anonymous = "true" * (known.identity == clouds.ANONYMOUS and not known.credential)
    if known.cloud == "azure":
        scheme, account, _, server = clouds.azure_address(known)
        server = server or ".dfs.core.windows.net"
        address = f"{account}{server}" if server.startswith(".") else f"{server}/{account}"
        is_token = "sig=" in (known.credential or "")
        return {
            "azure.endpoint": f"{scheme}://{address}",
            "azure.account-name": account,
            "azure.sas-token" if is_token else "azure.account-key": known.credential,
        }
    scheme, host, _ = clouds.address((clouds.alibaba(known) if known.cloud == "oss" else known).endpoint)
    endpoint = host and f"{scheme}://{host}"
    if known.cloud == "oss":
        return {
            "fs.oss.endpoint": endpoint,
            "fs.oss.accessKeyId": known.identity,
            "fs.oss.accessKeySecret": known.credential,
            "fs.oss.securityToken": known.token,
        }
    if known.cloud == "gs":
        has_keys = "true" * bool(anonymous or known.credential)
        return {
            "gcs.endpoint": endpoint,
            "gcs.token": known.credential,
            "gcs.allow-anonymous": anonymous,
            "gcs.disable-vm-metadata": has_keys,
            "gcs.disable-config-load": has_keys,
        }
    return {
        "s3.endpoint": endpoint,
        "s3.path-style-access": "true" * bool(endpoint),
        "s3.region": clouds.filesystem(bucket).region or "us-east-1",
        "s3.anonymous": anonymous,
        "s3.access-key": None if anonymous else known.identity,
        "s3.secret-key": known.credential,
        "s3.session.token": known.token,
    }
