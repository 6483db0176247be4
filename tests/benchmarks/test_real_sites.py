"""The default methods on the four real sites, with three folds."""

import pytest
from scipy.stats import gmean

import canopy_bench
from canopy_bench.tasks import load_task
from tests.benchmarks.measuring import BENCH, whole_process
from tests.benchmarks.plain_forest import SITES, plain_forest_wis


@pytest.fixture(scope="module")
def tables(real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("real")
    return {site: canopy_bench.run(site, "blend", folds=3, out=out / site).table() for site in SITES}


@pytest.mark.parametrize("site", SITES)
def test_forest_against_the_plain_one(benchmark, report, tables, site):
    plain = benchmark.pedantic(plain_forest_wis, (load_task(site, 3),), rounds=1)
    report(plain=plain, ours=tables[site].loc["forest", "wis"])
    assert tables[site].loc["forest", "wis"] <= 1.01 * plain


def test_cpu_time_of_the_blend_against_the_plain_forest(benchmark, report, real_data, tmp_path):
    load_task("british-columbia", 3)  # Neither pays for preparing it.
    plain = whole_process("-m", "tests.benchmarks.plain_forest", "british-columbia").cpu_seconds
    command = (*BENCH, "run", "--task", "british-columbia", "--folds", 3, "--head", "blend", "--out", tmp_path / "out")
    blend = benchmark.pedantic(whole_process, command, rounds=1).cpu_seconds
    report(plain_cpu_s=plain, blend_cpu_s=blend, ratio=blend / plain)
    assert blend <= 7 * plain


def test_network_and_blend_against_the_forest(report, tables):
    head, blend = (
        {site: table.loc[name, "wis"] / table.loc["forest+conformal", "wis"] for site, table in tables.items()}
        for name in ("quantile+conformal", "blend+conformal")
    )
    coverage = [table.loc["quantile", "picp_0.8"] for table in tables.values()]
    report(**head, head=gmean([*head.values()]), blend=gmean([*blend.values()]), least_raw_coverage=min(coverage))
    assert gmean([*head.values()]) <= 1
    assert max(head.values()) <= 1.08
    assert gmean([*blend.values()]) <= 0.95
    assert max(blend.values()) <= 1.01
    assert min(coverage) >= 0.70


@pytest.mark.parametrize("site", SITES)
def test_recalibration(report, tables, site):
    table, names = tables[site], ["quantile", "forest", "blend"]
    recalibrated = table.loc[[f"{name}+conformal" for name in names]]
    growth = recalibrated["wis"].to_numpy() / table.loc[names, "wis"].to_numpy()
    report(wis_growth=growth.max(), **dict(zip(names, recalibrated["picp_0.8"], strict=True)))
    assert growth.max() <= 1.02
