"""A real Vault, and nginx in mutual TLS under one of its mounts, whose root is replaced again and again."""

import json
import time
from pathlib import Path
from typing import Any

from common import CERTWHEEL, LAB, shell, wait_for

from ..processes import start_server
from ..world import PATIENCE, World, attempt
from .site import Site

ADDRESS: str = "127.0.0.1:8200"
FOLDER: Path = LAB / "vault"
CURL: str = f"curl -sS --fail-with-body --cacert {FOLDER}/vault-ca.pem -H 'X-Vault-Token: root'"
TEN_YEARS: str = "87600h"


def call(method: str, path: str, **body: object) -> Any:
    return json.loads(shell(f"{CURL} -X {method} -d @- https://{ADDRESS}/v1/{path}", json.dumps(body)) or "{}")


def start() -> None:
    FOLDER.mkdir()
    flags = f"-dev-tls -dev-tls-cert-dir=. -dev-root-token-id=root -dev-no-store-token -dev-listen-address={ADDRESS}"
    start_server("vault-server", f"vault server {flags}", FOLDER)
    wait_for(lambda: "cubbyhole" in (attempt(f"{CURL} https://{ADDRESS}/v1/sys/mounts") or ""), 0.5)
    call("POST", "sys/policy/sign", policy='path "+/sign/web" {capabilities = ["update"]}')
    (FOLDER / "token").write_text(call("POST", "auth/token/create", policies=["sign"])["auth"]["client_token"])


def new_root(mount: str) -> str:
    """Gives its id. It signs only if it is the mount's first."""
    name = f"vault-{time.time_ns()}"
    made = call("POST", f"{mount}/root/rotate/internal", common_name=name, key_type="ec", ttl=TEN_YEARS)
    return made["data"]["issuer_id"]


def add_mount(world: World, mount: str) -> dict[str, object]:
    """Gives it as a source."""
    call("POST", f"sys/mounts/{mount}", type="pki", config={"max_lease_ttl": TEN_YEARS})
    new_root(mount)
    call("POST", f"{mount}/roles/web", allowed_domains="example.test", allow_subdomains=True, key_type="any")
    login = {"tokenFile": f"{FOLDER}/token"}
    source = {"url": f"https://{ADDRESS}", "ca": f"{FOLDER}/vault-ca.pem", "mount": mount, "role": "web"}
    return {"vault": {**source, "login": login, **world.staging}}


def add(world: World) -> None:
    site, source = Site(world, "vault", 9040), add_mount(world, "pki")
    site.keep("vault", {"server": site.nginx(source=source), "client": site.client(source=source)})
    site.start_nginx()
    site.add_record("server-tls")
    site.add_subject("Vault")

    def is_spread() -> bool:
        status = site.ca_status()
        return status.get("stage") == "Spreading" and not status["blockers"]

    def look() -> None:
        """A renewal has certwheel look at Vault now, and not within a minute and a half."""
        attempt(f"{CERTWHEEL} renew {site.scope}")

    def rotate() -> None:
        """The new root is listed first, and signs once every consumer has it."""
        before, former = site.roots(), call("GET", "pki/issuer/default/json")["data"]["issuer_id"]
        following = new_root("pki")
        look()
        wait_for(is_spread, 1, PATIENCE)
        call("POST", "pki/root/replace", default=following)
        look()
        wait_for(lambda: site.ca_status().get("stage") == "Steady", 1, PATIENCE)
        call("DELETE", f"pki/issuer/{former}")
        look()
        wait_for(lambda: site.roots().isdisjoint(before), 1, PATIENCE)

    world.cas["Vault's root"] = rotate
