"""The load's endpoint and keys, as options of the Rust object_store client that table libraries bring."""

from ybload.storage import clouds
from ybload.storage.uris import Bucket


def object_store_options(bucket: Bucket, key: str) -> tuple[str, dict[str, str]]:
    """Return the URI of a key, with the key as it is, and the options that reach it as the load does."""
    known = clouds.with_environment(bucket)
    if known.cloud == "azure":
        scheme, options = "az", _azure(known)
    elif known.cloud == "gs":
        scheme, options = "gs", _google(known)
    else:
        # Left to itself, the client asks a metadata address for the region.
        region = clouds.filesystem(bucket).region or "us-east-1"
        scheme, options = "s3", _s3(known) | {"aws_region": region}
    if (known.endpoint or "").lower().startswith("http://"):
        options["allow_http"] = "true"
    return f"{scheme}://{bucket.name}/{key}", {name: value for name, value in options.items() if value}


def _is_anonymous(bucket: Bucket) -> bool:
    return bucket.identity == clouds.ANONYMOUS and not bucket.credential


def _s3(bucket: Bucket) -> dict[str, str | None]:
    is_alibaba = bucket.cloud == "oss"
    scheme, host, _ = clouds.address((clouds.alibaba(bucket) if is_alibaba else bucket).endpoint)
    # Alibaba takes the bucket only in the host's name, and the client expects to find it there.
    endpoint = host and f"{scheme}://{f'{bucket.name}.' * is_alibaba}{host}"
    options = {"aws_endpoint_url": endpoint, "aws_virtual_hosted_style_request": "true" * is_alibaba}
    if _is_anonymous(bucket):
        return options | {"aws_skip_signature": "true"}
    return options | {
        "aws_access_key_id": bucket.identity,
        "aws_secret_access_key": bucket.credential,
        "aws_session_token": bucket.token,
        # Given an endpoint, delta-rs would skip AWS's profiles and go straight to a metadata address.
        "AWS_FORCE_CREDENTIAL_LOAD": None if bucket.credential else "true",
    }


def _google(bucket: Bucket) -> dict[str, str | None]:
    scheme, host, _ = clouds.address(bucket.endpoint)
    return {
        "google_base_url": host and f"{scheme}://{host}",
        "google_skip_signature": "true" * _is_anonymous(bucket),
        "google_bearer_token": bucket.credential,
    }


def _azure(bucket: Bucket) -> dict[str, str | None]:
    scheme, account, blob, _ = clouds.azure_address(bucket)
    # A server that starts with a dot is a cloud's domain. Any other has the account in its path.
    server = blob and (f"{account}{blob}" if blob.startswith(".") else f"{blob}/{account}")
    is_token = "sig=" in (bucket.credential or "")
    return {
        "azure_storage_account_name": account,
        "azure_storage_endpoint": server and f"{scheme}://{server}",
        "azure_storage_sas_key" if is_token else "azure_storage_account_key": bucket.credential,
    }
