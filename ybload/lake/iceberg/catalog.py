"""Asking a catalog for the current metadata file of `iceberg://CATALOG/NAMESPACE.TABLE`."""

import os
import re
from dataclasses import asdict
from urllib.parse import quote, urlencode

from pyiceberg.catalog import list_catalogs, load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.io import PY_IO_IMPL
from pyiceberg.typedef import Properties
from pyiceberg.utils.config import Config

from ybload.errors import SourceError, UsageError
from ybload.lake.iceberg.file_io import ReadOnlyIO
from ybload.lake.iceberg.paths import normalized
from ybload.lake.table_files import explaining
from ybload.options.shared import StoreOptions
from ybload.redact import without_secrets
from ybload.storage.local import Disk
from ybload.storage.tree import Tree
from ybload.storage.uris import CLOUDS, scheme_of

_OPTION_PREFIX = "ybload."
_S3_PROPERTIES = {
    "endpoint": "s3.endpoint",
    "region": "s3.region client.region",
    "identity": "s3.access-key-id client.access-key-id",
    "credential": "s3.secret-access-key client.secret-access-key",
    "token": "s3.session-token client.session-token",
}
_PROPERTIES = {
    "s3": _S3_PROPERTIES,
    "oss": _S3_PROPERTIES,
    "gs": {"endpoint": "gcs.service.host", "credential": "gcs.oauth2.token"},
    "azure": {"credential": "adls.account-key adls.sas-token"},
}
"""For each cloud: the properties of a catalog that hold each setting of a bucket."""


def metadata_location(uri: str, options: StoreOptions) -> str:
    """Return a path, or a URI whose parameters hold the store settings that only the catalog has."""
    found = re.fullmatch(r"(?i)iceberg://([^/:@?]+)/([^/?]+\.[^/?]+)/?", uri)
    if not found:
        raise UsageError(f"{without_secrets(uri)} is not of the form iceberg://CATALOG/NAMESPACE.TABLE")
    name, identifier = found.groups()
    if name.lower() not in (known := list_catalogs()):
        raise UsageError(
            f'pyiceberg\'s configuration names no catalog "{name}"'
            + f", only {', '.join(known)}" * bool(known),
            [f"Add it to ~/.pyiceberg.yaml, or set PYICEBERG_CATALOG__{name.upper()}__URI."],
        )
    _check_sqlite_file(name)
    given = {_OPTION_PREFIX + option: value for option, value in asdict(options).items() if value}
    # A SQL catalog would otherwise create its own tables where it finds none.
    given |= {PY_IO_IMPL: f"{__name__}.{CatalogIO.__name__}", "init_catalog_tables": "false"}
    with (
        explaining(f"get {uri} from its catalog", options.object_store_credential),
        load_catalog(name, **given) as catalog,
    ):
        try:
            table = catalog.load_table(identifier)
        except (NoSuchTableError, NoSuchNamespaceError):
            is_sql = catalog.properties.get("uri", "").startswith(("sqlite", "postgresql"))
            raise SourceError(
                f'The Iceberg catalog "{name}" has no table {identifier}',
                ["An SQL catalog must have the name that the table's writer gave it."] * is_sql,
            ) from None
        # Whoever can write to a table sets its properties, and must not choose where the keys are sent.
        vended = {key: value for key, value in table.io.properties.items() if key not in table.properties}
        return _with_settings(table.metadata_location, {**catalog.properties, **vended}, options)


def _check_sqlite_file(name: str) -> None:
    """Raise if a catalog's SQLite file is missing, since SQLite would create an empty one."""
    uri = (Config().get_catalog_config(name) or {}).get("uri")
    found = re.fullmatch(r"sqlite:///(?!:memory:|file:)([^?%]+)", str(uri))
    if found and not os.path.exists(found[1]):
        raise SourceError(
            f'The file of the Iceberg catalog "{name}" does not exist: {os.path.abspath(found[1])}',
            ["In the catalog's uri, an absolute path takes four slashes: sqlite:////data/catalog.db"],
        )


class CatalogIO(ReadOnlyIO):
    """What a catalog reads a metadata file with. pyiceberg makes it from its name and text properties."""

    def __init__(self, properties: Properties) -> None:
        super().__init__(self._locate_with_properties, properties)

    def _locate_with_properties(self, location: str) -> tuple[Tree, str]:
        from ybload.storage.stores import Stores

        names = asdict(StoreOptions())
        options = StoreOptions(**{name: self.properties.get(_OPTION_PREFIX + name) for name in names})
        address = _with_settings(location, self.properties, options)
        return Stores(options).locate(address) if scheme_of(address) else (Disk(), address)


def _with_settings(location: str, properties: Properties, options: StoreOptions) -> str:
    location = normalized(location)
    cloud = CLOUDS.get(scheme_of(location) or "")
    if cloud is None or options.object_store_provider_config:
        return location
    settings = {
        setting: value
        for setting, keys in _PROPERTIES[cloud].items()
        if (value := next(filter(None, map(properties.get, keys.split())), None))
    }
    if options.object_store_identity or options.object_store_credential:
        settings = {setting: settings[setting] for setting in settings.keys() & {"endpoint", "region"}}
    return f"{location}?{urlencode(settings, quote_via=quote)}" if settings else location
