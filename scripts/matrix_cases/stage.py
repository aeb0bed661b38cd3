"""A server and its client under one CA: setting them up, and looking at them."""

import json
import re
import shlex
import shutil
from typing import Any

from .servers import Server
from .site import CERTWHEEL, Failed, Site, end, wait_for

SETTLE: int = 1
STALE_ROOTS: str = "stale-ca.crt"


def certificates(text: str) -> list[str]:
    return re.findall(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", text, re.DOTALL)


class Stage:
    def __init__(self, site: Site, server: Server) -> None:
        self.site: Site = site
        self.server: Server = server
        # Entering the set's own folder keeps a swap from falling between the client's reads.
        self.client: str = self._client_in("client-tls/..data")

    def _client_in(self, folder: str) -> str:
        return f"cd -P {folder} && exec {self.site.with_own_ports(self.server.client)}"

    def configure(self, has_bridge: bool) -> None:
        """Takes the recipe from examples/, and shortens its waits."""
        site, server = self.site, self.server
        site.copy(server.example, server.config, *server.files)
        site.copy("mutual-tls", "client.yaml")
        source = json.dumps({"ca": {"settle": f"{SETTLE}s", "bridge": has_bridge}})
        site.set_key(server.config, "source", source)
        site.set_key("client.yaml", "source", source)
        if "verifyTimeout:" in site.read(server.config):
            site.set_key(server.config, "verifyTimeout", "1s")
        server.prepare(site)

    def start(self, loads_roots: bool) -> None:
        site, server = self.site, self.server
        command = shlex.split(site.with_own_ports(server.command))
        as_child = server.is_child and loads_roots
        if not loads_roots:
            site.set_key(server.config, "escalate", None)
        site.start("certwheel-server", CERTWHEEL, "run", "--config", server.config, *(["--", *command] if as_child else []))
        site.start("certwheel-client", CERTWHEEL, "run", "--config", "client.yaml")
        wait_for("the first files", lambda: site.has(f"{server.store}/ca.crt") and site.has("client-tls/ca.crt"))
        if server.roots_named_in and not loads_roots:
            site.write(STALE_ROOTS, site.read(f"{server.store}/ca.crt"))
            site.replace(server.roots_named_in, f"{server.store}/ca.crt", STALE_ROOTS)
        if not as_child:
            site.start(server.name, *command, user=server.user)
        wait_for("a first call to succeed", lambda: site.run("sh", "-c", self.client).returncode == 0)
        self.wait_until_well()

    def serves_a_stranger(self) -> bool:
        """Whether a client of another CA gets in. If so, the case would show nothing."""
        site = self.site
        site.must(CERTWHEEL, "run", "client", "--once", "--state", "stranger-state", "--out", "stranger")
        shutil.copyfile(site.folder / "client-tls/ca.crt", site.folder / "stranger/..data/ca.crt")
        stranger = site.start("stranger", "sh", "-c", self._client_in("stranger/..data"))
        wait_for("a client of another CA to get its answer", lambda: stranger.poll() is not None or self.logged_refusals())
        is_served = stranger.poll() == 0
        end(stranger)
        return is_served

    def wait_until_well(self) -> None:
        wait_for("status to exit 0", lambda: self.site.run(CERTWHEEL, "status").returncode == 0)

    def rotate(self, seconds: int) -> bool:
        return self.site.run(CERTWHEEL, "ca", "rotate", "--wait", "--timeout", f"{seconds}s").returncode == 0

    def _ask(self, *command: str) -> dict[str, Any]:
        result = self.site.run(CERTWHEEL, *command, "--json")
        try:
            return dict(json.loads(result.stdout))
        except ValueError as error:
            raise Failed(f"{' '.join(command)} printed no JSON: {result.stderr}") from error

    def status(self) -> dict[str, Any]:
        """Of the server's certificate."""
        entries: list[dict[str, Any]] = self._ask("status")["certificates"]
        return next(entry for entry in entries if entry["name"] == self.server.certificate)

    def ca_status(self) -> dict[str, Any]:
        return self._ask("ca", "status")

    def stored(self, name: str) -> list[str]:
        return certificates(self.site.read(f"{self.server.store}/{name}"))

    def logged_refusals(self) -> int:
        words = self.server.logs_refusal_as
        return self.site.read(f"{self.server.name}.log").count(words) if words else 0

    def _handshake(self) -> str:
        """What OpenSSL's client sees of the server."""
        starttls = ["-starttls", self.server.starttls] if self.server.starttls else []
        identity = "client-tls/tls-combined.pem"
        return self.site.run("openssl", "s_client", "-connect", self.site.address, "-cert", identity, *starttls).stdout

    def serves_stored_leaf(self) -> bool:
        return certificates(self._handshake())[:1] == self.stored("tls.crt")[:1]

    def names_its_roots(self) -> bool:
        return "Acceptable client certificate CA names" in self._handshake()
