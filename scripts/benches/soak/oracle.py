"""Holds each certificate's `status` against its own client, with the oracle that the tests use."""

import itertools
import json
import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from common import CERTWHEEL

from .clients import CERTIFICATE
from .traffic import Traffic

ORACLE: str = os.environ["CERTWHEEL_ORACLE"]
# The oracle shares two cores with a cluster.
PAUSE: str = "sleep 0.5"


@dataclass(frozen=True)
class Verdict:
    green: int
    violations: int


class Watch:
    """The oracle runs commands, and the calls are functions of this process. So they are served over HTTP."""

    def __init__(self, traffic: Traffic) -> None:
        calls: Iterator[Callable[[], str | None]] = itertools.cycle(traffic.subject.calls)

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                failure = traffic.count(next(calls))
                # The soak kills servers, which no certificate can help.
                self.send_response(500 if failure and failure.cause == CERTIFICATE else 200)
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        self.server: ThreadingHTTPServer = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        status: str = f"{PAUSE}; {CERTWHEEL} status {traffic.subject.scope}"
        client: str = f"curl -fsS http://127.0.0.1:{self.server.server_port}/"
        self.process: subprocess.Popen[str] = subprocess.Popen(
            [ORACLE, status, client], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def finish(self) -> Verdict:
        report = json.loads(self.process.communicate()[0])
        self.server.shutdown()
        return Verdict(report["green"], len(report["violations"]))
