"""Holds each certificate's `status` against its own client, with the oracle that the tests use."""

import itertools
import json
import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from common import CERTWHEEL

from .clients import CERTIFICATE, Failed
from .workloads import Subject

ORACLE: str = os.environ["CERTWHEEL_ORACLE"]
# The oracle shares two cores with a cluster.
PAUSE: str = "sleep 0.5"


class Watch:
    """The oracle runs commands, and the calls are functions of this process. So they are served over HTTP."""

    def __init__(self, subject: Subject) -> None:
        self.subject: Subject = subject
        calls: Iterator[Callable[[], object]] = itertools.cycle(subject.calls)

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                status: int = 200
                try:
                    next(calls)()
                except Failed as failure:
                    # The soak kills servers, which no certificate can help.
                    status = 500 if failure.cause == CERTIFICATE else 200
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        self.server: ThreadingHTTPServer = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        status: str = f"{PAUSE}; {CERTWHEEL} status {subject.scope}"
        client: str = f"curl -fsS --noproxy '*' http://127.0.0.1:{self.server.server_port}/"
        self.process: subprocess.Popen[str] = subprocess.Popen([ORACLE, status, client], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def finish(self) -> dict[str, Any]:
        report, _ = self.process.communicate()
        self.server.shutdown()
        return json.loads(report)
