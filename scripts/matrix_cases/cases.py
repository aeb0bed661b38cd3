"""What each kind of case does, and what it expects."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .servers import SERVERS, Server
from .site import CERTWHEEL, PATIENCE, Failed, Site, wait_for
from .stage import SETTLE, Stage
from .traffic import Oracle, Traffic, Verdict

ROTATIONS: int = 3
LEAST_CALLS: int = 20
# Time for a whole rotation, had nothing held it.
HOLD: int = 5 * SETTLE


@dataclass(frozen=True)
class Case:
    server: Server
    is_recipe: bool
    has_bridge: bool

    @property
    def name(self) -> str:
        kind = "recipe" if self.is_recipe else "partial"
        bridge = "bridge" if self.has_bridge else "no-bridge"
        return f"{self.server.name}/{kind}/{bridge}"


CASES: list[Case] = [Case(server, is_recipe, has_bridge) for server in SERVERS for is_recipe in (True, False) for has_bridge in (True, False)]


@dataclass
class Result:
    traffic: Traffic | None = None
    verdict: Verdict | None = None
    roots_proof: str | None = None
    shown_by: str | None = None
    seconds: float = 0
    faults: list[str] = field(default_factory=list)
    logs: str = ""

    def expect(self, condition: object, fault: str) -> None:
        if not condition:
            self.faults.append(fault)

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Failed as error:
            self.faults.append(str(error))


def rotates(case: Case, stage: Stage, result: Result) -> None:
    """With its recipe, the server follows each rotation."""
    roots = set(stage.stored("ca.crt"))
    for number in range(1, ROTATIONS + 1):
        if not stage.rotate(PATIENCE):
            raise Failed(f"rotation {number} did not end: {stage.site.run(CERTWHEEL, 'status').stdout}")
        wait_for("the old root to leave the store", lambda: len(stage.stored("ca.crt")) == 1)
        stage.wait_until_well()
        roots.update(stage.stored("ca.crt"))
        # A call that hangs can outlast a whole rotation, and so miss its restart.
        if result.traffic:
            result.traffic.note_listener()
    result.expect(len(roots) == ROTATIONS + 1, f"the store held {len(roots)} roots over {ROTATIONS} rotations")
    chain = stage.stored("tls.crt")
    result.expect(len(chain) == 1 + case.has_bridge, f"the stored chain has {len(chain)} certificate(s)")
    wait_for("the stored leaf to be served", stage.serves_stored_leaf)
    stage.wait_until_well()
    result.roots_proof = stage.status().get("rootsProof")
    result.expect(result.roots_proof == "verified", f"rootsProof is {result.roots_proof}, not verified")


def holds(case: Case, stage: Stage, result: Result) -> None:
    """A server that keeps its first roots holds the rotation, and is named for it."""
    # The bridge hides one rotation that should have held, so go on to where the client would fail.
    ended = 0
    while ended < 2 and stage.rotate(HOLD):
        ended += 1
    result.expect(ended == 0, f"{ended} rotation(s) ended, though the server never loaded a new root")
    if ended == 0:
        wait_for("the refusal to be seen", lambda: stage.status().get("rootsProof") == "refused")
        # A new leaf beside old roots is what makes such a server look well.
        if case.server.reloads_leaf:
            wait_for("the stored leaf to be served", stage.serves_stored_leaf)
        else:
            result.expect(not stage.serves_stored_leaf(), "the server loaded a new leaf with no restart")

    status, ca, name = stage.status(), stage.ca_status(), case.server.certificate
    result.roots_proof = status.get("rootsProof")
    result.expect(result.roots_proof == "refused", f"rootsProof is {result.roots_proof}, not refused")
    result.expect(status["state"] == "stale", f"{name} is {status['state']}, not stale")
    result.expect(ca["stage"] == "Spreading", f"the CA is {ca['stage']}, not Spreading")
    blockers = [blocker["name"] for blocker in ca["blockers"]]
    result.expect(blockers == [name], f"the blockers are {blockers}, not {name} alone")

    shown = stage.site.run(CERTWHEEL, "status")
    result.expect(shown.returncode == 1, f"status exits {shown.returncode}, not 1")
    is_named = any(name in line and stage.site.address in line for line in shown.stdout.splitlines())
    result.expect(is_named, f"no line of status names {name} and {stage.site.address}")


def judge_calls(case: Case, traffic: Traffic, verdict: Verdict, result: Result) -> None:
    if traffic.failures:
        result.faults.append(f"{len(traffic.failures)} call(s) failed, the first with: {traffic.failures[0][-500:]}")
    if verdict.violations:
        result.faults.append(f"{len(verdict.violations)} call(s) failed while status exited 0, the first: {verdict.violations[0][-500:]}")
    result.expect(traffic.successes >= LEAST_CALLS, f"only {traffic.successes} call(s) succeeded")
    result.expect(verdict.calls > 0, "the oracle made no call")
    if case.is_recipe:
        result.expect(verdict.green > 0, "the oracle never saw status exit 0")
    if case.is_recipe and not case.server.reloads_roots:
        result.expect(traffic.restarts >= ROTATIONS, f"the server restarted only {traffic.restarts} time(s)")
    else:
        result.expect(traffic.restarts == 0, f"the server restarted {traffic.restarts} time(s)")
        result.expect(verdict.failures == 0, f"{verdict.failures} of the oracle's calls failed")


def play(case: Case, site: Site, result: Result) -> None:
    stage = Stage(site, case.server)
    stage.configure(case.has_bridge)
    stage.start(loads_roots=case.is_recipe)
    result.expect(not stage.serves_a_stranger(), "the server let in a client of another CA")
    result.shown_by = "names" if stage.names_its_roots() else "probe"

    refusals = stage.logged_refusals()
    oracle = Oracle(site, stage.client)
    traffic = result.traffic = Traffic(site, stage.client)
    # What the calls met is worth knowing even if the rotations went wrong.
    with result.noting_failure():
        (rotates if case.is_recipe else holds)(case, stage, result)
    # The last state gets its share of calls too, and a slow machine makes up its count.
    traffic.wait_for_more(max(LEAST_CALLS // 2, LEAST_CALLS - traffic.successes))
    traffic.stop()
    result.verdict = oracle.stop()
    judge_calls(case, traffic, result.verdict, result)
    result.expect(stage.logged_refusals() == refusals, "the server logged that it refused a client")


def run(case: Case, keep: bool) -> Result:
    result, site, began = Result(), Site(), time.monotonic()
    try:
        with site.cleanup:
            with result.noting_failure():
                play(case, site, result)
            result.logs = site.log_tails()
    finally:
        if keep:
            print(f"kept {site.folder}")
        else:
            shutil.rmtree(site.folder)
    result.seconds = time.monotonic() - began
    return result
