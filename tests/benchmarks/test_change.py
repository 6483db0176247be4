"""The task of height change, at default settings, against the truth that its labels hide."""

import time

import canopy_bench


def test_when_the_change_task_is_run_then_the_true_value_is_covered_by_a_narrower_interval(tmp_path, benchmark, report):
    began = time.process_time()
    table = benchmark.pedantic(lambda: canopy_bench.run("change", out=tmp_path), rounds=1).table()
    report(cpu_seconds=time.process_time() - began)
    for name in ("quantile", "quantile+conformal"):
        found = table.loc[name, ["picp_0.8", "mpiw_0.8", "true_picp_0.8", "true_mpiw_0.8"]]
        report(**found.add_prefix(f"{name} "))
        assert 0.75 <= found["true_picp_0.8"] <= 0.85
        assert 0.77 <= found["picp_0.8"] <= 0.83
        assert found["true_mpiw_0.8"] < found["mpiw_0.8"]
