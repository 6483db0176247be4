"""Imagery as a picture."""

import warnings

import numpy as np

from canopy_bench.io.imagery.scene import Layout

_COLOURS = (("red", "green", "blue"), ("b4", "b3", "b2"), ("b04", "b03", "b02"), ("near infrared", "red", "green"))
_SENTINEL_2_BANDS = 12


def quicklook(image: np.ndarray, layout: Layout, reference: np.ndarray | None = None) -> np.ndarray:
    """Returns (rows, columns, 3) in uint8: the median over dates, stretched as `reference` is; nodata is white."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        colours, known = (
            np.nanmedian(x[_bands(layout)], axis=1) for x in (image, image if reference is None else reference)
        )
        low, high = np.nanquantile(known, [0.02, 0.98], axis=(1, 2), keepdims=True)
        stretched = np.clip(0.05 + 0.85 * (colours - low) / np.maximum(high - low, 1e-12), 0, 1) ** 0.6
    return np.moveaxis(255 * np.nan_to_num(stretched, nan=1.0), 0, -1).astype(np.uint8)


def _bands(layout: Layout) -> list[int]:
    names = [name.lower() for name in layout.bands]
    for colours in _COLOURS:
        if set(colours) <= set(names):
            return [names.index(colour) for colour in colours]
    return [3, 2, 1] if layout.leading_bands >= _SENTINEL_2_BANDS else [2, 1, 0] if len(names) > 2 else [0] * 3
