"""`audit --host` with 1,000 certificate files that nginx serves, beside `openssl x509` on each.

Run it in a network of its own: unshare --net python3 audit_host.py CERTWHEEL
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CERTWHEEL: str = sys.argv[1]
COUNT: int = 1_000
RUNS: int = 5
KEYS: dict[str, str] = {"ecdsa": "ec -pkeyopt ec_paramgen_curve:P-256", "rsa": "rsa:2048"}


def shell(line: str, folder: Path) -> str:
    return subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True).stdout


def issue(folder: Path, number: int) -> None:
    names = f"-subj /CN=site-{number} -addext subjectAltName=DNS:site-{number}.test -addext basicConstraints=CA:FALSE"
    shell(f"cp leaf.key tls/{number}.key", folder)
    shell(f"openssl req -x509 -key leaf.key -CA issuing.crt -CAkey issuing.key {names} | cat - issuing.crt >tls/{number}.crt", folder)


def prepare(folder: Path, key: str, served: int) -> None:
    shell("mkdir tls", folder)
    shell(f"openssl req -x509 -newkey {key} -nodes -days 90 -subj /CN=root -keyout root.key -out tls/root.pem", folder)
    shell(f"openssl req -x509 -newkey {key} -nodes -days 60 -subj /CN=issuing -CA tls/root.pem -CAkey root.key -keyout issuing.key -out issuing.crt", folder)
    shell(f"openssl req -newkey {key} -nodes -subj /CN=any -keyout leaf.key", folder)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda number: issue(folder, number), range(COUNT)))
    server = "server {{ listen 127.0.0.1:443 ssl; server_name site-{0}.test; ssl_certificate tls/{0}.crt; ssl_certificate_key tls/{0}.key; }}\n"
    servers = "".join(server.format(number) for number in range(served))
    (folder / "nginx.conf").write_text(f"daemon off; pid nginx.pid; events {{}}\nhttp {{ access_log off; server_names_hash_max_size 4096;\n{servers}}}")


def measure(kind: str, served: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare(folder, KEYS[kind], served)
        nginx = subprocess.Popen("nginx -p . -c nginx.conf -e stderr".split(), cwd=folder)
        try:
            while not (folder / "nginx.pid").exists():
                assert nginx.poll() is None
                time.sleep(0.1)
            issue(folder, served - 1)
            times: list[float] = []
            for _ in range(RUNS):
                began = time.monotonic()
                report = json.loads(shell(f"{CERTWHEEL} audit --host tls --json", folder))
                times.append(time.monotonic() - began)
                assert [finding["code"] for finding in report["findings"]] == ["staleProcess"], report["findings"]
        finally:
            nginx.terminate()
            nginx.wait()
        began = time.monotonic()
        shell("for file in tls/*.crt; do openssl x509 -noout -enddate -in $file; done", folder)
        print(
            f"{kind}, {served} served: {statistics.median(times):.2f} s (worst {max(times):.2f}) for {report['host']['files']} files",
            f"and {report['counts']['handshakes']} handshakes; openssl x509 on each certificate: {time.monotonic() - began:.1f} s",
        )


subprocess.run("ip link set lo up".split(), check=True)
for kind in KEYS:
    for served in (10, COUNT):
        measure(kind, served)
