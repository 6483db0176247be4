import re

from hypothesis import given
from hypothesis import strategies as st

from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.report.table import Table, plain
from canopy_bench.results.record import Cost, Hardware, Measured, ModelInfo
from tests.sites import gaussian_table


def widest(text):
    return max(map(len, text.splitlines()))


@given(st.lists(st.text("ab+ -", min_size=1, max_size=200), min_size=1, max_size=3), st.integers(1, 30))
def test_when_names_are_long_or_columns_many_then_a_table_fits_and_loses_no_figure(names, columns):
    rows = [[name, *(plain(1e6 * row + 1e3 * (c + 1)) for c in range(columns))] for row, name in enumerate(names)]
    text = Table("key", "Title " * 30, ["Result", *["Width (" + "t/ha" * 12 + ")"] * columns], rows).terminal()
    assert widest(text) <= 100
    assert sorted(re.findall(r"[\d,]+", text)) == sorted(cell.text for row in rows for cell in row[1:])


def test_when_a_table_is_scored_then_the_answer_comes_last_and_the_other_tables_wait_for_an_option(bench, quick):
    gaussian_table().to_csv("table.csv")
    brief, full = (bench("score", "table.csv", "--name", "n" * 150, *more).out for more in ([], ["--all-tables"]))
    assert max(widest(brief), widest(full)) <= 100
    assert "Its 80% intervals cover" in " ".join(brief.split("\n\n")[-1].split())
    for title in ("PICP 0.8 by predicted", "RMSE and bias", "Bias and RMSE by label"):
        assert (title in brief, title in full) == (False, True)


def test_when_a_table_gives_only_a_median_then_no_table_or_column_is_printed_empty(bench, quick):
    gaussian_table().drop(columns="sd").rename(columns={"mean": "quantile_0.5"}).to_csv("table.csv")
    printed = bench("score", "table.csv", "--all-tables").out
    assert "Ranking by MAE" in printed
    assert not re.search("PICP|MPIW|WIS \\(|Table [25]", printed)


def test_when_a_forest_shares_a_machine_with_networks_then_they_share_a_cost_table():
    def record(name, hardware, **cost):
        model = ModelInfo(base=name, method=name)
        return Measured(name=name, model=model, cost=Cost(**cost), versions={}, hardware=hardware)

    forest = record("forest", Hardware(cpu="A"), inference_ms=40, params=900)
    network = record("net", Hardware(cpu="A", threads=2, precision="float32"), macs=10**9, input_shape=(3, 1, 8, 8))
    (table,) = cost_tables([forest, network])
    assert table.title == "Table 5. Cost on A, 2 threads, float32"
    assert [cell.text for cell in table.rows[0][1:]] == ["–", "–", "40.00", "–", "–", "–", "–", "900"]
    assert next(cost_tables([forest])).title == "Table 5. Cost on A"
