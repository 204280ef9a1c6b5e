"""Defines the `[store]` table."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from planyard.config.section import Section, trimmed
from planyard.field_types import Duration

_KEYS = "give the keys as `access_key_id` and `secret_access_key`, or in the AWS_* variables"


def _blank_as_none(value: object) -> object:
    """Let an empty variable turn a setting off."""
    return trimmed(value) or None if isinstance(value, str) else value


def _url(url: str) -> str:
    """Check a store's URL, and return it without a slash at its end. No message repeats it, as it may hold a key."""
    if url.startswith("file://"):
        if not re.fullmatch(r"file://(localhost)?/+[^/\0][^\0]*", unquote(url)):
            raise ValueError("write a folder with its absolute path, as file:///shared/folder")
        return url.rstrip("/")
    if not url.startswith("s3://"):
        raise ValueError("write s3://BUCKET/PREFIX or file:///shared/folder; an S3 server's address goes in `endpoint`")
    bucket, *prefix = url.removeprefix("s3://").rstrip("/").split("/")
    if "@" in url or "?" in url:
        raise ValueError(f"it takes no credentials or options; {_KEYS}")
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", bucket, re.ASCII):
        raise ValueError("write a bucket's name after s3://; an S3 server's address goes in `endpoint`")
    if any(part in {"", ".", ".."} or not part.isprintable() for part in prefix):
        raise ValueError("no part of the prefix may be empty, `.` or `..`, or have a control character")
    return url.rstrip("/")


def _endpoint(url: str) -> str:
    if "@" in url:
        raise ValueError(f"it takes no credentials; {_KEYS}")
    try:
        parts = urlsplit(url)
        is_fit = parts.scheme in {"http", "https"} and parts.hostname and parts.port != 0
    except ValueError:
        is_fit = False
    if not (is_fit and re.fullmatch(r"[\w.:/\[\]-]+", url, re.ASCII)):
        raise ValueError("write https://HOST[:PORT], or http:// for a server without TLS")
    return url.rstrip("/")


def _key(key: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", key.get_secret_value()):
        raise ValueError("a key has only printable ASCII, and no space")
    return key


_Key = Annotated[Annotated[SecretStr, AfterValidator(_key)] | None, BeforeValidator(_blank_as_none)]


class StoreSettings(Section):
    """The `[store]` table, which says where hosts keep what lets another host carry a plan on."""

    url: Annotated[Annotated[str, AfterValidator(_url)] | None, BeforeValidator(_blank_as_none)] = None
    # These four are for S3, and take the place of the AWS_* variables.
    endpoint: Annotated[Annotated[str, AfterValidator(_endpoint)] | None, BeforeValidator(_blank_as_none)] = None
    region: Annotated[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None, BeforeValidator(_blank_as_none)] = None
    access_key_id: _Key = None
    secret_access_key: _Key = None
    # How long one object, of about a megabyte, may take.
    timeout: Duration = timedelta(seconds=20)

    @property
    def folder(self) -> Path | None:
        """The folder of a `file://` URL."""
        if not (self.url and self.url.startswith("file://")):
            return None
        return Path(unquote(self.url.removeprefix("file://").removeprefix("localhost")))

    @model_validator(mode="after")
    def _fit_together(self) -> "StoreSettings":
        if (self.access_key_id is None) != (self.secret_access_key is None):
            raise ValueError("give both `access_key_id` and `secret_access_key`, or neither")
        if not timedelta() < self.timeout <= timedelta(hours=1):
            raise ValueError("`timeout` must be more than 0s, and at most 1h")
        return self
