"""Signatures for imagery, which are held in memory only."""

import threading
from collections.abc import Iterable
from urllib.parse import urlparse

import requests
from planetary_computer import sas
from planetary_computer.settings import Settings
from planetary_computer.utils import parse_blob_url
from pydantic import ValidationError

from canopy_bench.io.catalogues.stac import Catalogue, Item
from canopy_bench.io.catalogues.web import BadReplyError, Web, as_json

_LEAST_LIFE_S = 60


class Signer:
    """`planetary_computer.sign` has no timeout, and keeps a token that the store has refused until its stated end."""

    remedy = "If you have a key of the Planetary Computer, check PC_SDK_SUBSCRIPTION_KEY. Else try again later."

    def __init__(self, web: Web, catalogue: Catalogue, items: Iterable[Item]) -> None:
        self._web, self._catalogue = web, catalogue
        self._signed_items = {address: item for item in items if item.comes_signed for address in item.assets.values()}
        self._from_catalogue: dict[str, str] = {}
        self._tokens: dict[str, sas.SASToken] = {}
        self._lock = threading.Lock()

    def signed(self, address: str, expired: str | None) -> str:
        with self._lock:
            if address in self._signed_items:
                if self._from_catalogue.get(address) in (None, expired):
                    self._from_catalogue |= self._catalogue.signed_addresses(self._signed_items[address])
                return self._from_catalogue.get(address, address)
            if not urlparse(address).netloc.endswith(sas.BLOB_STORAGE_DOMAIN):
                return address
            container = "/".join(parse_blob_url(urlparse(address)))
            token = self._tokens.get(container)
            if token is None or token.ttl() < _LEAST_LIFE_S or token.sign(address).href == expired:
                token = self._tokens[container] = self._new_token(container)
            return str(token.sign(address).href)

    def authorisation(self, signed: str) -> None:
        return None

    def _new_token(self, container: str) -> sas.SASToken:
        settings = Settings()
        key = (settings.subscription_key or "").strip()
        headers = {"Ocp-Apim-Subscription-Key": key} if key else {}
        return self._web.ask(f"{settings.sas_url}/{container}", _token, self.remedy, headers=headers)


def _token(response: requests.Response) -> sas.SASToken:
    try:
        return sas.SASToken(**as_json(response))
    except ValidationError:
        raise BadReplyError("its reply holds no token") from None
