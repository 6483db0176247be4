import html
import re
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.bench.gate.github import ACTION, BOT, COMMIT, TOKEN, Api, run_action
from tests.sites import code_blocks, gaussian_table

# With nothing to check the action ends at once, which keeps the tests of comments quick.
UNJUDGED = {"comment": "true"}
LIMITED = {"predictions": "model.csv", "within": "picp_0.8=0.1"}


@contextmanager
def serving():
    with Api() as api:
        Thread(target=api.serve_forever, args=(0.01,), daemon=True).start()
        yield api
        api.shutdown()


@pytest.fixture
def api(bench):
    gaussian_table().to_csv("model.csv", index=False)
    with serving() as api:
        yield api


def test_when_a_pull_request_regresses_then_the_job_fails_and_its_one_comment_says_so(api, bench):
    bench("score", "model.csv", "--out", "main")
    bench("baseline", "main", "--out", "baseline")
    inputs = {"predictions": "model.csv", "baseline": "baseline"}
    job = run_action(api, inputs)
    assert (job.status, job.outputs["outcome"], job.summary.count("Calibration gate passed")) == (0, "passed", 1)
    assert Path(job.outputs["results"], "model/result.json").exists()
    assert job.summary.startswith(Path(job.outputs["summary"]).read_text())
    gaussian_table().eval("sd = sd / 2").to_csv("model.csv", index=False)
    job = run_action(api, inputs)
    assert (job.status, job.outputs["outcome"], job.summary.count("Calibration gate failed")) == (1, "failed", 1)
    (comment,) = api.comments
    assert comment["body"].endswith(f"Of commit {COMMIT}:\n\n{job.summary}")
    assert TOKEN not in job.log + comment["body"]


def test_when_a_fork_may_not_write_then_it_has_the_summary_and_the_gates_status(api, bench):
    api.may_write = False
    bench("score", "model.csv", "--out", "results")
    job = run_action(api, {"results": "results", "at-most": "mae=100\nrmse=100\n"})
    assert (job.status, api.comments) == (0, [])
    assert "passed: all 2 checks" in job.summary
    assert "pull-requests: write" in job.log


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"predictions": "--help", "within": "picp_0.8=0.1"}, "--help"),
        ({"results": ".", "within": "--json"}, "METRIC=D"),
        ({"results": ".", "label": "height"}, "label is for predictions"),
        ({"predictions": "model.csv", "independent": "yes"}, "true or false"),
    ],
)
def test_when_the_gate_cannot_judge_then_the_job_fails_and_says_why(api, inputs, words):
    job = run_action(api, inputs, pull_request=False)
    assert (job.status, job.outputs["outcome"], api.requests) == (2, "cannot judge", [])
    assert job.summary.count("could not judge") == 1
    assert words in html.unescape(job.summary)


def test_when_a_name_looks_like_code_then_it_stays_text(api):
    name = "::error::x ##[error] $(touch made) `touch made` @octocat #1 [a](b) <b>"
    Path("json.py").write_text("open('made', 'w')")
    job = run_action(api, LIMITED | {"name": name})
    assert job.status == 0
    assert not Path("made").exists()
    assert not re.search(r"::|##\[", job.log)
    page = MarkdownIt().enable("table").render(api.comments[0]["body"])
    assert not re.search(r"<a |<b>|<code>|@octocat|#1", page)
    assert name in html.unescape(page).replace("\u200b", "")


@pytest.mark.parametrize("login", [BOT, "a-person"])
def test_when_others_copy_the_marker_on_a_long_thread_then_only_the_actions_own_comment_changes(api, login):
    api.login = login
    run_action(api, UNJUDGED)
    body = api.comments.pop()["body"]
    marked = body.partition("\n")[0] + "\nAn older verdict."
    others = [api.add(author, marked) for author in ("somebody", "another[bot]", None) * 70]
    quoting, own = api.add(login, f"> {marked}"), api.add(login, marked)
    run_action(api, UNJUDGED)
    assert (len(api.comments), own["body"], quoting["body"]) == (212, body, f"> {marked}")
    assert {comment["body"] for comment in others} == {marked}


def test_when_the_action_is_used_several_times_then_each_use_keeps_its_own_comment(api):
    for use in ({}, {"step": "__owner_canopy-bench_2"}, {"matrix_index": "1"}, {}):
        run_action(api, UNJUDGED, **use)
    assert len(api.comments) == 3
    for step in "ab":
        run_action(api, {"comment-key": "one --> for both"}, step=step)
    run_action(api, {"comment": "false"}, step="c")
    assert len(api.comments) == 4


def test_when_a_report_is_too_long_for_a_comment_then_it_is_cut_and_the_summary_is_whole(api):
    job = run_action(api, {"results": "@" * 20_000, "predictions": "@" * 20_000})
    assert len(job.summary) > 65_536
    assert "could not judge" in api.comments[0]["body"]
    assert "cut short" in api.comments[0]["body"]


def test_when_the_api_redirects_or_the_token_is_malformed_then_the_token_goes_nowhere(api):
    with serving() as elsewhere:
        api.moved_to = f"{elsewhere.url}/user"
        assert "GitHub answered 301" in run_action(api, UNJUDGED).log
        assert elsewhere.requests == []
    log = run_action(api, {"token": f"{TOKEN}\nmore"}).log
    assert "not written" in log
    assert TOKEN not in log


def test_when_the_action_is_read_then_inputs_reach_it_as_variables_and_the_docs_use_real_ones():
    steps = ACTION["runs"]["steps"]
    assert not any("${{" in step.get("run", "") for step in steps)
    for name in ACTION["inputs"]:
        assert steps[-1]["env"][f"INPUT_{name.upper().replace('-', '_')}"] == f"${{{{ inputs.{name} }}}}"
    (job,) = yaml.safe_load(code_blocks("gate.md", "yaml")[0])["jobs"].values()
    assert "predictions" in job["steps"][-1]["with"]
    assert job["steps"][-1]["with"].keys() <= ACTION["inputs"].keys()
