"""Every request to a service: tried again as the service asks, and never quoted, since its address may be signed."""

import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar, log
from canopy_bench.core.text import printable

PAUSES_S: tuple[float, ...] = (1, 2, 4, 8, 16, 32)
TIMEOUTS_S = (15, 190)  # To connect and to answer. CMR may take three minutes.
CONNECTIONS = 8
_LONGEST_PAUSE_S = 600
_BUSY = (408, 429, 500, 502, 503, 504)
_LOGGERS_OF_ADDRESSES = ("urllib3.connectionpool", "urllib3.connection", "urllib3.poolmanager")
_GO_ON = "Run the same command again later: it goes on from what is already here."

Reply = TypeVar("Reply")


class BadReplyError(Exception):
    """A reply that is not whole, and may be so the next time."""


class RefusedError(InputError):
    """A reply that asking again would not change."""

    def __init__(self, address: str, status: int, remedy: str, redirected: bool = False) -> None:
        super().__init__(f"{unsigned(address)} was refused with HTTP {status}. {remedy}")
        self.address, self.status, self.redirected = unsigned(address), status, redirected


class MissingFilesError(InputError):
    """Files that a catalogue lists, and that its archive does not have."""

    def __init__(self, addresses: set[str]) -> None:
        super().__init__(f"The archive does not have {unsigned(min(addresses))}. Try again later.")
        self.addresses = addresses


def unsigned(address: str) -> str:
    """Returns the address without the parts that can hold a secret: the query, and a user's name and password."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", printable(address))


def host(address: str) -> str:
    return urlsplit(unsigned(address)).netloc


def as_json(response: requests.Response) -> dict[str, Any]:
    with suppress(requests.JSONDecodeError):
        if isinstance(content := response.json(), dict):
            return content
    raise BadReplyError("its reply is not a JSON object")


class Web:
    def __init__(self, session: requests.Session, pool: ThreadPoolExecutor) -> None:
        self._session, self._pool = session, pool
        self.is_closing = threading.Event()

    def ask(
        self, address: str, read: Callable[[requests.Response], Reply], remedy: str, method: str = "GET", **options: Any
    ) -> Reply:
        """Returns what `read` makes of the reply. `remedy` is for a refusal."""
        for pause in (*PAUSES_S, None):
            asked = 0.0
            try:
                with self._session.request(method, address, timeout=TIMEOUTS_S, stream=True, **options) as response:
                    if response.ok:
                        return read(response)
                    problem, asked = f"it answers HTTP {response.status_code}", _asked_pause(response)
                    # GitHub may also answer 403 when it limits the rate, and then names a pause.
                    if response.status_code not in _BUSY and not asked:
                        remedy = _terms_to_accept(response) or remedy
                        raise RefusedError(address, response.status_code, remedy, bool(response.history))
            except BadReplyError as error:
                problem = str(error)
            except requests.RequestException as error:  # Its text holds the whole address.
                if isinstance(error, ValueError):
                    raise InputError(f"'{unsigned(address)}' is not an http or https address. {remedy}") from None
                problem = _described(error)
            if asked > _LONGEST_PAUSE_S:
                raise InputError(f"{host(address)} asks for a pause of {asked / 60:.0f} minutes. {_GO_ON}")
            if pause is None:
                break
            log.info(f"{host(address)}: {problem}. Trying again in {max(pause, asked):.0f} s.")
            if self.is_closing.wait(max(pause, asked)):
                break
        raise InputError(f"{host(address)} failed {len(PAUSES_S) + 1} times in a row: {problem}. {_GO_ON}")

    def together(self, calls: Iterable[Callable[[], Reply]], progress: str = "") -> list[Reply]:
        """Makes the calls on several connections, and returns their results in order.

        The first failure ends the wait. Missing files do not, so that one error names them all.
        """
        futures = [self._pool.submit(call) for call in calls]
        missing: set[str] = set()
        for finished in bar(progress, as_completed(futures), len(futures)):
            try:
                finished.result()
            except MissingFilesError as error:
                missing |= error.addresses
        if missing:
            raise MissingFilesError(missing)
        return [future.result() for future in futures]


@contextmanager
def open_web() -> Iterator[Web]:
    with requests.Session() as session, ThreadPoolExecutor(CONNECTIONS) as pool:
        session.headers["User-Agent"] = "canopy-bench"
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(pool_maxsize=CONNECTIONS))
        for name in _LOGGERS_OF_ADDRESSES:
            logging.getLogger(name).addFilter(_without_queries)
        web = Web(session, pool)
        try:
            yield web
        finally:
            web.is_closing.set()
            pool.shutdown(cancel_futures=True)
            for name in _LOGGERS_OF_ADDRESSES:
                logging.getLogger(name).removeFilter(_without_queries)


def _without_queries(record: logging.LogRecord) -> bool:
    """Takes the secrets out of urllib3's log of every request, in case a program has turned it on."""
    record.msg, record.args = re.sub(r"\?\S+|(?<=//)[^/\s]*@", "", record.getMessage()), ()
    return True


def _asked_pause(response: requests.Response) -> float:
    with suppress(KeyError, InvalidHeader):
        return Retry().parse_retry_after(response.headers["Retry-After"])
    return 0


def _terms_to_accept(response: requests.Response) -> str | None:
    """NASA's 403 names the page with the terms that the user has yet to accept. Its query is no secret."""
    if response.status_code == 403:
        with suppress(BadReplyError):
            page = str(as_json(response).get("resolution_url"))
            if re.fullmatch(r"https?://[!-~]{1,500}", page):
                return f"Accept the archive's terms at {page} and run the same command again."
    return None


def _described(error: requests.RequestException) -> str:
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer was cut off"
    if isinstance(error, requests.exceptions.SSLError):
        return "there is no secure connection to it (REQUESTS_CA_BUNDLE can name your network's certificates)"
    return f"there is no connection to it ({type(error).__name__})"
