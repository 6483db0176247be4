"""Every service that `bench fetch` talks to, on loopback: rustac's STAC API, and stand-ins for the rest.

The stand-ins follow the services' documentation, and what planetary-computer and earthaccess send and expect.
"""

import base64
import http.client
import json
import re
import secrets
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import shapely

NAME, PASSWORD, TOKEN, KEY = "forester", "SECRET-password", "SECRET-token", "SECRET-key"


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: dict = {}  # noqa: RUF012
    is_cut: bool = False


class Asked(NamedTuple):
    path: str
    headers: dict
    time: float
    status: int
    size: int
    in_flight: int


def json_reply(content, headers=None):
    return Reply(200, json.dumps(content).encode(), {"Content-Type": "application/json", **(headers or {})})


@dataclass
class Fault:
    """`change` gets the right reply, and gives the one to send, or None to hang up."""

    pattern: str
    change: object
    after: int = 0
    times: float = 1
    struck: int = 0


@dataclass
class Services:
    """`front` has the catalogues and the logins, `store` the files."""

    folder: Path
    front: str = ""
    store: str = ""
    stac_port: int = 0
    granules: list = field(default_factory=list)
    asked: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    signatures: set = field(default_factory=set)
    needs_signature: bool = False
    delay_s: float = 0
    in_flight: int = 0
    lock: object = field(default_factory=threading.Lock)

    def reset(self):
        self.asked, self.faults, self.needs_signature = [], [], False
        self.delay_s = 0

    def environment(self, home):
        return {
            "CANOPY_BENCH_CMR": f"{self.front}/cmr",
            "CANOPY_BENCH_EARTHDATA_LOGIN": f"{self.front}/login",
            "PC_SDK_SAS_URL": f"{self.front}/token",
            "PC_SDK_SUBSCRIPTION_KEY": KEY,
            "EARTHDATA_TOKEN": "",
            "EARTHDATA_USERNAME": NAME,
            "EARTHDATA_PASSWORD": PASSWORD,
            "NETRC": str(home / "netrc"),
            "no_proxy": "127.0.0.1",
        }

    def fail(self, pattern, change, **when):
        self.faults.append(Fault(pattern, change, **when))
        return self.faults[-1]

    def requests(self, pattern):
        return [asked for asked in self.asked if re.search(pattern, asked.path)]

    def sent_bytes(self, pattern):
        return sum(asked.size for asked in self.requests(pattern))

    def new_signature(self):
        signature = f"SECRET-{secrets.token_hex(8)}"
        self.signatures.add(signature)
        return f"se=2100-01-01&sp=rl&sig={signature}"

    def answer(self, method, target, headers, body):
        path = urlsplit(target).path
        reply = self._right_reply(method, target, headers, body)
        with self.lock:
            self.in_flight += 1
            in_flight = self.in_flight
        time.sleep(self.delay_s)
        with self.lock:
            self.in_flight -= 1
            faults = [fault for fault in self.faults if re.search(fault.pattern, path) and fault.struck < fault.times]
            for fault in faults:
                fault.after -= 1
            fault = next((fault for fault in faults if fault.after < 0), None)
            if fault:
                fault.struck += 1
        if fault:
            reply = fault.change(reply)
        status, size = (reply.status, len(reply.body)) if reply else (0, 0)
        self.asked.append(Asked(path, dict(headers), time.monotonic(), status, size, in_flight))
        return reply

    def _right_reply(self, method, target, headers, body):
        path, query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        if path.startswith("/files/"):
            is_open = not self.needs_signature and not path.endswith(".h5")
            return self._file(path, headers) if is_open or query.get("sig") in self.signatures else Reply(403)
        if path.startswith("/token/"):
            return json_reply({"msft:expiry": "2100-01-01T00:00:00Z", "token": self.new_signature()})
        if path == "/login/api/users/find_or_create_token" and method == "POST":
            if headers.get("Authorization") != f"Basic {base64.b64encode(f'{NAME}:{PASSWORD}'.encode()).decode()}":
                return Reply(401, b'{"error": "invalid_credentials"}')
            return json_reply({"access_token": TOKEN, "token_type": "Bearer", "expiration_date": "1/1/2100"})
        if path.startswith("/protected/"):
            if headers.get("Authorization") != f"Bearer {TOKEN}":
                return Reply(401)
            return Reply(303, b"", {"Location": f"{self.store}/files/{Path(path).name}?{self.new_signature()}"})
        if path == "/cmr/granules.umm_json":
            return self._granules(query, headers)
        return self._stac(method, target, body)

    def _file(self, path, headers):
        file = self.folder / path.removeprefix("/files/")
        if not file.is_file():
            return Reply(404)
        size = file.stat().st_size
        start, last = map(int, headers["Range"].removeprefix("bytes=").split("-"))
        with file.open("rb") as opened:
            opened.seek(start)
            body = opened.read(last + 1 - start)
        return Reply(206, body, {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{size}", "ETag": '"1"'})

    def _granules(self, query, headers):
        west, south, east, north = map(float, query["bounding_box"].split(","))
        first, last = query["temporal"].split(",")
        found = [
            granule
            for granule in self.granules
            if granule.collection == query["collection_concept_id"]
            and granule.start <= last
            and granule.end >= first
            and granule.footprint.intersects(shapely.box(west, south, east, north))
        ]
        after = json.loads(headers.get("CMR-Search-After", '[""]'))[0]
        later = sorted((granule for granule in found if granule.name > after), key=lambda granule: granule.name)
        page = later[: int(query.get("page_size", 10))]
        paging = {"CMR-Hits": str(len(found))} | ({"CMR-Search-After": json.dumps([page[-1].name])} if page else {})
        return json_reply({"hits": len(found), "took": 9, "items": [self._record(each) for each in page]}, paging)

    def _record(self, granule):
        links = [
            {"URL": f"s3://protected/{granule.name}.h5", "Type": "GET DATA VIA DIRECT ACCESS"},
            {"URL": f"{self.front}/public/{granule.name}.png", "Type": "GET RELATED VISUALIZATION"},
            {"URL": f"{self.front}/protected/{granule.name}.h5", "Type": "GET DATA"},
        ]
        period = {"RangeDateTime": {"BeginningDateTime": granule.start, "EndingDateTime": granule.end}}
        record = {"GranuleUR": granule.name, "TemporalExtent": period, "RelatedUrls": links}
        return {"meta": {"concept-type": "granule", "collection-concept-id": granule.collection}, "umm": record}

    def _stac(self, method, target, body):
        connection = http.client.HTTPConnection("127.0.0.1", self.stac_port)
        try:
            connection.request(method, target, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return Reply(response.status, response.read(), {"Content-Type": "application/json"})
        finally:
            connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.services.answer(self.command, self.path, self.headers, body)
        self.close_connection = reply is None or reply.is_cut
        if reply:
            self.send_response(reply.status)
            for name, value in {**reply.headers, "Content-Length": len(reply.body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body[: len(reply.body) // 2] if reply.is_cut else reply.body)

    do_POST = do_GET

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def _listening(services):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.services = services
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def serving(folder, items, granules=()):
    """Each asset's `href` is the name of a file in the folder."""
    services = Services(folder, granules=list(granules))
    with _listening(services) as services.front, _listening(services) as services.store:
        features = json.loads(json.dumps(items))
        for asset in (asset for feature in features for asset in feature["assets"].values()):
            asset["href"] = f"{services.store}/files/{asset['href']}"
        (folder / "items.json").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
        with socket.create_server(("127.0.0.1", 0)) as free:
            services.stac_port = free.getsockname()[1]
        addresses = ["--addr", services.front, "--bind", f"127.0.0.1:{services.stac_port}"]
        # Its own script is not beside the interpreter on every platform.
        (folder / "serve.py").write_text("import rustac\nrustac.main()\n")
        command = [sys.executable, "serve.py", "serve", "items.json", "--create-collections", *addresses]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as rustac:
            try:
                _wait_for(rustac, services.stac_port)
                yield services
            finally:
                rustac.kill()


def _wait_for(process, port):
    while process.poll() is None:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise AssertionError("rustac did not start")
