"""`bench fetch` checks, searches and says the size, then fetches labels before imagery. It writes task.toml last."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from rasterio.windows import Window

from canopy_bench.core.digests import file_digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar, log
from canopy_bench.core.storage import locked
from canopy_bench.core.text import first_few, printable
from canopy_bench.io.catalogues.earthdata import Granule, Login
from canopy_bench.io.catalogues.remote_rasters import Centres, remote_rasters
from canopy_bench.io.catalogues.signing import Signer
from canopy_bench.io.catalogues.stac import Catalogue, Item
from canopy_bench.io.catalogues.web import MissingFilesError, Web, open_web
from canopy_bench.io.rasters.writing import Format, write_geotiff
from canopy_bench.workflows.fetching import labels, search
from canopy_bench.workflows.fetching.composites import OPTICAL, RADAR, Composite
from canopy_bench.workflows.fetching.manifest import (
    MASK_FILE,
    TASK_FILE,
    Manifest,
    continued,
    drafted,
    has_edited_task,
    month_files,
)
from canopy_bench.workflows.fetching.request import first_manifest, label_paths
from canopy_bench.workflows.fetching.task_file import task_text
from canopy_bench.workflows.requests.tasks import FetchRequest

Source = TypeVar("Source", Item, Granule)


def fetch(request: FetchRequest) -> Path | str:
    """Returns the task file or, with `dry_run`, what would be downloaded."""
    folder, asked = request.out, first_manifest(request)
    with open_web() as web:
        catalogue = Catalogue(web, request.catalog or asked.order.catalog)
        manifest = continued(asked, folder)
        needs_login = search.shots_to_make(asked.order, folder) and not request.dry_run
        login = Login(web) if needs_login else None
        search.pin_sources(manifest, web, catalogue)
        if request.dry_run:
            return search.describe_download(manifest, folder)
        log.info(search.describe_download(manifest, folder))
        with locked(folder) as work:
            manifest = continued(manifest, folder)  # Another fetch may have held the lock meanwhile.
            manifest.save(folder)
            fetching = _Fetching(manifest, folder, work, web, catalogue)
            fetching.sign_in()
            fetching.shots(login)
            fetching.imagery()
            fetching.task(label_paths(request))
            shutil.rmtree(work / "fetch", ignore_errors=True)
    return folder / TASK_FILE


class _Fetching:
    def __init__(self, manifest: Manifest, folder: Path, work: Path, web: Web, catalogue: Catalogue) -> None:
        self._manifest, self._folder, self._work, self._web = manifest, folder, work, web
        self._order, self._place = manifest.order, manifest.order.place
        self._signer = Signer(web, catalogue, (item for items in manifest.items.values() for item in items))

    def sign_in(self) -> None:
        """A store that will not sign for us says so now, and not after hours of the others' files."""
        for name in search.rasters_to_make(self._manifest, self._folder):
            self._signer.signed(min(self._manifest.usable_items(name)[0].addresses), expired=None)

    def shots(self, login: Login | None) -> None:
        for year, name in self._order.shot_files.items():
            path = self._folder / name
            if login and not path.exists():
                with drafted(path, self._work, name) as draft:
                    write = partial(labels.write_shots, draft, self._order, year, self._web, login)
                    granules = self._manifest.usable_granules(name)
                    used = _without_missing(name, granules, write)
                    if not used:
                        raise _all_missing(name, "give your own --labels")
                    count = labels.count_good_shots(draft, self._order, year)
                    self._record_missing(name, granules, used)
            else:
                count = labels.count_good_shots(path, self._order, year)
            log.info(f"{name}: {count:,} good shots.")

    def imagery(self) -> None:
        rasters = search.rasters_to_make(self._manifest, self._folder)
        for number, (name, composite) in enumerate(rasters.items(), 1):
            if composite is RADAR:
                self._check_months([int(Path(name).parent.name)])
            outcome = "written" if self._composite(name, composite) else "no clear view"
            log.info(f"{name}: {outcome} ({number} of {len(rasters)}).")
        self._check_months(self._order.years)
        if self._place.outline and not (self._folder / MASK_FILE).exists():
            with drafted(self._folder / MASK_FILE, self._work, MASK_FILE) as draft:
                mask = Format({"mask": ""}, "uint8", nodata=0)
                self._write(draft, MASK_FILE, mask, lambda window: self._place.mask(window)[None])

    def task(self, label_paths: list[Path]) -> None:
        path = self._folder / TASK_FILE
        for year in self._order.years:
            if missing := [Path(name).stem[-2:] for name in month_files(year) if not (self._folder / name).exists()]:
                log.info(f"Missing dates of {year}, with no clear view: month {', '.join(missing)}.")
        if has_edited_task(self._manifest, self._folder):
            log.info(f"{path} has your changes, and stays as it is.")
            return
        with drafted(path, self._work, TASK_FILE) as draft:
            text = task_text(self._manifest.name, self._order, self._folder, label_paths)
            draft.write_bytes(text.encode(errors="replace"))
            if not path.exists() or file_digest(draft) != self._manifest.task_digest:
                path.unlink(missing_ok=True)  # Or a kill from here on would leave it looking edited.
                self._manifest.task_digest = file_digest(draft)
                self._manifest.save(self._folder)

    def _composite(self, name: str, composite: Composite) -> bool:
        """Makes the raster, and returns whether it has any data."""
        items = self._manifest.usable_items(name)
        present: list[str] = []
        with drafted(self._folder / name, self._work, name) as draft:

            def write(used: list[Item]) -> None:
                with remote_rasters(self._web, self._signer, draft.parent) as rasters:

                    def fill(window: Window) -> np.ndarray:
                        return composite.make(rasters, used, Centres(self._place.crs, *self._place.centres(window)))

                    present.extend(self._write(draft, name, composite.format, fill))

            used = _without_missing(name, items, write)
            if not present and composite is not OPTICAL:
                option = f"--without {composite.title.lower()}"
                if not used:
                    raise _all_missing(name, f"pass {option}")
                raise InputError(f"The items of {name} have no data in the {self._place}. Pass {option}.")
            self._record_missing(name, items, used)
            if not present:
                draft.unlink(missing_ok=True)
                self._manifest.no_clear_view.append(name)
                self._manifest.save(self._folder)
            elif absent := [band for band in composite.format.units if band not in present]:
                log.warning(f"{name}: the archive has no {' or '.join(absent)} there, so these bands are nodata.")
        return bool(present)

    def _write(self, path: Path, name: str, form: Format, fill: Callable[[Window], np.ndarray]) -> list[str]:
        """Writes a raster on the place's grid, and returns the bands that have any data."""
        has_data = np.zeros(len(form.units), bool)

        def parts() -> Iterator[tuple[Window, np.ndarray]]:
            for window in bar(name, list(self._place.windows())):
                values = fill(window)
                has_data[:] |= (np.isfinite(values) & (values != form.nodata)).any(axis=(1, 2))
                yield window, values

        layout: dict[str, Any] = {"compress": "deflate", "zlevel": 1, "predictor": 3 if form.dtype == "float32" else 2}
        write_geotiff(path, name, self._place.grid, form, parts(), interleave="band", **layout)
        return [band for band, is_present in zip(form.units, has_data, strict=True) if is_present]

    def _record_missing(self, name: str, listed: list[Source], used: list[Source]) -> None:
        """This comes before the file gets its name, so that the manifest is true of every file in the folder."""
        ids: list[str] = [source.id for source in listed if source not in used]
        if ids:
            self._manifest.missing[name] = sorted({*self._manifest.missing.get(name, ()), *ids})
            self._manifest.save(self._folder)

    def _check_months(self, years: list[int]) -> None:
        manifest = self._manifest
        for year in years:
            months = month_files(year)
            if any((self._folder / name).exists() for name in months):
                continue
            if manifest.missing.keys().isdisjoint(months):
                raise InputError(f"Sentinel-2 has no clear view of the {self._place} in {year}. Choose another --year.")
            # The archive may be out of order, so the next fetch asks for these files again.
            manifest.missing = {name: ids for name, ids in manifest.missing.items() if name not in months}
            manifest.no_clear_view = [name for name in manifest.no_clear_view if name not in months]
            manifest.save(self._folder)
            raise _all_missing(f"Sentinel-2 in {year}", "choose another --year")


def _without_missing(name: str, sources: list[Source], write: Callable[[list[Source]], None]) -> list[Source]:
    """Writes a file from the sources whose own files are all there, and returns those sources.

    Writing starts again when one is dropped, so that no part of the file has used it.
    """
    while sources:
        try:
            write(sources)
            break
        except MissingFilesError as error:
            dropped = [source.id for source in sources if source.addresses & error.addresses]
            sources = [source for source in sources if source.id not in dropped]
            log.warning(
                f"{name}: dropped {printable(first_few(dropped, 3))}, whose files are missing from the archive. "
                "The result differs from any copy that was fetched with them."
            )
    return sources


def _all_missing(what: str, remedy: str) -> InputError:
    return InputError(
        f"Nothing is left for {what}: the files that the catalogue lists are missing from the archive (HTTP 404). "
        f"Run the same command later, fetch into a new folder to search again, or {remedy}."
    )
