"""Searching a STAC API that names its collections and assets as the Planetary Computer does."""

import json
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import shapely
from pydantic import BaseModel, Field, model_validator
from pystac import Link, STACError
from pystac_client import Client
from pystac_client.errors import ClientTypeError
from pystac_client.stac_api_io import StacApiIO
from pystac_client.warnings import DoesNotConformTo

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.catalogues.web import Web, as_json, unsigned

PLANETARY_COMPUTER = "https://planetarycomputer.microsoft.com/api/stac/v1"
SENTINEL_2, SENTINEL_1, DEM = "sentinel-2-l2a", "sentinel-1-rtc", "cop-dem-glo-30"
OPTICAL_BANDS = ("B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B11", "B12")
SCENE_CLASSES, ELEVATION, POLARISATIONS = "SCL", "data", ("vv", "vh")
PAGE_SIZE = 100
_ASSETS = {SENTINEL_2: (*OPTICAL_BANDS, SCENE_CLASSES), SENTINEL_1: POLARISATIONS, DEM: (ELEVATION,)}
_MOST_EMPTY_PAGES = 20
_REMEDY = "Give --catalog a STAC API that has the Planetary Computer's collections and names, or leave it out."

Bounds = tuple[float, float, float, float]


class Item(BaseModel, frozen=True, extra="forbid"):
    """What a manifest pins of a STAC item."""

    id: str
    collection: str
    time: datetime
    assets: dict[str, str]
    """Addresses, without any signature."""
    covers: float = Field(ge=0, le=1)
    """The share of the place that lies in its footprint."""
    crs: str | None = None
    baseline: float | None = Field(default=None, ge=0, lt=100)
    processed: str | None = None
    orbit: str | None = None
    comes_signed: bool = False
    """Whether the catalogue itself signs the addresses."""

    @property
    def addresses(self) -> set[str]:
        return set(self.assets.values())

    @model_validator(mode="after")
    def _is_whole(self) -> "Item":
        if set(self.assets) != set(_ASSETS.get(self.collection, ())):
            raise ValueError("its assets are not those of its collection")
        if self.collection == SENTINEL_2 and self.baseline is None:
            raise ValueError("it has no baseline")
        return self


class Catalogue:
    def __init__(self, web: Web, address: str) -> None:
        self._web, self._address = web, address
        self.name = unsigned(address)

    def search(self, collection: str, bounds: Bounds, year: int | None) -> list[Item]:
        period = f"{year}-01-01T00:00:00Z/{year}-12-31T23:59:59.999Z" if year else None
        features = self._features(collections=[collection], bbox=bounds, datetime=period)
        items = [self._item(feature, collection, bounds) for feature in features if _is_wanted(feature, collection)]
        kept = [item for item in items if item.covers and year in (None, item.time.year)]
        return sorted(kept, key=lambda item: (item.time, item.id))

    def signed_addresses(self, item: Item) -> dict[str, str]:
        """Returns the item's addresses as the catalogue signs them now, keyed by their unsigned form."""
        features = self._features(collections=[item.collection], ids=[item.id])
        addresses = [asset["href"] for feature in features for asset in feature["assets"].values()]
        return {unsigned(address): address for address in addresses}

    @cached_property
    def _client(self) -> Client:
        if not self._address.lower().startswith(("http://", "https://")):
            raise InputError(f"'{self.name}' is not an http or https address. {_REMEDY}")
        with warnings.catch_warnings(action="ignore"):
            return Client.from_file(self._address, _Requests(self._web))

    def _features(self, **query: Any) -> list[dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        matched = None
        try:
            for page in self._client.search(limit=PAGE_SIZE, **query).pages_as_dicts():
                new = {feature["id"]: feature for feature in page["features"] if feature["id"] not in found}
                if not new:
                    raise InputError(f"{self.name} sends the same page again and again. Try later, or another one.")
                found |= new
                matched = matched or page.get("numberMatched")
        except (STACError, ClientTypeError, DoesNotConformTo, KeyError, TypeError):
            raise InputError(f"{self.name} is not a STAC API that can be searched. {_REMEDY}") from None
        if matched and len(found) < matched:
            raise InputError(f"{self.name} sent {len(found)} of the {matched} items that it found. Try again later.")
        return list(found.values())

    def _item(self, feature: dict[str, Any], collection: str, bounds: Bounds) -> Item:
        try:
            properties = feature["properties"]
            addresses = {name: feature["assets"][name]["href"] for name in _ASSETS[collection]}
            footprint, place = shapely.make_valid(shapely.geometry.shape(feature["geometry"])), shapely.box(*bounds)
            epsg = properties.get("proj:epsg")
            return Item(
                id=feature["id"],
                collection=collection,
                time=_utc(properties.get("datetime") or properties["start_datetime"]),
                assets={name: unsigned(address) for name, address in addresses.items()},
                covers=float(f"{footprint.intersection(place).area / place.area:.3g}"),
                crs=f"EPSG:{epsg}" if epsg else properties.get("proj:code"),
                baseline=float(properties["s2:processing_baseline"]) if collection == SENTINEL_2 else None,
                processed=properties.get("s2:generation_time"),
                orbit=properties["sat:orbit_state"].lower() if collection == SENTINEL_1 else None,
                comes_signed=any(unsigned(address) != address for address in addresses.values()),
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            problem = f"has no {error}" if isinstance(error, KeyError) else "has a damaged footprint or property"
            raise InputError(f"The item {printable(feature['id'])} of {self.name} {problem}. {_REMEDY}") from None


def _is_wanted(feature: dict[str, Any], collection: str) -> bool:
    """Over ice, and in its first years, Sentinel-1 has other polarisations."""
    return collection != SENTINEL_1 or set(POLARISATIONS) <= set(feature.get("assets", ()))


def _utc(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


class _Requests(StacApiIO):
    """pystac-client alone would not try a search again, and would take an empty page for the last."""

    def __init__(self, web: Web) -> None:
        super().__init__()
        self._web = web

    def request(
        self,
        href: str,
        method: str | None = None,
        headers: dict[str, str] | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> str:
        sent: dict[str, Any] = {"json" if method == "POST" else "params": parameters}
        return json.dumps(self._web.ask(href, as_json, _REMEDY, method or "GET", headers=headers, **sent))

    def get_pages(
        self, url: str, method: str | None = None, parameters: dict[str, Any] | None = None
    ) -> Iterator[dict[str, Any]]:
        page = self.read_json(url, method=method, parameters=parameters)
        empty_pages = 0
        while empty_pages < _MOST_EMPTY_PAGES:
            if page["features"]:
                yield page
            else:
                empty_pages += 1
            following = [link for link in page.get("links", []) if link["rel"] == "next"]
            if not following:
                return
            page = self.read_json(Link.from_dict(following[0]), parameters=parameters)
        raise InputError(f"{unsigned(url)} sends one empty page after another. Try again later.")
