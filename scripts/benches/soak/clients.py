"""One verifying call of each kind. Each makes a new handshake, and raises `Failed` with the cause."""

import base64
import errno
import http.client
import json
import re
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from common import LAB, Api

CERTIFICATE: str = "certificate"
CONNECTION: str = "connection"
TIMEOUT: float = 15
# A failure counts against a certificate unless it is known to be one of these.
LOST: re.Pattern[str] = re.compile(
    r"connection (refused|reset)|timed out|timeout|deadline exceeded|EOF|closed connection|prematurely closed"
    r"|no route to host|no endpoints|service \S+ not found|context canceled|broken pipe",
    re.IGNORECASE,
)


class Failed(Exception):
    def __init__(self, cause: str, text: str) -> None:
        super().__init__(text)
        self.cause: str = cause


def failure(text: str) -> Failed:
    return Failed(CONNECTION if LOST.search(text) and "x509" not in text else CERTIFICATE, text)


@contextmanager
def causes() -> Iterator[None]:
    try:
        yield
    except ssl.SSLEOFError as error:
        raise Failed(CONNECTION, repr(error)) from error
    except ssl.SSLError as error:
        raise Failed(CERTIFICATE, repr(error)) from error
    except (ConnectionError, TimeoutError, http.client.IncompleteRead) as error:
        raise Failed(CONNECTION, repr(error)) from error
    except (OSError, http.client.HTTPException) as error:
        # Such as a file of roots that is missing.
        is_lost = isinstance(error, OSError) and error.errno == errno.EHOSTUNREACH
        raise Failed(CONNECTION if is_lost else CERTIFICATE, repr(error)) from error


def failure_of(call: Callable[[], object]) -> Failed | None:
    try:
        call()
    except Failed as failed:
        return failed
    return None


def shake_hands(address: str, name: str, roots: Path | None) -> str:
    """Gives the leaf that was served."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with causes(), socket.create_connection((address, 443), TIMEOUT) as plain:
        if roots:
            context.load_verify_locations(roots)
        else:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with context.wrap_socket(plain, server_hostname=name) as connection:
            return (connection.getpeercert(binary_form=True) or b"").hex()


def call_peer(name: str, address: str, peer: str) -> str:
    """Has the pod `name` call `peer`, and gives the serial number that it presented."""
    with causes(), closing(http.client.HTTPConnection(address, 8080, timeout=TIMEOUT)) as connection:
        connection.request("GET", f"/{peer}")
        response = connection.getresponse()
        body = response.read().decode()
    if response.status == 200:
        return body
    mark, lines = f"*{response.headers['Log-Id']} ", []
    for _ in range(20 if response.status >= 500 else 0):
        time.sleep(0.05)
        logs = LAB.glob(f"log/pods/peers_{name}_*/app/*")
        if lines := [line for log in logs for line in log.open() if mark in line]:
            break
    raise failure(lines[0].partition(mark)[2] if lines else body)


def call_webhook(namespace: str) -> None:
    """The webhook denies everything, so its answer shows that the API server reached it."""
    with causes(), closing(Api(timeout=TIMEOUT).connection) as connection:
        body = json.dumps({"metadata": {"name": "a"}})
        connection.request("POST", f"/api/v1/namespaces/{namespace}-guarded/configmaps?dryRun=All", body)
        answer = connection.getresponse().read().decode()
    if "failed calling webhook" in answer:
        raise failure(json.loads(answer)["message"].replace("timeout=", ""))
    if "denied the request" not in answer:
        raise Failed(CONNECTION, answer)


def call_api_server(kubeconfig: Path) -> str:
    """Logs in with what the kubeconfig holds now, and gives that leaf."""
    data = dict(re.findall(r"client-(certificate|key)-data: *\"?([\w+/=]+)", kubeconfig.read_text()))
    with causes(), NamedTemporaryFile(dir=LAB) as login:
        parts = [base64.b64decode(data.get(part, "")) for part in ("certificate", "key")]
        Path(login.name).write_bytes(b"".join(parts))
        api = Api(login=Path(login.name), timeout=TIMEOUT)
    with causes(), closing(api.connection) as connection:
        connection.request("GET", "/api")
        response = connection.getresponse()
        answer = response.read().decode()
    if response.status != 200:
        raise Failed(CERTIFICATE if response.status == 401 else CONNECTION, answer)
    return data["certificate"]
