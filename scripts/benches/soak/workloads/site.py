"""What the workloads on the host share: a folder with a server, its client and their certwheel."""

import json
from pathlib import Path
from typing import Any

from common import CERTWHEEL, LAB, PROJECT, shell, wait_for

from ..evidence import down, lost
from ..host_client import HostClient
from ..processes import Supervised, start_server
from ..world import NEW_KEY, Route, Subject, World, certwheel

Entry = dict[str, object]


class Site:
    def __init__(self, world: World, name: str, port: int) -> None:
        self.world: World = world
        self.name: str = name
        self.port: int = port
        self.folder: Path = LAB / "sites" / name
        self.folder.mkdir(parents=True)
        self.scope: str = f"--state {self.folder}/state"
        self.daemons: list[Supervised] = []
        self.records: list[str] = []

    def add_example(self, path: str) -> None:
        """With this site's ports."""
        text = (PROJECT / "examples" / path).read_text()
        text = text.replace(":8443", f":{self.port}").replace(":8444", f":{self.port + 1}")
        (self.folder / Path(path).name).write_text(text)

    def server(self, **more: object) -> Entry:
        store, verify = [{"files": {"dir": "server-tls"}}], [{"address": f"127.0.0.1:{self.port}"}]
        return {"names": ["localhost"], "store": store, "verify": verify, **more}

    def nginx(self, **more: object) -> Entry:
        return self.server(reload=[{"signal": {"pidFile": "nginx.pid"}}], **more)

    def client(self, **more: object) -> Entry:
        """`HostClient` reads its files for each call, so to be stored is to be in use."""
        store = [{"files": {"dir": "client-tls"}}]
        return {"names": ["client.example.test"], "store": store, "minProof": "assumed", **more}

    def configure(self, daemon: str, certificates: dict[str, Entry]) -> None:
        draft = self.folder / "draft"
        draft.write_text(json.dumps({"version": 1, "certificates": certificates}))
        draft.replace(self.folder / f"{daemon}.json")

    def keep(
        self, daemon: str, certificates: dict[str, Entry], *more: str, state: str = "state", **variables: str
    ) -> None:
        """Starts `run`, and waits for its first files."""
        self.configure(daemon, certificates)
        flags = ["--config", f"{self.folder}/{daemon}.json", "--state", f"{self.folder}/{state}"]
        self.supervise(Supervised(daemon, "run", *flags, *more, variables=variables))
        self.world.scopes.append(" ".join(flags))
        for entry in certificates.values():
            store: Any = entry["store"]
            wait_for((self.folder / store[0]["files"]["dir"] / "tls.crt").exists, 0.1, 60)

    def supervise(self, daemon: Supervised) -> None:
        self.daemons.append(daemon)
        self.world.daemons.append(daemon)

    def start_nginx(self, example: str = "mutual-tls") -> None:
        self.add_example(f"{example}/nginx.conf")
        start_server(f"{self.name}-nginx", "nginx -p . -c nginx.conf -e stderr", self.folder)

    def add_record(self, store: str, state: str = "state") -> None:
        """Offers the record of the certificate that is stored in this folder as one to lose."""

        def lose() -> bool:
            records = list((self.folder / state).glob(f"cert.*{store}-*"))
            for record in records:
                record.unlink(missing_ok=True)
            return bool(records)

        self.records.append(f"the record of {self.name}/{store}")
        self.world.host_records[self.records[-1]] = lose

    def add_subject(self, title: str, client: HostClient | None = None, store: str = "server-tls") -> None:
        """Both sides are renewed together, and the server's leaves are counted."""
        client = client or HostClient(self.port, self.folder / "client-tls")
        needs = tuple(down(daemon.name) for daemon in self.daemons)
        self.world.subjects.append(
            Subject(
                title,
                self.scope,
                [client],
                self.renew,
                lambda: spoil(client),
                stored=(self.folder / store / "tls.crt").read_text,
                route=Route((*needs, *map(lost, self.records)), needs),
            )
        )

    def renew(self, _: int) -> None:
        certwheel(f"renew {self.scope}")

    def roots(self) -> set[str]:
        """All that either side has stored."""
        bundles = "".join((self.folder / side / "ca.crt").read_text() for side in ("server-tls", "client-tls"))
        return {pem.strip() for pem in bundles.split("-----END CERTIFICATE-----")} - {""}

    def ca_status(self) -> Any:
        return self.ask("ca status --of server")

    def ask(self, command: str) -> Any:
        """Its answer, whatever its exit code."""
        return json.loads(shell(f"{CERTWHEEL} {command} --json {self.scope} 2>/dev/null; true") or "{}")


def spoil(client: HostClient) -> None:
    """In mutual TLS the server must refuse a stranger. Otherwise the client must refuse the server."""
    stem = (client.folder / "ca.crt").resolve().with_name("tls" if client.is_mutual else "ca")
    shell(f"openssl req -x509 {NEW_KEY} -subj /CN=stranger -keyout {stem}.key -out {stem}.crt 2>/dev/null")
