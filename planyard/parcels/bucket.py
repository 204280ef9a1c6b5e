"""Keeps objects in an S3 bucket, or in one of a server that speaks S3."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from planyard import durations, urls
from planyard.config.store import StoreSettings
from planyard.errors import StoreFailed
from planyard.parcels.objects import Objects

_RETRIES = 4
_BACK_OFF = {"init_backoff": timedelta(milliseconds=100), "max_backoff": timedelta(seconds=2), "base": 3}
_SECRET_VARIABLES = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
_ENDPOINT_VARIABLES = "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"
_CREDENTIALS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for the workers, or the keys in `[store]`"
_LONGEST_CAUSE = 300


class Bucket(Objects):
    """The bucket and prefix of an `s3://` URL. What the config does not say comes from the AWS_* variables."""

    def __init__(self, settings: StoreSettings) -> None:
        super().__init__(settings)
        given: dict[str, Any] = {}
        if endpoint := settings.endpoint or next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), None):
            given |= {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
        if settings.region:
            given["region"] = settings.region
        if settings.access_key_id and settings.secret_access_key:
            # Given as a whole, so that a session token in the environment is not mixed in.
            keys = {name: getattr(settings, name).get_secret_value() for name in ("access_key_id", "secret_access_key")}
            given["credential_provider"] = lambda: keys | {"token": None, "expires_at": None}
        # Only an endpoint that someone has written as http:// is spoken to without TLS.
        given["client_options"] = {"allow_http": True, "timeout": settings.timeout, "connect_timeout": settings.timeout}
        given["retry_config"] = {"max_retries": _RETRIES, "retry_timeout": settings.timeout / 2, "backoff": _BACK_OFF}
        bucket, _, prefix = str(settings.url).removeprefix("s3://").partition("/")
        with self._explained():
            self._store = S3Store(bucket, prefix=prefix or None, **given)

    def put(self, name: str, content: bytes) -> None:
        with self._explained():
            self._store.put(name, content, use_multipart=False)

    def get(self, name: str) -> bytes | None:
        with self._explained(), suppress(FileNotFoundError):
            return bytes(self._store.get(name).bytes())
        return None

    def has(self, name: str) -> bool:
        with self._explained(), suppress(FileNotFoundError):
            return bool(self._store.head(name))
        return False

    def below(self, prefix: str) -> Iterator[tuple[str, int]]:
        with self._explained():
            for page in self._store.list(prefix, chunk_size=1000):
                yield from ((each["path"], each["size"]) for each in page)

    def delete(self, names: Sequence[str]) -> None:
        with self._explained():
            self._store.delete(list(names))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            # The cause is dropped, as a server's refusal may repeat the key that it was sent.
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> StoreFailed:
        text = self._without_secrets(str(error))
        answer = re.search(r"<Code>(\w+)</Code>", text) or re.search(r"status code: (\d+[ \w]*)", text)
        said = answer[1] if answer else text.partition("\n")[0][:_LONGEST_CAUSE]
        if re.search(r"Quota|Storage ?Full|Insufficient ?Storage|OutOfSpace", said):
            return self.failure(f"is full ({said})", "free some space there, as with `planyard gc`")
        if isinstance(error, PermissionDeniedError | UnauthenticatedError):
            return self.failure(
                f"refuses this host ({said})", f"{_CREDENTIALS}; they must read, write, list and delete"
            )
        if isinstance(error, FileNotFoundError) or said == "NoSuchBucket":
            return self.failure("has no such bucket", "make the bucket, or mend `store.url`")
        if answer:
            return self.failure(f"refuses ({said})", "check `store.region`, the server's log and its free space")
        if "latest/api/token" in text:  # the machine's own role is the last place to look
            return self.failure("cannot be used, as this host has no credentials for it", _CREDENTIALS)
        if re.search(r"timed ?out", text, re.IGNORECASE):
            waited = durations.spell(self.settings.timeout)
            return self.failure(f"has not answered in {waited}", "try again once it is back")
        cause = re.search(r'message: "([^"]+)"', text) or re.search(r"(Invalid(?:Certificate|Message))\(", text)
        hint = "check `store.endpoint`, or try again once it is back"
        return self.failure(f"cannot be reached ({cause[1] if cause else said})", hint)

    def _without_secrets(self, text: str) -> str:
        keys = self.settings.access_key_id, self.settings.secret_access_key
        known = [*(key.get_secret_value() for key in keys if key), *map(os.environ.get, _SECRET_VARIABLES)]
        for secret in filter(None, known):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", urls.HIDDEN, text)
        return re.sub(r"(?<=://)[^/@\s]+@", f"{urls.HIDDEN}@", text)
