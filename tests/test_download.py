"""Fetching an archive from a server on the loopback address that fails as real ones do."""

import email.utils
import gzip
import hashlib
import http.server
import random
import resource
import subprocess
import sys
import threading
import time
from typing import NamedTuple

import pytest

from tests.helpers import ROOT
from wildtab_jax import __version__
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.shifts import download as module
from wildtab_jax.data.shifts.download import download
from wildtab_jax.data.shifts.published import Archive

CONTENT, OTHER = (random.Random(seed).randbytes(800_000) for seed in (0, 1))


class Answer(NamedTuple):
    """How one request is answered. By default, rightly."""

    status: int | None = None
    headers: tuple[tuple[str, str | None], ...] = ()  # None leaves one out
    content: bytes = CONTENT
    ranges: bool = True
    shift: int = 0  # from the start that was asked for
    most: int | None = None  # bytes in a range
    cut: int | None = None  # bytes sent
    stall: bool = False
    zipped: bool = False


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        answer = server.answers.pop(0) if server.answers else Answer()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        server.agents.add((self.headers["User-Agent"], self.headers["Accept-Encoding"]))
        body = gzip.compress(answer.content) if answer.zipped else answer.content
        status, headers = 200, {"Content-Encoding": "gzip" if answer.zipped else None}
        if answer.status or (answer.ranges and start >= len(body)):
            status, body = answer.status or 416, b"Sorry"
        elif answer.ranges and start:
            start, total = start + answer.shift, len(body)
            status, body = 206, body[start:][: answer.most]
            headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{total}"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)} | dict(answer.headers)).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: answer.cut])
        if answer.stall:
            server.over.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    httpd = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    httpd.answers, httpd.starts, httpd.waits, httpd.agents = [], [], [], set()
    httpd.over, httpd.partial = threading.Event(), tmp_path / "downloads" / "rows.tar.partial"
    url = f"http://127.0.0.1:{httpd.server_port}/rows.tar"
    httpd.archive = Archive("Rows", "rows.tar", url, "800 kB", hashlib.sha256(CONTENT).hexdigest())
    threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("WILDTAB_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(module, "sleep", httpd.waits.append)
    yield httpd
    httpd.over.set()
    httpd.shutdown()
    httpd.server_close()


def fetch(server, *answers):
    """Where each request asked to start, for a download that must end with the right file."""
    server.answers, server.starts = list(answers), []
    assert download(server.archive).read_bytes() == CONTENT
    assert not server.partial.exists()
    return server.starts


def refusal(server, *answers):
    server.answers = list(answers)
    with pytest.raises(UserError, match=r"rows\.tar") as error:
        download(server.archive)
    assert not server.partial.with_suffix("").exists()
    return str(error.value)


def busy(retry_after, status=429):
    return Answer(status, (("Retry-After", retry_after),))


CUT = Answer(cut=700_000)
NO_LENGTH = (("Content-Length", None),)
SCRIPTS = {
    "cut at seven eighths": ([CUT], [0, 700_000]),
    "busy in between": ([CUT, Answer(503)], [0, 700_000, 700_000]),
    "ignores Range": ([CUT, Answer(ranges=False)], [0, 700_000]),
    "refuses Range": ([CUT, Answer(416)], [0, 700_000, 0]),
    "starts too early": ([CUT, Answer(shift=-999)], [0, 700_000]),
    "starts too late": ([CUT, Answer(shift=999)], [0, 700_000, 0]),
    "no Content-Range": ([CUT, Answer(headers=(("Content-Range", None),))], [0, 700_000, 0]),
    "short ranges": ([CUT, Answer(most=60_000)], [0, 700_000, 760_000]),
    "file replaced": ([CUT._replace(content=OTHER)], [0, 700_000, 0]),
    "no length": ([Answer(headers=NO_LENGTH)], [0]),
    "no length, and cut": ([CUT._replace(headers=NO_LENGTH)], [0, 700_000]),
    "gzip unasked": ([Answer(zipped=True)], [0]),
    "a range of gzip": ([CUT, Answer(zipped=True)], [0, 700_000, 0]),
    "redirect": ([CUT, Answer(302, (("Location", "/moved"),))], [0, 700_000, 700_000]),
    "sign-in page": ([CUT, Answer(200, (("Content-Type", "text/html"),))], [0, 700_000, 700_000]),
    "many cuts": ([Answer(cut=40_000)] * 20, list(range(0, 800_000, 40_000))),
}


@pytest.mark.parametrize(("answers", "starts"), SCRIPTS.values(), ids=SCRIPTS)
def test_a_download_asks_only_for_what_it_needs_and_in_its_own_name(server, answers, starts):
    assert fetch(server, *answers) == starts
    assert server.agents == {(f"wildtab_jax/{__version__}", "identity")}


def test_a_stalled_connection_is_resumed(server, monkeypatch):
    monkeypatch.setattr(module, "_STALL_SECONDS", 1)
    assert fetch(server, CUT._replace(stall=True)) == [0, 700_000]


def test_a_killed_process_is_resumed_by_the_next(server):
    server.answers = [CUT._replace(stall=True)]
    code = f"from {module.__name__} import Archive, download; download({server.archive!r})"
    file, deadline = server.partial / "rows.tar", time.monotonic() + 60
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as process:
        while time.monotonic() < deadline and not (file.exists() and file.stat().st_size > 500_000):
            time.sleep(0.02)
        process.kill()
    (start,) = fetch(server)
    assert 500_000 < start <= 700_000


@pytest.mark.parametrize(
    ("left", "starts"),
    [
        (CONTENT[:1234], [1234]),
        (CONTENT, [800_000]),
        (CONTENT + b"more", [800_004, 0]),
        (OTHER[:1234], [1234, 0]),
    ],
    ids=["part", "whole", "too long", "another file"],
)
def test_what_an_earlier_version_left_is_used_if_it_is_sound(server, left, starts):
    server.partial.mkdir(parents=True)
    (server.partial / "tmpk3x9").write_bytes(left)
    assert fetch(server) == starts


def test_a_server_that_stays_busy_ends_the_run_and_the_next_resumes(server):
    assert "HTTP 503" in refusal(server, CUT, *[Answer(503)] * 20)
    assert server.waits == [0, 1, 3, 7, 15, 31]
    assert fetch(server) == [700_000]


def test_starting_over_is_not_progress(server):
    answers = [Answer(ranges=False, cut=cut) for cut in [2000, 1000] * 20]
    assert "broken" in refusal(server, *answers)
    assert len(server.starts) == 7


@pytest.mark.parametrize("status", [403, 404, 416])
def test_a_lasting_refusal_is_not_repeated(server, status):
    assert f"HTTP {status}" in refusal(server, Answer(status))
    assert server.starts == [0]


@pytest.mark.parametrize("status", [403, 429, 503])
def test_retry_after_in_seconds_is_kept_and_announced(server, capsys, status):
    fetch(server, busy("120", status))
    assert server.waits == [120]
    assert "Trying again in 120 s" in capsys.readouterr().err


def test_retry_after_may_be_a_date(server):
    fetch(server, busy(email.utils.formatdate(time.time() + 300, usegmt=True)))
    assert server.waits == [pytest.approx(300, abs=10)]


@pytest.mark.parametrize("value", ["soon", "-5", "Wed, 21 Oct 2015 07:28:00 GMT"])
def test_a_retry_after_that_is_past_or_unreadable_gets_the_usual_wait(server, value):
    fetch(server, busy(value))
    assert server.waits == [1]


def test_a_long_retry_after_ends_the_run_at_once(server):
    assert "Retry-After: 86400" in refusal(server, busy("86400"))
    assert (server.starts, server.waits) == ([0], [])


@pytest.mark.parametrize(("first", "starts"), [(Answer(), [0]), (CUT, [0, 700_000, 0])])
def test_a_wrong_file_is_refused_and_kept_whole(server, first, starts):
    error = refusal(server, first._replace(content=OTHER), *[Answer(content=OTHER)] * 9)
    assert hashlib.sha256(OTHER).hexdigest() in error
    assert server.partial.with_name("rejected-rows.tar").read_bytes() == OTHER
    assert server.starts == starts


def test_a_file_that_cannot_grow_is_named_and_later_resumed(server):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, limits[1]))  # fails as a full disk does
    try:
        error = refusal(server)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "WILDTAB_CACHE" in error
    assert server.starts == [0]
    assert fetch(server) == [600_000]
