"""Stand-ins for GitHub, from its documentation: the REST API's issue comments, and a runner of composite actions."""

import json
import os
import re
import subprocess
import sys
import tempfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import yaml

from tests.conftest import ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
COMMIT = "0a1b2c3d" * 5
TOKEN = "ghs_a-token-for-tests"
BOT = "github-actions[bot]"
_ISSUES = "/api/v3/repos/owner/forest/issues"


class Api(HTTPServer):
    """Pull request 7 of owner/forest, at an Enterprise Server's address."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/api/v3"
        self.comments, self.requests = [], []
        self.login, self.may_write, self.moved_to = BOT, True, None

    def add(self, login, body):
        self.comments.append({"id": 1000 + len(self.comments), "user": login and {"login": login}, "body": body})
        return self.comments[-1]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        status, answer, headers = self._answer(self.server, urlsplit(self.path))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def do_POST(self):
        self.do_GET()

    def do_PATCH(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def _answer(self, api, url):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        forbidden = 403, {"message": "Resource not accessible by integration"}, {}
        if api.moved_to:
            return 301, {"message": "Moved Permanently"}, {"Location": api.moved_to}
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}, {}
        if url.path == "/api/v3/user":
            return forbidden if api.login.endswith("[bot]") else (200, {"login": api.login}, {})
        if (self.command, url.path) == ("GET", f"{_ISSUES}/7/comments"):
            query = {name: int(values[0]) for name, values in parse_qs(url.query).items()}
            page, size = query.get("page", 1), min(query.get("per_page", 30), 100)
            link = {"Link": f'<{api.url}/repositories/1/issues/7/comments?page={page + 1}>; rel="next"'}
            return 200, api.comments[(page - 1) * size : page * size], link if page * size < len(api.comments) else {}
        if not api.may_write:
            return forbidden
        if len(body := json.loads(sent)["body"]) > 65_536:
            return 422, {"message": "Body is too long (maximum is 65536 characters)"}, {}
        if (self.command, url.path) == ("POST", f"{_ISSUES}/7/comments"):
            return 201, api.add(api.login, body), {}
        # Write access lets a token edit anybody's comment.
        for comment in api.comments:
            if (self.command, url.path) == ("PATCH", f"{_ISSUES}/comments/{comment['id']}"):
                comment["body"] = body
                return 200, comment, {}
        return 404, {"message": "Not Found"}, {}


class Job(NamedTuple):
    status: int
    log: str
    summary: str
    outputs: dict


def run_action(api, inputs, *, pull_request=True, step="__owner_canopy-bench", matrix_index="0", install=False):
    """Run the steps of action.yml in the working folder. This Python stands for the one that they would install."""
    temporary = Path(tempfile.mkdtemp(prefix="runner-", dir=Path.cwd()))
    event = {"pull_request": {"number": 7, "head": {"sha": COMMIT}}} if pull_request else {}
    (temporary / "event.json").write_text(json.dumps(event))
    runner = {
        "GITHUB_ACTION": step,
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_API_URL": api.url,
        "GITHUB_EVENT_PATH": str(temporary / "event.json"),
        "GITHUB_JOB": "calibration",
        "GITHUB_REPOSITORY": "owner/forest",
        "GITHUB_STEP_SUMMARY": str(temporary / "summary"),
        "GITHUB_WORKFLOW": "CI",
        "RUNNER_OS": "Linux",
        "RUNNER_TEMP": str(temporary),
        "no_proxy": "127.0.0.1",
    }
    context = {"github.token": TOKEN, "strategy.job-index": matrix_index}
    context |= {"steps.python.outputs.python-path": sys.executable, "steps.install.outputs.python": sys.executable}

    def evaluated(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda expression: context[expression[1]], text)

    assert inputs.keys() <= ACTION["inputs"].keys()
    for name, about in ACTION["inputs"].items():
        context[f"inputs.{name}"] = inputs.get(name, evaluated(about.get("default", "")))
    log = ""
    for one in ACTION["runs"]["steps"]:
        if "run" not in one or (one["id"] == "install" and not install):
            continue
        (output := temporary / one["id"]).touch()
        variables = {name: evaluated(value) for name, value in one["env"].items()}
        environment = os.environ | runner | variables | {"GITHUB_OUTPUT": str(output)}
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", evaluated(one["run"])]
        ran = subprocess.run(shell, env=environment, capture_output=True, text=True)
        log += ran.stdout + ran.stderr
        for name, value in (line.split("=", 1) for line in output.read_text().splitlines()):
            context[f"steps.{one['id']}.outputs.{name}"] = value
    assert (temporary / "summary").exists(), log
    outputs = {name: evaluated(about["value"]) for name, about in ACTION["outputs"].items()}
    return Job(ran.returncode, log, (temporary / "summary").read_text(), outputs)
