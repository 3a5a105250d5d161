"""Object-store URIs, and the settings that come with them or from a properties file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from ybload.errors import UsageError
from ybload.options.shared import StoreOptions
from ybload.redact import split_secrets

CLOUDS = {
    **dict.fromkeys(("s3", "s3a"), "s3"),
    "oss": "oss",
    "gs": "gs",
    **dict.fromkeys(("azure", "abfs", "abfss", "wasb", "wasbs"), "azure"),
}

_SETTINGS = {
    **{name: name for name in ("endpoint", "region", "identity", "credential", "token")},
    "aws_access_key_id": "identity",
    "aws_secret_access_key": "credential",
    "aws_session_token": "token",
}


@dataclass(frozen=True)
class Bucket:
    """A bucket or container, and how the user said to reach it. Secrets from the environment are not here."""

    cloud: str
    name: str
    uri: str
    """The bucket's URI without secrets, for messages."""
    endpoint: str | None = None
    region: str | None = None
    identity: str | None = field(default=None, repr=False)
    credential: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)


def scheme_of(name: str) -> str | None:
    found = re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", name)
    return found[1].lower() if found else None


def parse(uri: str, options: StoreOptions) -> tuple[Bucket, str]:
    """The bucket, and the key as it was typed: a percent sign in it is a percent sign."""
    scheme = scheme_of(uri)
    if scheme == "adl":
        raise UsageError("adl:// is Azure Data Lake Gen1, which was retired; use abfss:// for Gen2")
    if scheme not in CLOUDS:
        raise UsageError(
            f"{scheme}:// is not supported; the object stores are s3://, oss://, gs://, azure://, "
            "abfss:// and wasbs://"
        )
    if re.search("[\ud800-\udfff]", uri):
        raise UsageError(f"A source in {scheme}:// must be written in UTF-8")
    cloud = CLOUDS[scheme]
    user_info, location, query = split_secrets(uri)
    identity, colon, credential = user_info.partition(":")
    keys = {"identity": unquote(identity), "credential": unquote(credential)} if colon else {}
    authority, _, key = location.partition("/")
    if not re.fullmatch(r"[\w$.-]+(@[\w.-]+)?" if cloud == "azure" else r"[\w.-]+", authority, re.ASCII):
        raise UsageError(
            f"{scheme}:// must be followed by the name of one bucket or container. "
            "A server's address goes in --object-store-endpoint"
        )
    name, from_host = _named_by_host(cloud, authority)
    given = {
        **_properties(options.object_store_provider_config),
        **from_host,
        **keys,
        **_parameters(query, cloud),
        **{name: value for name in _SETTINGS if (value := getattr(options, f"object_store_{name}", None))},
    }
    if cloud == "azure" and from_host and given["identity"] != from_host["identity"]:
        raise UsageError(f"{scheme}://{authority} is in another account than --object-store-identity names")
    # One form, so that a load's history knows the same object under either scheme.
    canonical = f"{scheme if cloud == 'azure' else cloud}://{authority}"
    return Bucket(cloud, name, canonical, **given), key


def _named_by_host(cloud: str, authority: str) -> tuple[str, dict[str, str]]:
    """Hadoop's URIs carry the server: `container@account.dfs.core.windows.net`, `bucket.oss-REGION...`."""
    if cloud == "oss" and "." in authority:
        name, _, host = authority.partition(".")
        return name, {"endpoint": host}
    name, _, host = authority.partition("@")
    account, dot, _ = host.partition(".")
    return name, {**({"identity": account} if host else {}), **({"endpoint": host} if dot else {})}


def _parameters(query: str, cloud: str) -> dict[str, str]:
    pairs = [pair.partition("=")[::2] for pair in query.split("&") if pair]
    if cloud == "azure" and "sig" in dict(pairs) and "credential" not in dict(pairs):
        return {"credential": query}
    return _settings(((name, unquote(value)) for name, value in pairs), "The URI's parameter")


def _properties(path: str | None) -> dict[str, str]:
    if path is None:
        return {}
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8 text")
        raise UsageError(f"Cannot read --object-store-provider-config {path}: {cause}") from None
    settings: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and line[0] not in "#!":
            name, value = (*re.split(r"\s*[=:]\s*", line, maxsplit=1), "")[:2]
            # Java writes a backslash before each : and = in a value.
            settings |= _settings([(name, re.sub(r"\\(.)", r"\1", value))], f"{path}, line {number}: setting")
    return settings


def _settings(pairs: Iterable[tuple[str, str]], where: str) -> dict[str, str]:
    settings = {}
    for name, value in pairs:
        known = _SETTINGS.get(name.lower().removeprefix("yb.file.").removeprefix("object-store-"))
        if known is None:
            # Whatever does not look like a name may be part of a secret.
            shown = f" {name}" if value.strip("=") and re.fullmatch(r"[A-Za-z._-]{1,40}", name) else ""
            raise UsageError(f"{where}{shown} is not one of endpoint, region, identity, credential and token")
        if value:
            settings[known] = value
    return settings
