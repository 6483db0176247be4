"""The GitHub Action of `action.yml`: it scores, checks, and reports to the job and the pull request."""

import io
import json
import os
import re
import sys
import tempfile
import traceback
from contextlib import redirect_stderr, redirect_stdout
from http.client import HTTPException
from itertools import count
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from canopy_bench import cli
from canopy_bench.core.digests import digest
from canopy_bench.core.errors import FAILED_CHECK, UNUSABLE_INPUT, InputError
from canopy_bench.core.text import markdown_text

_OUTCOMES = {0: "passed", FAILED_CHECK: "failed", UNUSABLE_INPUT: "cannot judge"}
# Each of these inputs has the name of its command's option.
_OF_SCORE = ("name", "label", "block", "column", "by", "family", "target", "unit", "bins", "levels")
_TOLERANCES = ("coverage-tolerance", "bin-coverage-tolerance", "score-tolerance")
_OF_CHECK = ("baseline", "within", "at-most", "at-least", "only", *_TOLERANCES)
_COMMENT_BYTES = 65_000  # GitHub takes 65,536 characters.
_SUMMARY_BYTES = 1_000_000  # GitHub takes 1 MiB.
_TIMEOUT_SECONDS = 30


def main() -> int:
    work = Path(tempfile.mkdtemp(prefix="canopy-bench-", dir=os.environ["RUNNER_TEMP"]))
    summary, scored = work / "summary.md", work / "results"
    wants_comment = _input("comment").lower() != "false"
    try:
        _flag("comment")
        status = _judge(scored, summary)
    except InputError as error:
        status = UNUSABLE_INPUT
        summary.write_text(f"### Calibration gate could not judge\n\n{markdown_text(error)}\n", "utf-8")
    subject = markdown_text(_input("predictions") or _input("results") or "nothing")
    report = f"{summary.read_text('utf-8')}\n<sub>canopy-bench checked {subject}.</sub>\n"
    _append("GITHUB_STEP_SUMMARY", _cut(report, _SUMMARY_BYTES))
    outputs = {"outcome": _OUTCOMES[status], "summary": summary, "results": scored if scored.exists() else ""}
    _append("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))
    if wants_comment:
        _try_to_comment(report)
    if status:
        print(f"::error title=Calibration gate::Outcome: {_OUTCOMES[status]}. The job's summary says why.")
    return status


def _judge(scored: Path, summary: Path) -> int:
    table, results = _input("predictions"), _input("results")
    if bool(table) == bool(results):
        raise InputError("Give the action either predictions or results.")
    scoring = _options(_OF_SCORE) + (["--independent"] if _flag("independent") else [])
    if table:
        status, errors = _bench("score", *scoring, f"--out={scored}", "--", table)
        if status:
            raise InputError(errors)
    elif scoring:
        raise InputError(f"The input {scoring[0].partition('=')[0][2:]} is for predictions. Leave it out.")
    status, errors = _bench("check", *_options(_OF_CHECK), f"--summary={summary}", "--", results or str(scored))
    if status not in _OUTCOMES or not summary.exists():
        raise InputError(errors)
    return status


def _input(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def _flag(name: str) -> bool:
    if _input(name).lower() not in ("true", "false", ""):
        raise InputError(f"The input {name} takes true or false.")
    return _input(name).lower() == "true"


def _options(names: tuple[str, ...]) -> list[str]:
    """Make an option of each line of these inputs. Joined by `=`, a value is never read as another option."""
    return [f"--{name}={line.strip()}" for name in names for line in _input(name).splitlines() if line.strip()]


def _bench(*arguments: str) -> tuple[int, str]:
    """Run a command and log its output. Give its status and its error message."""
    printed = io.StringIO()
    with redirect_stdout(printed), redirect_stderr(printed):
        try:
            status = cli.main(arguments)
        except SystemExit:
            status = UNUSABLE_INPUT
        except Exception as error:
            # Python's own status for a crash is 1, which would read as a regression.
            traceback.print_exc()
            raise InputError(f"bench {arguments[0]} ended in {type(error).__name__}. See the job's log.") from error
        finally:
            _log(printed.getvalue())
    return status, printed.getvalue().partition("error: ")[2].strip()


def _log(text: str) -> None:
    """Print users' text. The runner would obey any `::command::` or `##[command]` in it."""
    print(re.sub(r":(?=:)|##(?=\[)", r"\g<0> ", text), file=sys.__stdout__, flush=True)


def _append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


def _cut(markdown: str, most_bytes: int) -> str:
    encoded = markdown.encode()
    if len(encoded) <= most_bytes:
        return markdown
    whole_lines = encoded[:most_bytes].rpartition(b"\n")[0].decode()
    return f"{whole_lines}\n\nThis is cut short. The job's log has the rest.\n"


def _try_to_comment(report: str) -> None:
    """Comment if this is a pull request. The job's status is the gate's, whether or not that works."""
    try:
        event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        if pull_request := event.get("pull_request"):
            # A later job may fail before this step, and leave the comment on an earlier commit.
            _comment(int(pull_request["number"]), f"Of commit {pull_request['head']['sha']}:\n\n{report}")
    except HTTPError as error:
        hint = " It needs the permission pull-requests: write, which forks do not get." if error.code == 403 else ""
        print(f"::warning::The comment was not written: GitHub answered {error.code}.{hint}")
    except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
        # The error's own text could quote the token.
        print(f"::warning::The comment was not written: {type(error).__name__}.")


def _comment(number: int, report: str) -> None:
    step = [os.environ.get(name) for name in ("GITHUB_WORKFLOW", "GITHUB_JOB", "MATRIX_INDEX", "GITHUB_ACTION")]
    subject = [_input(name) for name in ("predictions", "results", "name", "only")]
    marker = f"<!-- canopy-bench {digest(_input('comment-key') or [step, subject])} -->\n"
    # GitHub finds @names and #numbers after it has decoded entities, but not across a zero-width space.
    body = {"body": marker + _cut(re.sub("&#(64|35);", r"\g<0>&#8203;", report), _COMMENT_BYTES)}
    issues = f"/repos/{os.environ['GITHUB_REPOSITORY']}/issues"
    if (own := _own_comment(f"{issues}/{number}/comments", marker)) is None:
        _request("POST", f"{issues}/{number}/comments", body)
    else:
        _request("PATCH", f"{issues}/comments/{own}", body)


def _own_comment(path: str, marker: str) -> int | None:
    """Find this step's comment. Anybody can copy its marker, so its author must be the token's too."""
    try:
        author = _request("GET", "/user")[0]["login"]
    except HTTPError as error:
        if error.code not in (403, 404):
            raise
        author = _input("comment-author")  # A workflow's or an app's token may not ask who it is.
    for page in count(1):
        comments, has_more = _request("GET", f"{path}?per_page=100&page={page}")
        for comment in comments:
            if (comment["user"] or {}).get("login") == author and (comment["body"] or "").startswith(marker.strip()):
                return int(comment["id"])
        if not has_more:
            break
    return None


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """Refuse, so that the token goes to the API's own address and no other."""


def _request(method: str, path: str, body: object = None) -> tuple[Any, bool]:
    """Call GitHub's REST API. Give its answer, and whether another page follows."""
    headers = {
        "Authorization": f"Bearer {_input('token')}",
        "Accept": "application/vnd.github+json",
        "Content-Type": "application/json",
        "User-Agent": "canopy-bench",
    }
    data = None if body is None else json.dumps(body).encode()
    request = Request(os.environ["GITHUB_API_URL"].rstrip("/") + path, data, headers, method=method)
    with build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS) as response:
        return json.load(response), 'rel="next"' in response.headers.get("Link", "")


if __name__ == "__main__":
    sys.exit(main())
