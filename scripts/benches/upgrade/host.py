"""A host: one `run` keeps the certificates of two nginx servers in mutual TLS, and of their client."""

import http.client
import json
import os
import shutil
import ssl
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

from common import CERTWHEEL, LAB, wait_for
from soak.clients import CERTIFICATE, TIMEOUT, Failed, causes

from .site import OLD_TREE, Site, run

HOME: Path = LAB / "host"
PORTS: dict[str, int] = {"web": 18443, "api": 18444}


def call(port: int) -> str:
    """Reads the client's files anew, and gives the leaf that was served."""
    with causes():
        context = ssl.create_default_context(cafile=HOME / "client/ca.crt")
        # One folder for both reads of the file, as a swap could come between its chain and its key.
        context.load_cert_chain((HOME / "client/tls-combined.pem").resolve())
        with closing(http.client.HTTPSConnection("127.0.0.1", port, timeout=TIMEOUT, context=context)) as connection:
            connection.request("GET", "/")
            leaf: bytes = connection.sock.getpeercert(binary_form=True)
            response = connection.getresponse()
            body = response.read().decode()
    # nginx finishes the handshake with a client that it does not trust, and then answers 400.
    if response.status != 200:
        raise Failed(CERTIFICATE, body)
    return leaf.hex()


def start(name: str, *command: str) -> subprocess.Popen[bytes]:
    with open(LAB / f"log/host-{name}.log", "a") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


class Host(Site):
    name = "host"
    scope = f"--config {HOME}/certwheel.json --state {HOME}/state"
    laggard = "api"

    def install(self) -> None:
        certificates: dict[str, dict[str, object]] = {
            name: {
                "names": [f"{name}.test", "127.0.0.1"],
                "usages": ["server"],
                "store": [{"files": {"dir": f"{name}/server-tls"}}],
                "reload": [{"signal": {"pidFile": f"{name}/nginx.pid"}}],
                "verify": [{"address": f"127.0.0.1:{port}"}],
            }
            for name, port in PORTS.items()
        }
        store = {"files": {"dir": "client", "formats": {"combined": {}, "pkcs12": {}}}}
        certificates["client"] = {"subject": "CN=client", "usages": ["client"], "store": [store], "minProof": "assumed"}
        for entry in certificates.values():
            entry["source"] = {"ca": self.round.ca}
        HOME.mkdir()
        (HOME / "certwheel.json").write_text(json.dumps({"version": 1, "certificates": certificates}))
        self.certwheel(f"run --once {self.scope}")

        conf = (OLD_TREE / "examples/mutual-tls/nginx.conf").read_text()
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        for name, port in PORTS.items():
            (HOME / name / "nginx.conf").write_text(conf.replace("8443", str(port)))
            self.servers[name] = start(name, "nginx", "-p", str(HOME / name), "-c", "nginx.conf", "-e", "stderr")
            self.add_client(f"mutual TLS to {name}", partial(call, port), self.spoil)
        self.keeper: subprocess.Popen[bytes] = start("old", self.binary, "run", *self.scope.split())

    def signal_laggard(self, signal: str) -> None:
        run(f"kill -{signal} {self.servers[self.laggard].pid}")

    def trusted(self) -> str:
        return (HOME / "client/ca.crt").read_text()

    def stop(self) -> None:
        self.keeper.terminate()
        assert self.keeper.wait(30) == 0, f"`run` exited {self.keeper.returncode} when it was told to stop"

    def take_over(self) -> None:
        self.stop()
        stage = self.ask(f"ca status {self.scope}")["stage"]
        assert stage == self.round.stage, f"the old release stopped in {stage}"
        self.binary = CERTWHEEL
        self.keeper = start("new", self.binary, "run", *self.scope.split())

        def keeps_all() -> bool:
            self.check_processes()
            return all(one["running"] for one in self.ask(f"status {self.scope}")["certificates"])

        wait_for(keeps_all, 0.2)

    def check_processes(self) -> None:
        for name, process in {"`run`": self.keeper, **self.servers}.items():
            assert process.poll() is None, f"{name} ended by itself, with {process.returncode}"

    def spoil(self) -> None:
        # A live `run` would repair the file.
        self.stop()
        os.replace(shutil.copy(LAB / "pki/ca.crt", HOME / "other.crt"), HOME / "client/ca.crt")
