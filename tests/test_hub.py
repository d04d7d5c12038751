"""Downloading an encoder, from a stand-in for the Hugging Face hub."""

import hashlib
import json
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import TIMEOUT, command, environment, sentence, write_names

COMMIT = "c0" * 20
WEIGHTS = "model.safetensors"
LOGIN_PAGE = b"<html>Please log in</html>"


class Handler(BaseHTTPRequestHandler):
    """As the hub does, it sends those who ask for the weights to another host."""

    def do_HEAD(self):
        hub, file = self.server, self.path.rsplit("/", 1)[1]
        hub.requests.append((self.headers["Host"], self.path, self.headers["Authorization"]))
        if self.path.startswith("/private/"):
            self.answer(401, {})
            return b""
        if not (hub.encoder / file).exists():
            self.answer(404, {})
            return b""
        content = (hub.encoder / file).read_bytes()
        if self.path.startswith("/large/"):
            body = hub.spoil(content)
            self.answer(200, {"Content-Length": len(body)})
            return body
        if file == WEIGHTS:
            elsewhere = f"http://localhost:{hub.server_port}/large/{file}"
            checksum = hashlib.sha256(content).hexdigest()
            self.answer(302, {"Location": elsewhere, "X-Repo-Commit": COMMIT, "X-Linked-Etag": f'"{checksum}"'})
            return b""
        self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(content).hexdigest()}"'})
        return content

    def do_GET(self):
        body = self.do_HEAD()
        if self.server.stalls and self.path.startswith("/large/"):
            self.wfile.write(body[:100])
            self.server.closing.wait()
        else:
            self.wfile.write(body)

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, encoder, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.encoder, self.folder, self.requests = encoder, folder, []
        self.stalls, self.closing, self.spoil = False, threading.Event(), lambda content: content
        self.repository = folder / "cache/models--some--encoder"

    def train(self, encoder="some/encoder", status=0, flags=(), **variables):
        variables |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HUB_CACHE": str(self.folder / "cache"),
            "HF_HOME": str(self.folder / "home"),
            "NO_PROXY": "127.0.0.1,localhost",
        }
        line = command("train", "--out", "out", "--kb", "names.tsv", "--text", "texts.txt", "--epochs", 1)
        options = {"cwd": self.folder, "env": environment(**variables), "timeout": TIMEOUT}
        done = subprocess.run(
            [*line, *(["--encoder", encoder] if encoder else []), *flags], capture_output=True, text=True, **options
        )
        assert done.returncode == status, done.stderr
        return done.stderr


@pytest.fixture
def hub(tmp_path, tiny_encoder):
    write_names(tmp_path)
    (tmp_path / "texts.txt").write_text("".join(f"{sentence(number)}\n" for number in range(20)))
    with Hub(tiny_encoder, tmp_path) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_a_download_is_cached_in_the_hubs_layout_and_the_token_goes_to_the_hub_alone(hub):
    assert "hf_secret" not in hub.train(HF_TOKEN="hf_secret")
    assert (hub.repository / "refs/main").read_text() == COMMIT
    weights = hub.repository / "snapshots" / COMMIT / WEIGHTS
    assert weights.resolve() == hub.repository / "blobs" / hashlib.sha256(weights.read_bytes()).hexdigest()
    tokens = {(host.split(":")[0], token) for host, _, token in hub.requests}
    assert tokens == {("127.0.0.1", "Bearer hf_secret"), ("localhost", None)}

    hub.requests.clear()
    hub.train()
    hub.train(HF_HUB_OFFLINE="1")
    assert hub.requests == []


def test_offline_nothing_is_asked(hub):
    assert "HF_HUB_OFFLINE is set" in hub.train(status=1, HF_HUB_OFFLINE="1")
    assert hub.requests == []


def test_a_refusal_and_a_wrong_timeout_name_their_variables(hub):
    assert "set HF_TOKEN" in hub.train("private/encoder", status=1)
    assert "HF_HUB_DOWNLOAD_TIMEOUT must" in hub.train(status=1, HF_HUB_DOWNLOAD_TIMEOUT="0")


@pytest.mark.parametrize(
    ("encoder", "revision"),
    [("distilbert/distilroberta-base", "fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b"), ("some/encoder@v2.1", "v2.1")],
)
def test_the_revision_is_the_pinned_one_or_the_one_given(hub, encoder, revision):
    hub.train(encoder)
    assert hub.requests[0][1] == f"/{encoder.split('@')[0]}/resolve/{revision}/config.json"


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda _: LOGIN_PAGE, "sent something else"),
        (lambda content: content[:-4], "sent something else"),
        (lambda content: content[:-4] + b"flip", "fails its checksum"),
    ],
)
def test_what_is_not_the_weights_is_not_cached(hub, spoil, complaint):
    hub.spoil = spoil
    assert complaint in hub.train(status=1)
    assert len(list((hub.repository / "blobs").iterdir())) == 2
    hub.spoil = lambda content: content
    hub.train()


def test_an_error_page_in_the_cache_is_replaced(hub):
    hub.train()
    weights = hub.repository / "snapshots" / COMMIT / WEIGHTS
    weights.write_bytes(LOGIN_PAGE)
    hub.train()
    assert weights.read_bytes() == (hub.encoder / WEIGHTS).read_bytes()


def test_a_download_that_stalls_is_given_up(hub):
    hub.stalls = True
    assert "broke off" in hub.train(status=1, HF_HUB_DOWNLOAD_TIMEOUT="2")
    hub.stalls = False
    hub.train()
    assert len(list((hub.repository / "blobs").iterdir())) == 3


def test_files_that_a_model_lacks_are_asked_for_once(hub, tmp_path):
    hub.encoder = shutil.copytree(hub.encoder, tmp_path / "older")
    vocabulary = json.loads((hub.encoder / "tokenizer.json").read_text())["model"]["vocab"]
    (hub.encoder / "tokenizer.json").unlink()
    (hub.encoder / "vocab.txt").write_text("\n".join(vocabulary), encoding="utf-8")
    hub.train()
    hub.requests.clear()
    hub.train()
    assert hub.requests == []


SPANISH = "el lunes cerraron el puerto de Lima, y por eso los barcos que salen de allí llegaron con mucho retraso"
ENGLISH = "they closed the harbour of Lima on Monday, and so the ships which leave from there were a long way behind"


@pytest.mark.parametrize("flags", [[], ["--stream"]], ids=["epochs", "stream"])
@pytest.mark.parametrize(
    ("text", "chosen", "used"),
    [
        (SPANISH, None, "distilbert/distilbert-base-multilingual-cased"),
        (SPANISH, "some/encoder", "some/encoder"),
        (ENGLISH, None, "distilbert/distilroberta-base"),
    ],
    ids=["spanish", "chosen", "english"],
)
def test_the_encoder_suits_the_language_unless_one_is_chosen(hub, text, chosen, used, flags):
    (hub.folder / "texts.txt").write_text("".join(f"{number} {text}\n" for number in range(400)), encoding="utf-8")
    log = hub.train(chosen, flags=flags, SPANSTREAM__TRAINER__MIN_AGREEMENT="0")
    assert ("the texts are in Spanish" in log) == ("multilingual" in used)
    assert json.loads(next(hub.folder.glob("out/versions/*/card.json")).read_text())["encoder"] == used
