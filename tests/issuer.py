"""An OIDC issuer for the client credentials grant, whose tokens Apache Kafka can verify."""

import base64
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

AUDIENCE = "kafka"


def base64url(content: bytes) -> str:
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


def openssl(*arguments: str | Path, stdin: bytes = b"") -> bytes:
    return subprocess.run(["openssl", *arguments], input=stdin, check=True, capture_output=True).stdout


def write_signing_key(folder: Path) -> None:
    """`issuer.key`, and its public half as `jwks.json`."""
    openssl("genrsa", "-out", folder / "issuer.key", "2048")
    modulus = openssl("rsa", "-in", folder / "issuer.key", "-noout", "-modulus").decode().strip().split("=")[1]
    key = {"kty": "RSA", "kid": "only", "use": "sig", "n": base64url(bytes.fromhex(modulus)), "e": "AQAB"}
    (folder / "jwks.json").write_text(json.dumps({"keys": [key]}))


def server_tls(folder: Path) -> ssl.SSLContext:
    """With the node's certificate."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "node.pem", folder / "node.key")
    return tls


class Responder(ThreadingHTTPServer):
    """A server on loopback, whose subclasses have `answer`."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def answer(self, request: BaseHTTPRequestHandler, body: str) -> tuple[int, Any]:
        raise NotImplementedError

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Request(BaseHTTPRequestHandler):
    def serve(self) -> None:
        status, answer = self.server.answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)).decode())
        content = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = serve

    def log_message(self, *_: object) -> None:
        pass


class Issuer(Responder):
    """It knows the client `admin`. The scope that is asked for becomes the token's audience."""

    def __init__(self, folder: Path, secret: str, seconds: int = 600) -> None:
        super().__init__(server_tls(folder))
        self.key, self.secret, self.seconds = folder / "issuer.key", secret, seconds
        self.url = f"{self.origin}/token"
        # When each one expires.
        self.tokens: dict[str, int] = {}
        self.refusals = self.coming_outages = 0

    def answer(self, request: BaseHTTPRequestHandler, body: str) -> tuple[int, Any]:
        if self.coming_outages:
            self.coming_outages -= 1
            return 503, "<html>Later</html>"
        client = base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()
        form = parse_qs(body)
        if client != f"admin:{self.secret}" or form["grant_type"] != ["client_credentials"]:
            self.refusals += 1
            return 401, {"error": "invalid_client", "error_description": f"{client} is unknown"}
        expiry = int(time.time()) + self.seconds
        claims = {"sub": "admin", "aud": form["scope"], "iat": int(time.time()), "exp": expiry}
        signed = ".".join(base64url(json.dumps(part).encode()) for part in [{"alg": "RS256", "kid": "only"}, claims])
        token = f"{signed}.{base64url(openssl('dgst', '-sha256', '-sign', self.key, stdin=signed.encode()))}"
        self.tokens[token] = expiry
        # Less than it has, which leaves a slow machine time to renew it.
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.seconds // 2}

    def is_valid(self, token: str) -> bool:
        return time.time() < self.tokens.get(token, 0)
