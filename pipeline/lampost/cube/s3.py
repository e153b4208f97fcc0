"""A cube under an S3 prefix. Each process finds its own credentials, which travel nowhere."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from lampost.cube.lease import Lease, Release, Tagged
from lampost.cube.writes import Writes, pieces_of
from lampost.errors import InputError, import_extra

_WRONG_REGION = ("PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
_CREDENTIALS = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE (for SSO, after `aws sso login`)"
)
_CONFLICTS = 5
_TO_READ = "s3:GetObject, and s3:ListBucket, without which S3 denies a key that does not exist yet"


class S3Storage:
    """A prefix in a bucket. Conditional PUTs do the work that renaming does in a folder."""

    def __init__(self, url: str) -> None:
        match = re.fullmatch(r"s3://([\w.-]+)/([^?#]*[^?#/])/*", url)
        if match is None:  # the URL is not echoed: it may hold a key
            raise InputError(
                "store must have the form s3://bucket/prefix. "
                "Credentials belong in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in the URL."
            )
        self._bucket, self._prefix = match.groups()
        self.location = f"s3://{self._bucket}/{self._prefix}"
        self._wants_bare_tags = False

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Storage, (self.location,)

    @cached_property
    def _store(self) -> Any:
        stores = import_extra("obstore.store", "s3", "An s3:// store")
        backoff = {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=5), "base": 2}
        retries = {"max_retries": 8, "retry_timeout": timedelta(seconds=60), "backoff": backoff}
        return stores.S3Store(self._bucket, prefix=self._prefix, retry_config=retries, **_access())

    @contextlib.contextmanager
    def _errors(self, permissions: str) -> Iterator[None]:
        """Reduce obstore's errors to one line. A server's answer can quote the key id, so it is left out."""
        exceptions = import_extra("obstore.exceptions", "s3", "An s3:// store")
        try:
            yield
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise FileExistsError(self.location) from None
        except (exceptions.BaseError, OSError) as error:
            code = match[1] if (match := re.search(r"<Code>(\w+)</Code>", str(error))) else ""
            if code == "NoSuchBucket":
                raise InputError(
                    f"store: the bucket {self._bucket!r} does not exist. Create it first."
                ) from None
            if isinstance(error, FileNotFoundError):
                raise FileNotFoundError(self.location) from None
            raise OSError(f"{self.location}: {_explain(str(error), code, permissions)}") from None

    def fetch(self, key: str) -> Tagged | None:
        try:
            with self._errors(_TO_READ):
                answer = self._store.get(key)
                tag = answer.meta["e_tag"]
                return bytes(answer.bytes()), tag
        except FileNotFoundError:
            return None

    def get(self, key: str) -> bytes | None:
        found = self.fetch(key)
        return found[0] if found else None

    def put(self, key: str, data: bytes) -> None:
        self._put(key, data, "overwrite")

    def put_all(self, writes: Writes, guard: Callable[[], None]) -> None:
        for key, data in writes:
            if data is None:
                guard()
                self.delete(key)
            else:
                self._put_guarded(key, b"".join(pieces_of(data)), guard)

    def _put_guarded(self, key: str, data: bytes, guard: Callable[[], None]) -> None:
        """Replaces only the version seen before the guard, so a writer frozen after it cannot undo a successor."""
        for _ in range(_CONFLICTS):
            tag = self._tag(key)
            guard()
            with contextlib.suppress(FileExistsError):
                self.swap(key, data, tag, is_renewal=False)
                return
        raise OSError(f"{self.location}: something else keeps changing {key}")

    def discard_staged(self, keys: Sequence[str]) -> None:
        """Nothing is staged. A late write fails once another has landed."""

    def _put(self, key: str, data: bytes, mode: Any) -> str:
        with self._errors("s3:PutObject"):
            return self._store.put(key, data, mode=mode, use_multipart=False)["e_tag"]

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._errors("s3:DeleteObject"):
            self._store.delete(key)

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        with self._errors("s3:ListBucket"):
            for page in self._store.list(folder or None, chunk_size=1000):
                yield from ((entry["path"], entry["size"]) for entry in page)

    def free_bytes(self) -> float:
        return math.inf

    def lock(self, key: str) -> Release:
        return Lease(self, key).release

    def swap(self, key: str, data: bytes, tag: str | None, is_renewal: bool) -> str:
        try:
            return self._put(key, data, "create") if tag is None else self._replace(key, data, tag)
        except FileNotFoundError:  # Amazon's answer if that version has been deleted
            raise FileExistsError(self.location) from None

    def _replace(self, key: str, data: bytes, tag: str) -> str:
        """Cloudflare R2 needs a tag's quotes. Ceph and Spaces refuse them, in the words of a real conflict."""
        if not self._wants_bare_tags:
            try:
                return self._put(key, data, {"e_tag": tag})
            except FileExistsError:
                if self._tag(key) != tag:
                    raise
        new = self._put(key, data, {"e_tag": tag.strip('"')})
        self._wants_bare_tags = True
        return new

    def _tag(self, key: str) -> str | None:
        with contextlib.suppress(FileNotFoundError), self._errors(_TO_READ):
            return self._store.head(key)["e_tag"]
        return None


def _access() -> dict[str, Any]:
    """The server, its certificates, the region and the credentials, all as boto3 resolves them."""
    boto3 = import_extra("boto3", "s3", "An s3:// store")
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import get_session
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        profile = get_session()
        session = boto3.Session(region_name=os.environ.get("AWS_REGION"), botocore_session=profile)
        endpoint = session.client("s3", config=Config(signature_version=UNSIGNED)).meta.endpoint_url
        if endpoint.startswith("http:") and not os.environ.get("AWS_ALLOW_HTTP"):
            raise InputError(
                "store: the S3 server's address is plain HTTP. Use https, or set AWS_ALLOW_HTTP=true."
            )
        # obstore reads the environment too, and would prefer what it finds there to a mere `endpoint`.
        access = {
            "endpoint": endpoint,
            "aws_endpoint_url_s3": endpoint,
            "region": session.region_name or "us-east-1",
        }
        if bundle := profile.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE"):
            access["client_options"] = {  # which replace all that obstore finds in the environment
                "root_certificate": Path(bundle).expanduser().read_bytes(),
                "allow_http": os.environ.get("AWS_ALLOW_HTTP", "false"),
            }
        if os.environ.get("AWS_ACCESS_KEY_ID") or os.environ.get("AWS_SKIP_SIGNATURE"):
            return access
        if session.get_credentials() is None:
            raise InputError(f"store: there are no AWS credentials on {os.uname().nodename}. {_CREDENTIALS}.")
        # boto3 hands out credentials that have as little as ten minutes left.
        provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
        provider()
    except (BotoCoreError, ClientError) as error:
        raise InputError(
            f"store: the AWS credentials cannot be had: {str(error).strip().rstrip('.')}. {_CREDENTIALS}."
        ) from None
    except InputError:
        raise
    except (ValueError, OSError) as error:
        raise InputError(
            f"store: {error}. Check AWS_ENDPOINT_URL, AWS_CA_BUNDLE and ~/.aws/config."
        ) from None
    return access | {"credential_provider": provider}


def _explain(text: str, code: str, permissions: str) -> str:
    if code in _WRONG_REGION or "incorrectly configured region" in text:
        region = re.search(r"<Region>([\w-]+)</Region>", text)
        return f"the bucket is in another region. Set AWS_REGION to {region[1] if region else 'its own'}"
    if "certificate" in text.lower():
        return "the server's certificate is not trusted. Set AWS_CA_BUNDLE to the file of its authority"
    if code in _BAD_KEYS:
        return f"the credentials are wrong or have expired ({code}). {_CREDENTIALS}"
    if code == "AccessDenied":
        return f"access is denied. The credentials need {permissions}"
    cause = code or "no usable answer from the server"
    return f"{cause}. Check AWS_ENDPOINT_URL and AWS_REGION, and that the credentials have not expired"
