"""A file on a server, read by range. What has arrived is kept on disk, so that no byte is fetched twice."""

import io
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import requests

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.storage import whole_file
from canopy_bench.io.catalogues.web import BadReplyError, MissingFilesError, RefusedError, Web, host

LEAST_BYTES = 16 * 2**10
"""So many are fetched for a smaller read, since headers are read a few bytes at a time."""
_LARGEST_REQUEST = 8 * 2**20
_RENEWALS = 3
_NOT_ALLOWED = (400, 401, 403)  # An expired signature is one of these, by the kind of store.
_MISSING = (404, 410)


class Access(Protocol):
    """How an archive lets its files be read."""

    remedy: str

    def signed(self, address: str, expired: str | None) -> str:
        """Returns an address to read from, other than the one that has `expired` if there can be another."""

    def authorisation(self, signed: str) -> Any:
        """Returns the `auth` of a request to that address."""


class Span(NamedTuple):
    start: int
    stop: int


HEADER = Span(0, LEAST_BYTES)


class _Piece(NamedTuple):
    content: bytes
    file_size: int
    version: str


class RemoteFile:
    def __init__(self, web: Web, access: Access, address: str, store: Path) -> None:
        self.address, self._web, self._access = address, web, access
        self._folder = store / digest(address)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._lock = threading.Lock()
        self._failure: BaseException | None = None
        self._held: dict[Span, Path] = {}
        self.size: int | None = None
        self._version: str | None = None
        for path in self._folder.glob("[0-9]*"):
            start, size, self._version = path.name.split("-")
            self.size = int(size)
            self._held[Span(int(start), int(start) + path.stat().st_size)] = path

    def downloads(self, spans: Iterable[Span]) -> list[Callable[[], None]]:
        """Returns the calls that fetch what is not here yet of these spans, with neighbours joined."""
        joined: list[Span] = []
        for span in sorted(spans):
            if joined and span.start <= joined[-1].stop:
                joined[-1] = Span(joined[-1].start, max(span.stop, joined[-1].stop))
            else:
                joined.append(span)
        return [
            partial(self._download, Span(start, min(start + _LARGEST_REQUEST, gap.stop)))
            for span in joined
            for gap in self.gaps(span)
            for start in range(gap.start, gap.stop, _LARGEST_REQUEST)
        ]

    def fetch(self, span: Span) -> None:
        for download in self.downloads([span]):
            download()

    def open(self) -> io.RawIOBase:
        """Returns a file that fetches what is read from it. Use it within `reading`."""
        self.fetch(HEADER)
        return Cursor(self._read, self.size or 0)

    @contextmanager
    def reading(self, kind: str, *damage: type[Exception]) -> Iterator[None]:
        """Wraps each use of a C library, which may pass over a failed read, or hide its cause."""
        try:
            yield
        except damage as error:
            with self._lock:
                self._discard(f"is damaged, or is not {kind} ({error}). Run the same command to fetch it again.")
        if self._failure is not None:
            raise self._failure from None

    def _discard(self, problem: str) -> None:
        """Only the first failure counts, since it may be the cause of the others."""
        if self._failure is None:
            self._failure = InputError(f"{self.address} {problem}")
            shutil.rmtree(self._folder, ignore_errors=True)

    def _read(self, span: Span) -> bytes:
        """Returns the bytes, or none once a read has failed. `reading` raises that failure."""
        if self._failure is not None:
            return b""
        try:
            if self.gaps(span):
                self.fetch(Span(span.start, max(span.stop, span.start + LEAST_BYTES)))
            return self.stored(span)
        except BaseException as error:
            self._failure = error
            return b""

    def stored(self, span: Span) -> bytes:
        parts, position = [], span.start
        for held in sorted(self._held):
            if held.start <= position < min(held.stop, span.stop):
                with self._held[held].open("rb") as file:
                    file.seek(position - held.start)
                    parts.append(file.read(span.stop - position))
                position += len(parts[-1])
        return b"".join(parts)

    def gaps(self, span: Span) -> list[Span]:
        gaps, position = [], span.start
        stop = span.stop if self.size is None else min(span.stop, self.size)
        for held in [*sorted(self._held), Span(stop, stop)]:
            if position < min(held.start, stop):
                gaps.append(Span(position, min(held.start, stop)))
            position = max(position, held.stop)
        return gaps

    def _download(self, span: Span) -> None:
        piece = self._requested(span)
        with self._lock:
            if self._version not in (None, piece.version):
                self._discard("changed on its server meanwhile. Run the same command again.")
            if self._failure is not None:
                raise self._failure
            self.size, self._version = piece.file_size, piece.version
            if not self.gaps(span):  # Another thread was first, and its piece may be longer.
                return
            path = self._folder / f"{span.start}-{piece.file_size}-{piece.version}"
            with whole_file(path, durable=False) as draft:
                draft.write_bytes(piece.content)
            self._held[Span(span.start, span.start + len(piece.content))] = path

    def _requested(self, span: Span) -> _Piece:
        headers = {"Range": f"bytes={span.start}-{span.stop - 1}", "Accept-Encoding": "identity"}
        expired = None
        for attempt in range(1, _RENEWALS + 1):
            signed = None
            try:
                signed = self._access.signed(self.address, expired)
                auth = self._access.authorisation(signed)
                return self._web.ask(signed, partial(_piece, span), self._access.remedy, headers=headers, auth=auth)
            except RefusedError as refusal:
                # A 404 from the service that signs addresses says nothing about the file.
                if refusal.status in _MISSING and (signed or refusal.address == self.address):
                    raise MissingFilesError({self.address}) from None
                # A new signature may be revoked between the redirect that gives it and its first use.
                if not signed and not (refusal.redirected and refusal.status == 403 and attempt < _RENEWALS):
                    raise
                status, expired = refusal.status, signed or expired
            if status not in _NOT_ALLOWED:
                break
        raise RefusedError(self.address, status, self._access.remedy)


def _piece(span: Span, response: requests.Response) -> _Piece:
    sent = re.fullmatch(r"bytes (?P<start>\d+)-\d+/(?P<size>\d+)", response.headers.get("Content-Range", ""))
    if not sent:
        raise InputError(
            f"{host(response.url)} does not answer range requests, so whole files would be downloaded. "
            "Use a catalogue whose files are served by range, or leave out the proxy that drops the Range header."
        )
    size = int(sent["size"])
    if int(sent["start"]) != span.start or len(response.content) != min(span.stop, size) - span.start:
        raise BadReplyError("it sent other bytes than were asked for")
    return _Piece(response.content, size, digest(size, response.headers.get("ETag"))[:8])


class Cursor(io.RawIOBase):
    """A file object whose bytes come from `read`."""

    def __init__(self, read: Callable[[Span], bytes], size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self._read(Span(self._position, self._position + len(view)))
        view[: len(content)] = content
        self._position += len(content)
        return len(content)
