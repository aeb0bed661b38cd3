"""A hub with many simulated hosts and a real one: at rest, and through a CA rotation.

    fleet.py CERTWHEEL HOSTS SECONDS_OF_REST
"""

import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

CERTWHEEL: str = os.path.realpath(sys.argv[1])
HOSTS: int = int(sys.argv[2])
REST: int = int(sys.argv[3])
SIMULATOR: Path = Path(__file__).resolve().with_name("hosts.go")
REAL_HOST: str = "h00000"
HOSTS_OF_INVITATION: int = 1000
# The generations of a new CA: Steady, Spreading, Reissuing, and Steady again.
STAGES: range = range(4)
PATIENCE: int = 900

Record = dict[str, Any]


def certwheel(*arguments: str, given: str = "") -> str:
    done = subprocess.run([CERTWHEEL, *arguments], input=given, text=True, capture_output=True)
    assert done.returncode == 0, f"{arguments}: {done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout


def wait_for(condition: Callable[[], object], pause: float = 0.1, seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)


class Process:
    def __init__(self, stack: ExitStack, command: list[str], **streams: Any) -> None:
        self.process = stack.enter_context(subprocess.Popen(command, text=True, **streams))
        stack.callback(self.process.kill)

    def figure(self, file: str, key: str) -> int:
        lines = Path(f"/proc/{self.process.pid}/{file}").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(key))

    def memory(self) -> str:
        resident, anonymous, peak = (self.figure("status", key) / 1024 for key in ("VmRSS", "RssAnon", "VmHWM"))
        return f"{resident:.1f} MiB resident, {anonymous:.1f} MiB anonymous, {peak:.1f} MiB at the peak"

    def cpu(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Daemon(Process):
    """Returns once its log says `ready`."""

    def __init__(self, stack: ExitStack, state: str, ready: str, *arguments: str) -> None:
        self.state: str = state
        self.log: Path = Path(f"{state}.log")
        with self.log.open("w") as log:
            super().__init__(stack, [CERTWHEEL, *arguments, "--state", state], stderr=log)
        wait_for(lambda: ready in self.log.read_text() or self.process.poll() is not None, seconds=30)
        assert self.process.poll() is None, self.log.read_text()


class Hub(Daemon):
    def __init__(self, stack: ExitStack, state: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        Path("hub.yaml").write_text("version: 1\nsource: {ca: {settle: 0s}}\n")
        super().__init__(stack, state, "the hub is at", "serve", "--listen", address, "--config", "hub.yaml")

    def run(self, *arguments: str) -> str:
        return certwheel(*arguments, "--state", self.state)

    def invite(self) -> str:
        return self.run("invite", "h*", "--count", str(HOSTS_OF_INVITATION)).strip()

    def files(self) -> set[tuple[Path, int]]:
        """With the folder itself, whose time shows a file that came and went."""
        return {(path, path.stat().st_mtime_ns) for path in [Path(self.state), *Path(self.state).rglob("*")]}


class Host(Daemon):
    """Without a hub it has the built-in CA."""

    def __init__(self, stack: ExitStack, state: str, hub: Hub | None) -> None:
        if hub:
            certwheel("join", "-", "--name", REAL_HOST, "--state", state, given=hub.invite())
        super().__init__(stack, state, "is valid until", "run", REAL_HOST, "--out", f"{state}-tls", "--min-proof", "assumed")
        self.file: Path = next(Path(state).glob("cert.*.json"))

    def record(self) -> Record:
        return json.loads(self.file.read_text())


class Simulator(Process):
    def __init__(self, stack: ExitStack, plan: dict[str, Any]) -> None:
        super().__init__(stack, ["./hosts"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        print(json.dumps(plan), file=self.process.stdin, flush=True)

    def counts(self) -> Counter[str]:
        print("{}", file=self.process.stdin, flush=True)
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert line, "the simulator has ended"
        return Counter(json.loads(line))


def rehearse() -> tuple[str, list[Record]]:
    """Takes a real host through a rotation. Gives its record's id, and its last record of each stage."""
    with ExitStack() as stack:
        hub = Hub(stack, "first-hub")
        host = Host(stack, "first-host", hub)
        # The two leaves must not end in the same second, or a template could not tell them apart.
        time.sleep(1.1)
        records: dict[int, Record] = {0: host.record()}

        def has_finished() -> bool:
            record = host.record()
            records[record["authority"]["generation"]] = record
            return len(records) == len(STAGES) and len(record["inEffect"]) == 1

        Process(stack, [CERTWHEEL, "ca", "rotate", "--state", hub.state], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(has_finished, pause=0.005, seconds=60)
        return host.file.stem.removeprefix("cert."), [records[stage] for stage in STAGES]


def before_store(earlier: Record | None, record: Record) -> Record:
    """What a host confirms on its way from one record to the next. It is not on the disk for long, if at all."""
    if not earlier:
        return {key: value for key, value in record.items() if key != "roots"} | {"stored": None, "inEffect": [], "delivery": None}
    claims = earlier["claims"] + [claim for claim in record["claims"] if claim not in earlier["claims"]]
    return earlier | {key: record[key] for key in ("authority", "issued", "burst")} | {"claims": claims}


def templates(records: list[Record]) -> list[dict[str, str]]:
    """What differs among hosts becomes a variable, with the number of the stage that brought it."""
    variables: dict[str, str] = {REAL_HOST: "name", records[0]["authority"]["founded"]: "founded"}
    for stage, record in enumerate(records):
        stored = record["stored"]
        found = [("root", record["authority"]["newestRoot"]), ("leaf", stored["leaf"]), ("end", stored["notAfter"])]
        found += [("now", at) for at in (stored["issuedAt"], record["delivery"]["since"], record["roots"]["since"])]
        for name, value in found:
            variables.setdefault(value, f"{name}{stage}")

    def template(record: Record) -> str:
        text = json.dumps(record, separators=(",", ":"))
        return re.sub("|".join(map(re.escape, variables)), lambda match: "${" + variables[match[0]] + "}", text)

    pairs = zip([None, *records], records)
    return [{"Before": template(before_store(earlier, record)), "After": template(record)} for earlier, record in pairs]


def calls(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[key]} {key}" for key in ("reports", "waits", "signs", "handshakes", "failed calls"))


def rest(hub: Hub, simulator: Simulator) -> None:
    # With relatime the first read after a write stores the access time, which counts as the reader's write.
    for path in filter(Path.is_file, Path(hub.state).rglob("*")):
        path.read_bytes()
    files, written, cpu, counts = hub.files(), hub.figure("io", "write_bytes"), hub.cpu(), simulator.counts()
    time.sleep(REST)
    changed = sorted({path.name for path, _ in files ^ hub.files()})
    written = hub.figure("io", "write_bytes") - written
    print(f"At rest for {REST} s: {calls(simulator.counts() - counts)}")
    print(f"  hub: {written} bytes written, {len(changed)} files changed, {hub.cpu() - cpu:.2f} s of CPU", *changed[:5])
    print(f"  hub: {hub.memory()}")


def cpu_of_commands() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def rotate(hub: Hub, simulator: Simulator) -> None:
    def cpu() -> list[float]:
        return [hub.cpu(), simulator.cpu(), cpu_of_commands()]

    counts, before, began = simulator.counts(), cpu(), time.monotonic()
    command = [CERTWHEEL, "ca", "rotate", "--wait", "--timeout", f"{PATIENCE}s", "--state", hub.state]
    done = subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0 and "This may break" not in done.stdout, done.stdout[-2000:]
    print(f"`ca rotate --wait`: {time.monotonic() - began:.1f} s")
    print("  CPU: hub {:.1f} s, simulator {:.1f} s, the command {:.1f} s".format(*(b - a for a, b in zip(before, cpu()))))
    # The command ends with the last gate, and the hosts drop the old root after that.
    wait_for(lambda: simulator.counts()[f"stage {STAGES[-1]}"] == HOSTS)
    print(f"  every host has reported the new root alone after {time.monotonic() - began:.1f} s")
    print(f"  {calls(simulator.counts() - counts)}")
    print(f"  hub: {hub.memory()}")


def check_the_end(hub: Hub, host: Host, simulator: Simulator, old_root: str) -> None:
    status = json.loads(hub.run("status", "--json"))
    (authority,) = status["authorities"]
    (root,) = authority["roots"]
    new_root: str = root["fingerprint"]
    assert authority["stage"] == "Steady" and new_root != old_root and not authority["waived"], authority
    assert root["consumers"] == len(status["certificates"]) == HOSTS + 1, root
    assert simulator.counts()[f"leaves under {new_root}"] == HOSTS
    wait_for(lambda: host.record()["inEffect"] == [new_root], seconds=30)
    assert host.record()["stored"]["root"] == new_root
    assert "moved on, by force" not in hub.log.read_text(), "a gate was overruled"
    print(f"All {HOSTS + 1} hosts have a leaf under the new root, and no gate was overruled")
    complaints = [line for line in hub.log.read_text().splitlines() if " INFO " not in line]
    print(f"In all: {simulator.counts()['failed calls']} failed calls, {len(complaints)} warnings of the hub", *complaints[:5], sep="\n  ")


def measure(stack: ExitStack) -> None:
    environment = os.environ | {"CGO_ENABLED": "0", "GOCACHE": os.path.abspath("go-cache")}
    subprocess.run(["go", "build", "-o", "hosts", SIMULATOR], env=environment, check=True)
    certificate, records = rehearse()
    hub = Hub(stack, "hub")
    host, alone = Host(stack, "host", hub), Host(stack, "alone", None)
    file_system = subprocess.check_output(["findmnt", "-no", "FSTYPE", "-T", "."], text=True).split()[-1]
    print(f"{HOSTS} simulated hosts and a real one, on {len(os.sched_getaffinity(0))} cores, with the state on {file_system}")
    print(f"With the real host alone, the hub: {hub.memory()}")

    invitations = [hub.invite() for _ in range(0, HOSTS, HOSTS_OF_INVITATION)]
    given = [invitations[number // HOSTS_OF_INVITATION] for number in range(HOSTS)]
    began = time.monotonic()
    simulator = Simulator(stack, {"Invitations": given, "Certificate": certificate, "Stages": templates(records)})
    wait_for(lambda: simulator.counts()["stage 0"] == HOSTS)
    print(f"Joined, with a leaf each, in {time.monotonic() - began:.1f} s: {calls(simulator.counts())}")
    # The last reports have yet to be looked at.
    time.sleep(5)

    rest(hub, simulator)
    print(f"  joined host: {host.memory()}")
    print(f"  host with the built-in CA: {alone.memory()}")
    began = time.monotonic()
    hub.run("status")
    print(f"`status`: {time.monotonic() - began:.2f} s")

    old_root: str = host.record()["stored"]["root"]
    rotate(hub, simulator)
    print(f"  joined host: {host.memory()}")
    check_the_end(hub, host, simulator, old_root)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    # So that the daemons end with it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as work, ExitStack() as running:
        os.chdir(work)
        measure(running)
