"""One site's way from the old release to the new one, and what must hold at each step."""

import hashlib
import re
import ssl
import time
import traceback
from collections.abc import Callable
from typing import Any

from common import wait_for
from soak.clients import CERTIFICATE, Failed

from .site import SETTLE, Site
from .tally import Tally

CONTROL: str = "control: broken trust"
PATIENCE: str = "--wait --timeout 3m"


def fingerprints(bundle: str) -> set[str]:
    blocks = re.findall(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", bundle, re.DOTALL)
    return {hashlib.sha256(ssl.PEM_cert_to_DER_cert(block)).hexdigest() for block in blocks}


def roots(ca: Any) -> set[str]:
    return {root["fingerprint"] for root in ca["roots"]}


def eventually(check: Callable[[], object]) -> None:
    """Repeats a check until it holds. If it never does, its own complaint is the report."""
    deadline = time.monotonic() + 120
    while True:
        try:
            check()
            return
        except (AssertionError, Failed):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.2)


class Story:
    def __init__(self, site: Site) -> None:
        self.site: Site = site
        self.scopes: tuple[str, ...] = (site.scope, *site.other_scopes)
        self.tally: Tally | None = None
        self.errors: list[str] = []

    def ca(self, scope: str = "") -> Any:
        return self.site.ask(f"ca status {scope or self.site.scope}")

    def leaves(self, scope: str) -> dict[str, str]:
        return {one["name"]: one["fingerprint"] for one in self.site.ask(f"status {scope}")["certificates"]}

    def stored(self) -> list[object]:
        """What an upgrade must leave as it is."""
        cas = [self.ca(scope) for scope in self.scopes]
        return [[(ca["stage"], ca["since"], roots(ca)) for ca in cas], [self.leaves(scope) for scope in self.scopes]]

    def check_well(self) -> None:
        for scope in self.scopes:
            self.site.certwheel(f"status {scope}")

    def check_held(self) -> None:
        ca = self.ca()
        found = ca["stage"], [blocker["name"] for blocker in ca["blockers"]]
        assert found == (self.site.round.stage, [self.site.laggard]), f"not held by the laggard alone: {ca}"

    def check_steady(self, root: set[str]) -> None:
        ca, trusted = self.ca(), fingerprints(self.site.trusted())
        assert (ca["stage"], roots(ca), trusted) == ("Steady", root, root), f"not at rest on {root}: {ca}, {trusted}"
        self.check_well()

    def begin_rotation(self) -> set[str]:
        """Leaves it held in the round's stage, however slow the upgrade is. Gives the root that it leads to."""
        old = roots(self.ca())
        if self.site.round.stage == "Spreading":
            self.site.signal_laggard("STOP")
        self.site.certwheel(f"ca rotate {self.site.scope}")
        if self.site.round.stage == "Reissuing":
            # While `Spreading` settles, the laggard has the new root and not yet a leaf under it.
            wait_for(lambda: (ca := self.ca())["stage"] != "Steady" and bool(ca["movesAt"]), 0.1)
            self.site.signal_laggard("STOP")
        eventually(self.check_held)
        both = roots(self.ca())
        assert len(both) == 2 and old < both and fingerprints(self.site.trusted()) == both, f"{old} became {both}"
        return both - old

    def take_over(self) -> None:
        before, trusted = self.stored(), fingerprints(self.site.trusted())
        self.site.take_over()
        # Only time can show that a gate stays shut: one that had lost its blocker would open after `settle`.
        until = time.monotonic() + 2 * SETTLE
        wait_for(lambda: self.ca()["stage"] != self.site.round.stage or time.monotonic() > until, 0.5)
        self.check_held()
        after = self.stored()
        assert after == before, f"the takeover changed a stage, a root or a leaf:\n{before}\n{after}"
        assert fingerprints(self.site.trusted()) == trusted, "the takeover changed the clients' roots"

    def rotate(self) -> None:
        for scope in self.scopes:
            old = roots(self.ca(scope))
            self.site.certwheel(f"ca rotate {PATIENCE} {scope}")
            assert not old & roots(self.ca(scope)), f"`ca rotate {scope}` kept the root"
        eventually(lambda: self.check_steady(roots(self.ca())))

    def renew(self, tally: Tally) -> None:
        # So that the clients have seen the present leaves, and any other is a new one.
        tally.wait_for_calls()
        stored, seen = self.leaves(self.site.scope), tally.leaves()
        self.site.certwheel(f"renew {PATIENCE} {self.site.scope}")
        kept = stored.items() & self.leaves(self.site.scope).items()
        assert not kept, f"`renew` kept {kept}"
        wait_for(lambda: all(count > seen[name] for name, count in tally.leaves().items()), 0.1)
        eventually(self.check_well)

    def control(self, tally: Tally) -> None:
        """A check that cannot fail shows nothing, so the same traffic must notice broken trust."""
        for client in self.site.clients:
            client.spoil()

        def all_failed() -> None:
            blind = [name for name, calls in tally.fresh().items() if not calls[CERTIFICATE]]
            assert not blind, f"with their trust broken, these did not fail by a certificate: {blind}"

        eventually(all_failed)

    def phases(self, tally: Tally) -> None:
        site = self.site
        with tally.phase(f"old release, into {site.round.stage}"):
            root = self.begin_rotation()
        with tally.phase("takeover", excused=site.calling_certwheel):
            self.take_over()
        with tally.phase("the rotation finishes"):
            site.signal_laggard("CONT")
            eventually(lambda: self.check_steady(root))
        with tally.phase("another CA rotation"):
            self.rotate()
        with tally.phase("renewals"):
            self.renew(tally)
            self.renew(tally)
            site.check_processes()
        if steps := site.replacements():
            with tally.phase("new sidecars, one by one"):
                for step in steps:
                    step()
                    eventually(self.check_well)
                    tally.wait_for_calls()
            with tally.phase("renewals by new sidecars"):
                self.renew(tally)
                site.check_processes()
        with tally.phase(CONTROL):
            self.control(tally)

    def tell(self) -> None:
        try:
            self.site.install()
            eventually(self.check_well)
            # A Service takes a moment to reach its pods. From here on every call counts.
            eventually(lambda: [call() for client in self.site.clients for call in client.calls])
            self.tally = Tally(self.site.name, self.site.clients)
            self.phases(self.tally)
        except Exception:
            self.errors.append(traceback.format_exc())
        finally:
            if self.tally:
                self.tally.over.set()

    def misses(self) -> list[str]:
        phases = [phase for phase in (self.tally.phases if self.tally else []) if phase.title != CONTROL]
        return [miss for phase in phases for miss in phase.misses()] + self.errors
