"""Gathers each polygon's pixels and labels, window by window."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from canopy_evaluators.stands.blobs import Blobs, PixelFrame
from canopy_evaluators.stands.estimators import Estimates, Part, Summary, estimates, summarised
from canopy_evaluators.stands.variables import ErrorModel


class Piece(NamedTuple):
    """The part of a stand in one window."""

    stand: int
    row: int
    col: int
    cover: np.ndarray
    """The share of each pixel from there on that is in the stand."""

    def of(self, window: np.ndarray) -> np.ndarray:
        rows, cols = self.cover.shape
        return window[..., self.row : self.row + rows, self.col : self.col + cols]


class Pixels(NamedTuple):
    """NaN where nothing is mapped."""

    mean: np.ndarray
    width: np.ndarray


class WindowLabels(NamedTuple):
    """The test labels in a window, in the order of their rows."""

    number: np.ndarray
    """Among the residuals."""
    row: np.ndarray
    col: np.ndarray
    is_current: np.ndarray
    """Whether the imagery there is still that on which the label was tested."""

    def within(self, piece: Piece) -> "WindowLabels":
        """Gives those in the piece, with rows and columns that count from its corner."""
        rows, cols = piece.cover.shape
        near = np.arange(*np.searchsorted(self.row, [piece.row, piece.row + rows]))
        near = near[(self.col[near] >= piece.col) & (self.col[near] < piece.col + cols)]
        near = near[piece.cover[self.row[near] - piece.row, self.col[near] - piece.col] > 0]
        return WindowLabels(
            self.number[near], self.row[near] - piece.row, self.col[near] - piece.col, self.is_current[near]
        )


class MapWindow(NamedTuple):
    frame: PixelFrame
    mapped: Pixels
    held_out: Pixels
    """As mapped by the fold that held out the nearest label."""
    metres_to_label: np.ndarray
    is_unfamiliar: np.ndarray
    labels: WindowLabels


class StandSums:
    def __init__(self, pieces: np.ndarray, model: ErrorModel, threshold: float | None) -> None:
        """`pieces` is the number of windows that each stand meets."""
        self._pieces, self._model = pieces, model
        self._variables = [model.mean()] if threshold is None else [model.mean(), model.above(threshold)]
        self._parts: dict[int, list[list[Part]]] = defaultdict(list)
        self._summaries: list[dict[int, Summary]] = [{} for _ in self._variables]
        self.is_outdated = np.zeros(len(pieces), bool)
        """Whether a stand holds a label that was tested on other imagery. None of its labels then counts."""

    def window(self, window: MapWindow) -> Callable[[Piece], None]:
        """Gives the call that adds a piece of this window."""
        is_mapped, design = np.isfinite(window.mapped.mean), self._model.design
        places = window.frame.places(is_mapped.shape)
        sampled, outside = window.metres_to_label < design.spacing_m, window.metres_to_label > design.gap_m
        fields = [
            np.array([variable.at(*np.nan_to_num(window.mapped))[0], *variable.at(*np.nan_to_num(window.held_out))])
            for variable in self._variables
        ]

        def add(piece: Piece) -> None:
            piece = piece._replace(cover=piece.cover * piece.of(is_mapped))
            area, place, labels = piece.cover * window.frame.area, piece.of(places), window.labels.within(piece)
            self.is_outdated[piece.stand] |= not labels.is_current.all()
            odd = piece.of(window.is_unfamiliar)
            areas = np.array(
                [area.sum(), *(np.vdot(area, part) for part in (piece.of(sampled), piece.of(outside), odd))]
            )
            at_labels, parts = (labels.row, labels.col), []
            for mapped, held_out, scale in map(piece.of, fields):
                totals = np.array([np.vdot(area, mapped), np.vdot(area, held_out), np.vdot(area * odd, mapped)])
                of_labels = (values[at_labels] for values in (piece.cover, place, held_out, scale, odd))
                parts.append(Part(areas, totals, Blobs.of(area * scale, place), labels.number, *of_labels))
            self._parts[piece.stand].append(parts)
            if len(self._parts[piece.stand]) == self._pieces[piece.stand]:
                self._finish(piece.stand)

        return add

    def _finish(self, stand: int) -> None:
        """A stand's labels and blobs are let go as soon as it is whole."""
        by_variable = zip(*self._parts.pop(stand), strict=True)
        for variable, parts, summaries in zip(self._variables, by_variable, self._summaries, strict=True):
            whole = Part.joined(parts)
            if whole.areas[0] > 0:
                summaries[stand] = summarised(whole, variable, self._model, self.is_outdated[stand])

    def estimates(self, level: float) -> list[Estimates]:
        """Gives each stand's mean over its mapped part and, with a threshold, its share above that."""
        return estimates(len(self._pieces), self._summaries, level)
