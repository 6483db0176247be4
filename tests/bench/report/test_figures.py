from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from canopy_bench import load, score
from canopy_bench.core.pictures import styled
from canopy_bench.report.entries import Entry, section_of
from canopy_bench.report.figures.calibration import rank_density
from canopy_bench.report.figures.examples import maps
from canopy_bench.report.figures.widths import side_by_side
from canopy_bench.results import load_result
from tests.sites import gaussian_table


def test_when_intervals_are_too_narrow_then_the_rank_histogram_is_that_of_the_labels_ranks():
    table = gaussian_table().eval("sd = sd / 2")
    edges, density = rank_density(Entry(score(table).results))
    ranks = norm.cdf(table["label"], table["mean"], table["sd"])
    assert density == pytest.approx(np.histogram(ranks, edges, density=True)[0], abs=0.02)
    assert min(density[0], density[-1]) > 2


def test_when_the_east_is_predicted_too_high_then_the_map_of_residuals_shows_it_there():
    table = gaussian_table(shared=0).eval("lon = 10 + block % 10 / 100").eval("lat = 50 + block // 10 / 100")
    table.loc[table["lon"] > 10.045, "mean"] += 5
    (points,) = score(table).plot("residuals").axes[0].collections
    east = points.get_offsets()[:, 0]
    assert east.max() == pytest.approx(0.09 * 111.3 * np.cos(np.radians(50)), rel=0.02)
    assert np.array_equal(points.get_array() > 2.5, east > east.max() / 2)


def test_when_places_share_no_map_then_they_are_laid_side_by_side_with_their_shapes_kept():
    places, sites = side_by_side(np.array([[0, 100, 1e8, 1e8 + 50], [5, 5, 900, 920]]))
    assert sites == 2
    assert places.tolist() == [[0, 100, 130, 180], [0, 0, 0, 20]]


@pytest.mark.parametrize(
    ("target", "unit", "size"),
    [("above-ground biomass", "Mg/ha", 250), ("W" * 60, "M" * 40, 3e9), ("height", "m", 2e-7)],
)
def test_when_a_map_has_any_unit_and_magnitude_then_its_colour_bars_texts_stay_apart(trained, target, unit, size):
    result = load_result(trained[0] / "quantile")
    task = result.record.task.replaced(scheme=replace(result.record.task.scheme, target=target, unit=unit))
    figures = {**result.figures}
    for key in ("patch_median", "patch_width"):
        figures[key] = size * figures[key].astype(float) / figures[key].max()
    records = [
        result.record.replaced(name=name, task=task, model=result.record.model.replaced(base=name)) for name in "abcde"
    ]
    with styled():
        (drawing,) = maps(section_of(replace(result, record=record, figures=figures) for record in records), {})
        drawing.figure.draw_without_rendering()
        upper, lower = (axis.get_tightbbox() for axis in drawing.figure.axes[-2:])
        labels = [axis.yaxis.label.get_window_extent() for axis in drawing.figure.axes[-2:]]
    assert not upper.overlaps(lower)
    assert not labels[0].overlaps(labels[1])
    assert all(drawing.figure.bbox.contains(*corner) for label in labels for corner in label.corners())


def test_when_a_patch_is_mapped_then_its_labels_lie_beside_the_median_in_the_same_place_and_colours(trained):
    figure = load(trained[0] / "quantile").plot("maps")
    labels, median = (axis.images[0] for axis in figure.axes[:2])
    known = ~labels.get_array().mask
    assert (figure.axes[0].get_title(), known.sum()) == ("Labels", 8 * 4)
    assert np.corrcoef(labels.get_array()[known], median.get_array()[known])[0, 1] > 0.7
    assert labels.get_clim() == median.get_clim()


def test_when_results_keep_their_losses_then_each_network_is_drawn_once_with_a_line_a_fold(tmp_path):
    for name, loss in (("a", 1), ("b", 2)):
        score(gaussian_table(per_block=2), name=name, out=tmp_path)
        rows = [
            {"fold": fold, "inner_fold": None, "network": network, "epoch": epoch, "training_loss": size / epoch}
            for network, size in (("backbone", 9), ("head", loss))
            for fold in (0, 1)
            for epoch in (1, 2, 4)
        ]
        pd.DataFrame(rows).eval("validation_loss = training_loss + fold").to_csv(tmp_path / name / "curves.csv")
    axes = load(tmp_path).plot("training-curves").axes
    assert [axis.get_title() for axis in axes] == ["a: backbone", "a: head", "b: head"]
    training, validation = (lines.get_segments() for lines in axes[2].collections)
    assert (training[1].tolist(), validation[1][:, 1].tolist()) == ([[1, 2], [2, 1], [4, 0.5]], [3, 2, 1.5])


def test_when_figures_are_asked_for_as_pdf_or_svg_then_the_command_and_python_write_the_same_ones(bench):
    result = score(gaussian_table(per_block=2), out="scores")
    assert bench("figures", "scores").status == 0
    paths = result.save_figures("vector", format="svg")
    assert {path.stem for path in paths} == {path.stem for path in Path("figures").iterdir()} >= {"coverage"}
    assert all(ElementTree.parse(path).getroot().tag.endswith("svg") for path in paths)
    assert all(path.read_bytes().startswith(b"%PDF") for path in Path("figures").iterdir())
    assert bench("figures", "scores", "--format", "gif").refused("--format", "svg")
