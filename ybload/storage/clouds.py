"""A pyarrow filesystem for each cloud, from the options and else the cloud's standard variables."""

import os
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from urllib.parse import urlsplit

from pyarrow import fs

from ybload.errors import UsageError
from ybload.storage.uris import Bucket

ANONYMOUS = "anonymous"

# The AWS and Google libraries read their own keys and files. These are the variables that they leave to us.
_VARIABLES = {
    "s3": {"endpoint": "AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL"},
    "oss": {
        "endpoint": "OSS_ENDPOINT",
        "region": "OSS_REGION",
        "identity": "OSS_ACCESS_KEY_ID ALIBABA_CLOUD_ACCESS_KEY_ID",
        "credential": "OSS_ACCESS_KEY_SECRET ALIBABA_CLOUD_ACCESS_KEY_SECRET",
        "token": "OSS_SESSION_TOKEN ALIBABA_CLOUD_SECURITY_TOKEN",
    },
    "gs": {"endpoint": "STORAGE_EMULATOR_HOST"},
    "azure": {
        "identity": "AZURE_STORAGE_ACCOUNT AZURE_STORAGE_ACCOUNT_NAME",
        "credential": "AZURE_STORAGE_KEY AZURE_STORAGE_ACCOUNT_KEY AZURE_STORAGE_SAS_TOKEN",
    },
}


def filesystem(bucket: Bucket, *, retries: bool = False) -> fs.FileSystem:
    """A filesystem that gives up on a silent server within 25 s, unless it must do its own `retries`."""
    return _cached_filesystem(replace(with_environment(bucket), name="", uri=""), retries)


def with_environment(bucket: Bucket) -> Bucket:
    """Return the bucket with the settings that the environment adds, secrets included."""
    found = {
        setting: next(filter(None, map(os.environ.get, names.split())), None)
        for setting, names in _VARIABLES[bucket.cloud].items()
    }
    if bucket.cloud == "azure":
        found |= _connection_string(bucket)
    elif bucket.cloud == "gs" and found["endpoint"] and not bucket.endpoint:
        # As in Google's libraries, an emulator is plain HTTP and gets no credentials.
        found["endpoint"] = re.sub(r"^(?!\w+://)", "http://", found["endpoint"])
        found["identity"] = ANONYMOUS
    if bucket.credential:
        found.pop("token", None)
    added = {setting: value for setting, value in found.items() if value and not getattr(bucket, setting)}
    return replace(bucket, **added)


def _connection_string(bucket: Bucket) -> dict[str, str]:
    text = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
    parts = dict(part.strip().partition("=")[::2] for part in text.split(";"))
    account = parts.get("AccountName")
    if account and bucket.identity not in (None, account):
        return {}
    suffix = parts.get("EndpointSuffix")
    found = {
        "identity": account,
        "credential": parts.get("AccountKey") or parts.get("SharedAccessSignature"),
        "endpoint": parts.get("BlobEndpoint") or (suffix and f"{account}.blob.{suffix}"),
    }
    return {setting: value for setting, value in found.items() if value}


@lru_cache(maxsize=32)
def _cached_filesystem(bucket: Bucket, retries: bool) -> fs.FileSystem:
    if bucket.cloud == "azure":
        return _azure(bucket)
    if bucket.cloud == "gs":
        return _google(bucket, retries)
    return _s3(alibaba(bucket) if bucket.cloud == "oss" else bucket, retries)


def _s3(bucket: Bucket, retries: bool) -> fs.FileSystem:
    anonymous = bucket.identity == ANONYMOUS and not bucket.credential
    if not anonymous and bool(bucket.identity) != bool(bucket.credential):
        raise UsageError("Give both --object-store-identity and --object-store-credential, or neither")
    scheme, host, _ = address(bucket.endpoint)
    return fs.S3FileSystem(
        anonymous=anonymous,
        access_key=None if anonymous else bucket.identity,
        secret_key=bucket.credential,
        session_token=bucket.token,
        region=bucket.region,
        scheme=scheme,
        endpoint_override=host,
        force_virtual_addressing=bucket.cloud == "oss",
        tls_ca_file_path=os.environ.get("AWS_CA_BUNDLE"),
        connect_timeout=10 if retries else 5,
        # The time without a byte, not the time for a whole request.
        request_timeout=60 if retries else 10,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=8 if retries else 1),
    )


def alibaba(bucket: Bucket) -> Bucket:
    """Return the bucket with the endpoint of its region, unless it has one."""
    if not bucket.identity:
        raise UsageError(
            "oss:// needs a key: give --object-store-identity and --object-store-credential, "
            "or set OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET"
        )
    if bucket.endpoint:
        return bucket
    if not bucket.region:
        raise UsageError(
            "oss:// needs --object-store-region, such as cn-hangzhou, or --object-store-endpoint"
        )
    return replace(bucket, endpoint=f"oss-{bucket.region.removeprefix('oss-')}.aliyuncs.com")


def _google(bucket: Bucket, retries: bool) -> fs.FileSystem:
    if bucket.identity not in (None, ANONYMOUS):
        raise UsageError(
            "gs:// takes an access token as --object-store-credential, and no --object-store-identity. "
            "For a service account set GOOGLE_APPLICATION_CREDENTIALS; for HMAC keys use s3://"
        )
    scheme, host, _ = address(bucket.endpoint)
    return fs.GcsFileSystem(
        anonymous=bucket.identity == ANONYMOUS and not bucket.credential,
        access_token=bucket.credential,
        # pyarrow insists on a date, but only the server knows it.
        credential_token_expiration=datetime.now(UTC) + timedelta(days=365) if bucket.credential else None,
        scheme=scheme,
        endpoint_override=host,
        retry_time_limit=timedelta(seconds=120 if retries else 1),
    )


def azure_address(bucket: Bucket) -> tuple[str, str, str | None, str | None]:
    """Return the scheme, the account, and the servers of the blob and the Data Lake service."""
    scheme, host, path = address(bucket.endpoint, path_allowed=True)
    account = path or bucket.identity
    blob = dfs = host
    # The account is the first label of a cloud's host name, and the path of any other server.
    if host and not path and (found := re.fullmatch(r"([^.]+)((?:\.[^.]+)*?)\.(?:blob|dfs)(\..+)", host)):
        account, blob, dfs = found[1], f"{found[2]}.blob{found[3]}", f"{found[2]}.dfs{found[3]}"
    if not account:
        raise UsageError(
            "azure:// needs an account: give --object-store-identity or set AZURE_STORAGE_ACCOUNT"
        )
    return scheme, account, blob, dfs


def _azure(bucket: Bucket) -> fs.FileSystem:
    scheme, account, blob, dfs = azure_address(bucket)
    is_token = "sig=" in (bucket.credential or "")
    return fs.AzureFileSystem(
        account,
        account_key=None if is_token else bucket.credential,
        sas_token="?" + bucket.credential.lstrip("?") if bucket.credential and is_token else None,
        blob_storage_authority=blob,
        dfs_storage_authority=dfs,
        blob_storage_scheme=scheme,
        dfs_storage_scheme=scheme,
    )


def address(endpoint: str | None, *, path_allowed: bool = False) -> tuple[str, str | None, str]:
    """An endpoint's scheme, host with port, and path."""
    if endpoint is None:
        return "https", None, ""
    if re.fullmatch(r"(?i)(https?://)?([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[\w.-]*)?/?", endpoint):
        parts = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
        if path_allowed or not parts.path.strip("/"):
            return parts.scheme, parts.netloc, parts.path.strip("/")
    # It is not shown, as what is wrong with it may be a password or a token.
    raise UsageError("--object-store-endpoint takes an address such as https://host or http://host:9000")
