"""A cube under an S3 prefix. Credentials come from the environment of each process, and travel nowhere."""

import contextlib
import math
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

from lampost.cube.storage import Release, Writes, busy, holder_name
from lampost.errors import InputError, import_extra

RENEWAL_SECONDS = 1.5
LEASE_SECONDS = 10.0


class S3Storage:
    def __init__(self, url: str) -> None:
        match = re.fullmatch(r"s3://([\w.-]+)/([^?#]*[^?#/])/*", url)
        if match is None:  # the URL is not echoed: it may hold a key
            raise InputError(
                "store must have the form s3://bucket/prefix. "
                "Credentials belong in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in the URL."
            )
        self._bucket, self._prefix = match.groups()
        self.location = f"s3://{self._bucket}/{self._prefix}"

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Storage, (self.location,)

    @cached_property
    def _store(self) -> Any:
        stores = import_extra("obstore.store", "s3", "An s3:// store")
        backoff = {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=5), "base": 2}
        retries = {"max_retries": 8, "retry_timeout": timedelta(seconds=60), "backoff": backoff}
        return stores.S3Store(self._bucket, prefix=self._prefix, retry_config=retries)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        """Reduce obstore's errors to one line. A server's answer can quote the key id, so it is left out."""
        exceptions = import_extra("obstore.exceptions", "s3", "An s3:// store")
        try:
            yield
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise FileExistsError(self.location) from None
        except (exceptions.BaseError, OSError) as error:
            code = re.search(r"<Code>(\w+)</Code>", str(error))
            if code and code[1] == "NoSuchBucket":
                raise InputError(
                    f"store: the bucket {self._bucket!r} does not exist. Create it first."
                ) from None
            if isinstance(error, FileNotFoundError):
                raise FileNotFoundError(self.location) from None
            cause = code[1] if code else "no usable answer from the server"
            raise OSError(
                f"{self.location}: {cause}. Check AWS_ENDPOINT_URL, AWS_REGION and the credentials in the environment"
            ) from None

    def _fetch(self, key: str) -> tuple[bytes, str] | None:
        try:
            with self._errors():
                answer = self._store.get(key)
                tag = answer.meta["e_tag"]
                return bytes(answer.bytes()), tag
        except FileNotFoundError:
            return None

    def get(self, key: str) -> bytes | None:
        found = self._fetch(key)
        return found[0] if found else None

    def put(self, key: str, data: bytes) -> None:
        self._put(key, data, "overwrite")

    def put_all(self, writes: Writes, guard: Callable[[], None]) -> None:
        for key, data in writes:
            guard()
            if data is None:
                self.delete(key)
            else:
                self.put(key, data)

    def discard_staged(self, keys: Sequence[str]) -> None:
        """Nothing is staged: a request that is under way cannot be called back."""

    def _put(self, key: str, data: bytes, mode: Any) -> str:
        with self._errors():
            return self._store.put(key, data, mode=mode, use_multipart=False)["e_tag"]

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._errors():
            self._store.delete(key)

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        with self._errors():
            for page in self._store.list(folder or None, chunk_size=1000):
                yield from ((entry["path"], entry["size"]) for entry in page)

    def free_bytes(self) -> float:
        return math.inf

    def lock(self, key: str) -> Release:
        """An object outlives its writer, so the lock is a lease: live while its holder keeps rewriting it."""
        stop = threading.Event()
        tag = self._acquire(key)

        def renew(tag: str) -> None:
            while not stop.wait(RENEWAL_SECONDS):
                try:
                    tag = self._put(key, _lease(), {"e_tag": tag})
                except (FileExistsError, FileNotFoundError):
                    return  # taken over: the writer token now stops this run
                except OSError:
                    continue
            with contextlib.suppress(OSError):
                self.delete(key)

        thread = threading.Thread(target=renew, args=(tag,), daemon=True)
        thread.start()

        def release() -> None:
            stop.set()
            thread.join(timeout=5)

        return release

    def _acquire(self, key: str) -> str:
        first = current = self._fetch(key)
        # Watching for a renewal needs no agreement between clocks.
        deadline = time.monotonic() + LEASE_SECONDS
        while current is not None and not _is_dead_here(current[0]) and time.monotonic() < deadline:
            time.sleep(0.25)
            current = self._fetch(key)
            if current is not None and current != first:
                raise busy(self.location, current[0])
        try:
            return self._put(key, _lease(), {"e_tag": current[1]} if current else "create")
        except FileExistsError:
            raise busy(self.location, self.get(key)) from None


def _lease() -> bytes:
    return f"{holder_name()}\n{_process_space()}\n{uuid.uuid4().hex}".encode()


def _process_space() -> str:
    """Names the set of processes that this one can see, where Linux tells."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as stream:
            return stream.read().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return uuid.uuid4().hex


def _is_dead_here(lease: bytes) -> bool:
    match = re.match(r"process (\d+) .*\n(.*)\n", lease.decode(errors="replace"))
    return match is not None and match[2] == _process_space() and not os.path.exists(f"/proc/{match[1]}")
