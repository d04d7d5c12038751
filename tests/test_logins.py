"""Logins that need no real broker to judge them: AWS's tokens, refusals, and the registry's."""

import base64
import json
import shutil
import socket
import ssl
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.credentials import CredentialProvider, Credentials
from findings import fault, troubles
from harness import Pipeline, wait_until
from issuer import Issuer, Responder, openssl, server_tls, write_signing_key
from registry import Registry
from secured import write_certificates
from web import Server

API_VERSIONS, METADATA, SASL_HANDSHAKE, SASL_AUTHENTICATE = 18, 3, 17, 36
AUTHENTICATION_FAILED = 58
SECRET_KEY, SESSION_TOKEN = "hunter2/+key", "hunter2 +/=~*session"
LATER = "2100-01-01T00:00:00Z"


class RefusingBroker(ThreadingTCPServer):
    """Speaks just enough of Kafka's protocol to note each login, and refuse it."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), SaslExchange)
        self.logins: list[str] = []
        self.hangs_up = False
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()


class SaslExchange(StreamRequestHandler):
    def handle(self) -> None:
        while size := self.rfile.read(4):
            request = self.rfile.read(int.from_bytes(size))
            key, _, correlation, name_length = struct.unpack_from(">hhih", request)
            if key == API_VERSIONS:
                apis = [(API_VERSIONS, 3), (METADATA, 12), (SASL_HANDSHAKE, 1), (SASL_AUTHENTICATE, 0)]
                versions = b"".join(struct.pack(">hhhx", api, 0, newest) for api, newest in apis)
                answer = struct.pack(">hb", 0, len(apis) + 1) + versions + bytes(5)
            elif key == SASL_HANDSHAKE:
                answer = bytes(6)
            else:
                self.server.logins.append(request[10 + name_length + 4 :].decode())
                if self.server.hangs_up:
                    return
                answer = struct.pack(">hh13si", AUTHENTICATION_FAILED, 13, b"Access denied", 0)
            self.wfile.write(struct.pack(">ii", len(answer) + 4, correlation) + answer)


@pytest.fixture
def refusing(pipeline: Pipeline) -> Iterator[RefusingBroker]:
    with RefusingBroker() as broker:
        pipeline.settings["kafka"]["brokers"] = f"127.0.0.1:{broker.server_address[1]}"
        pipeline.settings["kafka.properties"]["security.protocol"] = "SASL_PLAINTEXT"
        yield broker
        broker.shutdown()


@pytest.fixture(scope="module")
def keys(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("keys")
    write_certificates(folder)
    write_signing_key(folder)
    return folder


def test_all_roles_together_try_a_wrong_password_seldom_and_a_new_one_at_once(
    pipeline: Pipeline, refusing: RefusingBroker
) -> None:
    login = {"sasl.mechanism": "PLAIN", "sasl.username": "ann", "sasl.password.file": "password"}
    pipeline.settings["kafka.properties"] |= login
    (pipeline.folder / "password").write_text("first\n")
    server = Server(pipeline, None, waits=False)
    server.process.wait_for_log("logging in again in 8 s")
    # A slow machine may let a trial have a second try.
    assert set(refusing.logins) == {"\0ann\0first"} and len(refusing.logins) <= 4
    server.process.wait_for_log("check sasl.username and sasl.password")
    (pipeline.folder / "password").write_text("second\n")
    server.process.wait_for_log("logging in again in 2 s", times=2)
    assert refusing.logins[-1] == "\0ann\0second" and "again in 30 s" not in server.process.log
    server.process.stop()


PLAIN = {"sasl.mechanism": "PLAIN", "sasl.username": "ann", "sasl.password": "hunter2"}


def test_a_broker_that_keeps_hanging_up_on_a_password_has_refused_it(
    pipeline: Pipeline, refusing: RefusingBroker
) -> None:
    refusing.hangs_up = True
    pipeline.settings["kafka.properties"] |= PLAIN
    pipeline.start("archiver").wait_for_log("logging in again in 8 s")
    # A slow machine may let a trial have a second try.
    assert 4 <= len(refusing.logins) <= 8


def test_the_login_gets_past_dead_addresses(pipeline: Pipeline, refusing: RefusingBroker) -> None:
    pipeline.settings["kafka.properties"] |= PLAIN
    with ExitStack() as stack:
        for _ in range(6):
            dead = stack.enter_context(socket.socket())
            dead.bind(("127.0.0.1", 0))
            pipeline.settings["kafka"]["brokers"] += f",127.0.0.1:{dead.getsockname()[1]}"
        assert "Access denied" in fault(pipeline, "brokers", "--role", "archiver")["message"]


class Aws(Responder):
    """The machine's metadata, the pod's agent and STS. Each gives a key that is named after it."""

    def answer(self, request: BaseHTTPRequestHandler, body: str) -> tuple[int, Any]:
        url = urlsplit(request.path)
        keys = {"SecretAccessKey": SECRET_KEY, "Token": SESSION_TOKEN, "Expiration": LATER}
        if url.path == "/latest/api/token":
            return 200, "session"
        if request.headers["X-aws-ec2-metadata-token"] == "session":
            return 200, keys | {"AccessKeyId": "MACHINE"} if url.path.endswith("/news") else "news"
        if request.headers["Authorization"] == "hunter2-identity":
            return 200, keys | {"AccessKeyId": "POD"}
        if parse_qs(url.query).get("RoleArn") == ["news"] and "hunter2-identity" in url.query:
            keys |= {"AccessKeyId": "WEB", "SessionToken": keys.pop("Token")}
            xml = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
            for tag in ["Credentials", "AssumeRoleWithWebIdentityResult", "AssumeRoleWithWebIdentityResponse"]:
                xml = f"<{tag}>{xml}</{tag}>"
            return 200, xml
        return 403, "Not for you"


@pytest.fixture
def aws(pipeline: Pipeline, refusing: RefusingBroker, keys: Path) -> Iterator[Aws]:
    """Every source of credentials that has an address is pointed at it."""
    home = pipeline.folder / ".aws"
    home.mkdir()
    (home / "credentials").write_text(
        f"[keys]\naws_access_key_id = PROFILE\naws_secret_access_key = {SECRET_KEY}\n"
        f"aws_session_token = {SESSION_TOKEN}\n"
    )
    (home / "config").write_text(
        "[profile process]\ncredential_process = cat 'printed keys'\n[profile sso]\nsso_session = work\n"
        "[profile broken]\ncredential_process = echo hunter2\n"
    )
    printed = {"AccessKeyId": "PROCESS", "SecretAccessKey": SECRET_KEY, "SessionToken": SESSION_TOKEN}
    (pipeline.folder / "printed keys").write_text(json.dumps(printed | {"Version": 1, "Expiration": LATER}))
    (pipeline.folder / "identity").write_text("hunter2-identity")
    pipeline.settings["kafka.properties"]["sasl.mechanism"] = "AWS_MSK_IAM"
    with Aws(server_tls(keys)) as server:
        pipeline.variables = {
            "HOME": str(pipeline.folder),
            "SSL_CERT_FILE": str(keys / "authority.pem"),
            "AWS_REGION": "eu-west-1",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": server.origin,
            "AWS_ENDPOINT_URL_STS": server.origin,
            "RUST_LOG": "trace",
        }
        yield server


def parts(token: str) -> tuple[str, dict[str, list[str]]]:
    address, _, query = base64.b64decode(token + "==", "-_").decode().partition("?")
    parameters = parse_qs(query)
    del parameters["User-Agent"]
    return address, parameters


class GivenKeys(CredentialProvider):
    def __init__(self, key: str, session_token: str | None) -> None:
        self.keys = Credentials(key, SECRET_KEY, session_token)

    def load(self) -> Credentials:
        return self.keys


WEB_IDENTITY = {"AWS_WEB_IDENTITY_TOKEN_FILE": "identity", "AWS_ROLE_ARN": "news"}
POD = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "{}/keys", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "identity"}
# Each with a later source too, which must not be used.
SOURCES = {
    "VARIABLES": {"AWS_ACCESS_KEY_ID": "VARIABLES", "AWS_SECRET_ACCESS_KEY": SECRET_KEY} | WEB_IDENTITY,
    "WEB": WEB_IDENTITY | {"AWS_PROFILE": "keys"},
    "PROFILE": {"AWS_PROFILE": "keys"} | POD,
    "PROCESS": {"AWS_PROFILE": "process"} | POD,
    "POD": POD,
    "MACHINE": {},
}


@pytest.mark.parametrize("key", SOURCES)
def test_the_token_for_msk_is_that_of_amazons_signer(
    pipeline: Pipeline, refusing: RefusingBroker, aws: Aws, monkeypatch: pytest.MonkeyPatch, key: str
) -> None:
    pipeline.variables |= {name: value.format(aws.origin) for name, value in SOURCES[key].items()}
    found = fault(pipeline, "brokers", "--role", "archiver")
    assert "Access denied" in found["message"] and "kafka-cluster:Connect" in found["mend"], found

    token = refusing.logins[0].removeprefix("n,,\1auth=Bearer ").removesuffix("\1\1")
    signed_at = datetime.strptime(parts(token)[1]["X-Amz-Date"][0], "%Y%m%dT%H%M%S%z")
    assert abs(signed_at.timestamp() - time.time()) < 60 and not set(token) & set("=+/")
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: signed_at)
    given = GivenKeys(key, None if key == "VARIABLES" else SESSION_TOKEN)
    theirs, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider("eu-west-1", given)
    assert parts(token) == parts(theirs)


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"AWS_EC2_METADATA_DISABLED": "true"}, "none are in the environment or a profile"),
        ({"AWS_SECRET_ACCESS_KEY": SECRET_KEY}, "must both be set"),
        ({"AWS_PROFILE": "misspelt"}, "no such profile"),
        ({"AWS_PROFILE": "sso"}, "export-credentials --profile sso"),
        ({"AWS_PROFILE": "broken"}, "does not print JSON"),
        (WEB_IDENTITY | {"AWS_ROLE_ARN": "other"}, "403"),
        ({"AWS_REGION": ""}, "set AWS_REGION"),
    ],
)
def test_check_says_why_there_are_no_aws_credentials_and_takes_no_others(
    pipeline: Pipeline, refusing: RefusingBroker, aws: Aws, variables: dict[str, str], reason: str
) -> None:
    pipeline.variables |= variables
    assert reason in fault(pipeline, "brokers", "--role", "archiver")["message"]
    assert refusing.logins == []


@pytest.fixture
def registry(pipeline: Pipeline, keys: Path) -> Iterator[Registry]:
    """With TLS. The pipeline writes Avro."""
    registry = Registry()
    registry.tls = server_tls(keys)
    address = {"url": registry.url.replace("http:", "https:"), "ca_file": str(keys / "authority.pem")}
    pipeline.settings |= {"registry": address, "output": {"format": "avro"}}
    pipeline.create("input")
    pipeline.send_texts(1)
    yield registry
    registry.close()
    assert not [process for process in pipeline.processes if "hunter2" in process.log]


def test_the_registry_gets_a_token_and_a_new_one_from_its_file(pipeline: Pipeline, registry: Registry) -> None:
    registry.accepts_token = lambda token: token == "right-hunter2"
    (pipeline.folder / "token").write_text("wrong-hunter2\n")
    pipeline.settings["registry"]["token_file"] = "token"
    process = pipeline.start("tagger", RUST_LOG="trace")
    process.wait_for_log("check registry.token")
    (pipeline.folder / "token").write_text("right-hunter2\n")
    assert registry.read(pipeline.wait_for("entities", 1)[0])["source"]["id"] == "0"


def test_the_registry_gets_tokens_from_an_issuer(pipeline: Pipeline, registry: Registry, keys: Path) -> None:
    with Issuer(keys, "hunter2", seconds=3) as issuer:
        registry.accepts_token = issuer.is_valid
        login = {"token_url": issuer.url, "username": "admin", "password": "hunter2", "scope": "schemas"}
        pipeline.settings["registry"] |= login
        pipeline.settings["input"]["format"] = "avro"
        process = pipeline.start("tagger", RUST_LOG="trace")
        pipeline.wait_for("dead_letters", 1)
        wait_until(lambda: issuer.tokens and not any(map(issuer.is_valid, list(issuer.tokens))), "the token's expiry")
        post = registry.add("post", {"type": "record", "name": "Post", "fields": [{"name": "text", "type": "string"}]})
        pipeline.send("input", registry.write(post, {"text": "Ada flew"}))
        pipeline.flush()
        assert registry.read(pipeline.wait_for("entities", 1)[0])["text"] == "Ada flew"
        assert not any(token in process.log for token in issuer.tokens)


def test_the_registry_gets_a_certificate_and_a_new_one_from_its_files(
    pipeline: Pipeline, registry: Registry, keys: Path
) -> None:
    registry.tls.verify_mode = ssl.CERT_REQUIRED
    registry.tls.load_verify_locations(keys / "authority.pem")
    pipeline.settings["registry"] |= {"certificate_file": "ours.pem", "key_file": "ours.key"}
    shutil.copy(keys / "stranger.pem", pipeline.folder / "ours.pem")
    shutil.copy(keys / "stranger.key", pipeline.folder / "ours.key")
    pipeline.start("tagger").wait_for_log("no answer from the schema registry")
    assert registry.requests == []
    shutil.copy(keys / "client.pem", pipeline.folder / "ours.pem")
    # In the older form, which begins with "EC PRIVATE KEY".
    openssl("ec", "-in", keys / "client.key", "-out", pipeline.folder / "ours.key")
    assert registry.read(pipeline.wait_for("entities", 1)[0])["source"]["id"] == "0"


@pytest.mark.parametrize(("key", "reason"), [("encrypted.key", "locked"), ("stranger.key", "is not the key of")])
def test_check_says_why_a_key_for_the_registry_is_of_no_use(
    pipeline: Pipeline, registry: Registry, keys: Path, key: str, reason: str
) -> None:
    pipeline.settings["registry"] |= {"certificate_file": str(keys / "client.pem"), "key_file": str(keys / key)}
    # So that the check of the brokers ends at once.
    pipeline.settings["kafka.properties"]["security.protocol"] = "SASL_SSL"
    messages = {found["subject"]: found["message"] for found in troubles(pipeline, "--role", "tagger", status=1)}
    assert reason in messages["registry"]


def test_the_http_token_follows_its_file(pipeline: Pipeline) -> None:
    (pipeline.folder / "token").write_text("first\n")
    server = Server(pipeline, "archiver", waits=False, token_file="token")
    for content, valid in [("first", "first"), ("second\n", "second"), ("", "second")]:
        (pipeline.folder / "token").write_text(content)
        for token in ["first", "second", ""]:
            assert (server.get("/", authorization=f"Bearer {token}").status == 401) == (token != valid)
