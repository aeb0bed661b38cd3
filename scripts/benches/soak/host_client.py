"""A verifying call to a server on the host, with a client certificate if it wants one."""

import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from matrix_cases.site import comes_true
from matrix_cases.traffic import CLOSING, listener

from .clients import CERTIFICATE, CONNECTION, TIMEOUT, Failed, causes


@dataclass(frozen=True)
class HostClient:
    port: int
    # It has ca.crt, and for mutual TLS tls.crt and tls.key. They are read for each call.
    folder: Path
    name: str = "localhost"
    is_mutual: bool = True
    request: bytes = b"GET / HTTP/1.0\r\n\r\n"
    answer: bytes = b"HTTP/1.1 200 "

    def __call__(self) -> str:
        """Gives the leaf that was served."""
        called = listener(self.port)
        try:
            with causes():
                return self._exchange()
        except Failed as failure:
            # In TLS 1.3 a refusal can reach the client as a bare reset, so only a restart excuses a lost connection.
            if failure.cause == CERTIFICATE or not called or comes_true(lambda: listener(self.port) != called, CLOSING):
                raise
            raise Failed(CERTIFICATE, f"{failure}, from a server that went on listening") from failure

    def _exchange(self) -> str:
        # One set of files, even if certwheel swaps them meanwhile.
        files = (self.folder / "ca.crt").resolve().parent
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(files / "ca.crt")
        if self.is_mutual:
            context.load_cert_chain(files / "tls.crt", files / "tls.key")
        with (
            socket.create_connection(("127.0.0.1", self.port), TIMEOUT) as plain,
            context.wrap_socket(plain, server_hostname=self.name) as connection,
        ):
            leaf = connection.getpeercert(binary_form=True) or b""
            # Only an answer shows that the server took the client's certificate.
            connection.sendall(self.request)
            answer = connection.recv(4096)
        if not answer:
            raise Failed(CONNECTION, "closed with no answer")
        if not answer.startswith(self.answer):
            raise Failed(CERTIFICATE, repr(answer))
        return leaf.hex()
