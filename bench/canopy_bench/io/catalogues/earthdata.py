"""NASA's Earthdata: finding granules in CMR, and the login that reading them needs."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import requests
from pydantic import BaseModel
from requests.utils import get_netrc_auth

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.catalogues.web import BadReplyError, Web, as_json, host, unsigned

CMR_VARIABLE, LOGIN_VARIABLE = "CANOPY_BENCH_CMR", "CANOPY_BENCH_EARTHDATA_LOGIN"
PAGE_SIZE = 500
_CMR, _LOGIN = "https://cmr.earthdata.nasa.gov/search", "https://urs.earthdata.nasa.gov"
_SEARCH_REMEDY = "Try again later, or give --labels."


class Granule(BaseModel, frozen=True, extra="forbid"):
    id: str
    address: str

    @property
    def addresses(self) -> set[str]:
        return {self.address}


def search_granules(web: Web, collection: str, bounds: tuple[float, ...], year: int) -> list[Granule]:
    address = f"{_cmr()}/granules.umm_json"
    query = {
        "collection_concept_id": collection,
        "bounding_box": ",".join(f"{degrees:.6f}" for degrees in bounds),
        "temporal": f"{year}-01-01T00:00:00Z,{year}-12-31T23:59:59Z",
        "page_size": PAGE_SIZE,
    }
    headers = {"Client-Id": "canopy-bench"}
    found: dict[str, Granule] = {}
    while True:
        granules, hits, following = web.ask(address, _page, _SEARCH_REMEDY, params=query, headers=headers)
        new = {granule.id: granule for granule in granules if granule.id not in found}
        found |= new
        if len(found) >= hits:
            return [found[name] for name in sorted(found)]
        if not new or not following:
            raise InputError(f"{host(address)} sent {len(found)} of the {hits} granules that it found. Try later.")
        headers["CMR-Search-After"] = following


def _cmr() -> str:
    return (os.environ.get(CMR_VARIABLE) or _CMR).rstrip("/")


def _page(response: requests.Response) -> tuple[list[Granule], int, str | None]:
    """Returns the page's granules, the count of all that were found, and what names the next page."""
    # CMR's documentation spells it both ways.
    if "true" in (response.headers.get("CMR-Time-Out"), response.headers.get("CMR-Timed-Out")):
        raise BadReplyError("its search ran out of time")
    content = as_json(response)
    try:
        granules = [_granule(item["umm"]) for item in content["items"]]
        return granules, int(content["hits"]), response.headers.get("CMR-Search-After")
    except (KeyError, TypeError):
        raise BadReplyError("its reply is not a list of granules") from None


def _granule(record: dict[str, Any]) -> Granule:
    addresses = [unsigned(link["URL"]) for link in record.get("RelatedUrls", []) if link["Type"] == "GET DATA"]
    files = [address for address in addresses if address.startswith("http") and address.endswith(".h5")]
    if not files:
        raise InputError(f"CMR names no file for {printable(record['GranuleUR'])}. {_SEARCH_REMEDY}")
    return Granule(id=record["GranuleUR"], address=files[0])


class Login:
    """The login comes from where earthaccess takes it: the environment, or else ~/.netrc."""

    def __init__(self, web: Web) -> None:
        self._web = web
        self._server = (os.environ.get(LOGIN_VARIABLE) or _LOGIN).rstrip("/")
        self._given_token = os.environ.get("EARTHDATA_TOKEN", "").strip()
        name, password = os.environ.get("EARTHDATA_USERNAME"), os.environ.get("EARTHDATA_PASSWORD")
        self._account = (name, password) if name and password else get_netrc_auth(self._server)
        self._token = ""
        self._signed: dict[str, str] = {}
        if not self._given_token and not self._account:
            raise InputError(
                f"GEDI needs an Earthdata login, which is free at {unsigned(self._server)}. Set EARTHDATA_TOKEN, or "
                "EARTHDATA_USERNAME and EARTHDATA_PASSWORD, or put the login in ~/.netrc. Or give your own --labels."
            )
        source = "EARTHDATA_TOKEN, which expires" if self._given_token else "your Earthdata name and password"
        self.remedy = f"Check {source}, and that you have accepted the archive's terms at {unsigned(self._server)}."

    def log_in(self, addresses: Iterable[str]) -> None:
        """Gets the token before granules are read side by side, so that a wrong password is tried only once."""
        for address in addresses:
            if not _may_see_login(address):
                raise InputError(f"{address} is not NASA's, so your login is not sent there. Check the manifest.")
        self._token = self._token or self._new_token()

    def signed(self, address: str, expired: str | None) -> str:
        """The archive sends a logged-in reader on to a signed address, which serves many ranges."""
        if self._signed.get(address) in (None, expired):
            options: dict[str, Any] = {"headers": {"Range": "bytes=0-0"}, "auth": self._bearer(address)}
            self._signed[address] = self._web.ask(address, self._reached, self.remedy, **options)
        return self._signed[address]

    def authorisation(self, signed: str) -> Any:
        """An archive may also serve a file itself, with no redirect."""
        return self._bearer(signed) if signed in self._signed else None

    def _bearer(self, address: str) -> Any:
        return partial(_bearing, self._token) if _may_see_login(address) else None

    def _reached(self, response: requests.Response) -> str:
        if "html" in response.headers.get("Content-Type", ""):
            raise InputError(f"{host(response.url)} answers with a login page, not the granule. {self.remedy}")
        return response.url

    def _new_token(self) -> str:
        token = self._given_token
        if not token and self._account:
            address = f"{self._server}/api/users/find_or_create_token"
            account = tuple(part.encode() for part in self._account)
            token = self._web.ask(address, as_json, self.remedy, "POST", auth=account).get("access_token", "")
        # Python's own refusal of such a header would quote it.
        if not (token and token.isascii() and token.isprintable()):
            raise InputError(f"The Earthdata token is empty, or has a line break or other stray sign. {self.remedy}")
        return token


def _bearing(token: str, request: requests.PreparedRequest) -> requests.PreparedRequest:
    """requests takes this header off again when it is sent on to another host."""
    request.headers["Authorization"] = f"Bearer {token}"
    return request


def _may_see_login(address: str) -> bool:
    """Returns whether the address is NASA's or the chosen CMR's, since a manifest may come from anybody."""
    parts, cmr = urlsplit(address), urlsplit(_cmr())
    is_nasa = parts.scheme == "https" and (parts.hostname or "").endswith(".nasa.gov") and "\\" not in parts.netloc
    return address == unsigned(address) and (is_nasa or (parts.scheme, parts.netloc) == (cmr.scheme, cmr.netloc))
