"""A cluster that asks for TLS, a password or rights."""

import re
import shutil
import time
from collections.abc import Iterator

import pytest
from confluent_kafka.admin import ConfigResource
from findings import fault, troubles
from harness import TIMEOUT, Pipeline, wait_until
from issuer import AUDIENCE, Issuer
from secured import LISTENERS, PASSWORD, PLAIN_PASSWORD, SecuredBroker, documented_rights, shared_broker
from web import Server

ROLES = ["tagger", "trainer", "archiver"]
CLIENT = {"ssl.certificate.location": "client.pem", "ssl.key.location": "client.key"}
ENCRYPTED = CLIENT | {"ssl.key.location": "encrypted.key", "ssl.key.password.file": "password"}
SCRAM = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "admin", "sasl.password.file": "password"}
PLAIN = {"sasl.mechanism": "PLAIN", "sasl.username": "admin", "sasl.password": PLAIN_PASSWORD}
WRONG_PASSWORD = SCRAM | {"sasl.password.file": "wrong"}
UNTRUSTED = {"ssl.ca.location": "stranger.pem"}


@pytest.fixture(scope="module")
def node(tmp_path_factory, worker_id):
    base = tmp_path_factory.getbasetemp()
    with shared_broker((base if worker_id == "master" else base.parent) / "secured") as node:
        yield node


@pytest.fixture
def secured(tmp_path, tiny_encoder, node):
    """A pipeline whose folder holds the certificates, and the files `password` and `wrong`."""
    pipeline = Pipeline(tmp_path, tiny_encoder, node.address)
    for file in [*node.folder.glob("*.pem"), *node.folder.glob("*.key")]:
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "password").write_text(f"{PASSWORD}\n", encoding="utf-8")
    (tmp_path / "wrong").write_text("not-hunter2\n")
    pipeline.create("input")
    yield pipeline
    pipeline.close()
    assert not [process for process in pipeline.processes if "hunter2" in process.log]


def connect(pipeline, node, listener, properties):
    pipeline.settings["kafka"]["brokers"] = node.listener(listener)
    usual = {"security.protocol": LISTENERS[listener], "ssl.ca.location": "authority.pem"}
    pipeline.settings["kafka.properties"] = usual | properties


def log_in(pipeline, node, *roles):
    """As a new user with the manual's rights for these roles."""
    user = "-".join([pipeline.group, *roles])
    node.add_user(user)
    if roles:
        node.allow(user, [right for role in roles for right in documented_rights(role, pipeline)])
    connect(pipeline, node, "sasl_tls", SCRAM | {"sasl.username": user})
    return user


def create_topics(pipeline):
    pipeline.topics["mentions"] = f"{pipeline.group}.mentions"
    for key in pipeline.topics.keys() - {"input"}:
        pipeline.create(key, cleanup_policy="compact" if key in ["kb", "corrections"] else "delete")


@pytest.mark.parametrize(
    ("listener", "properties"),
    [
        pytest.param("tls", {}, id="TLS"),
        pytest.param("mutual", CLIENT, id="mutual TLS"),
        pytest.param("mutual", ENCRYPTED, id="an encrypted key"),
        pytest.param("mutual", {"ssl.certificate.pem.file": "client.pem", "ssl.key.pem.file": "client.key"}, id="PEM"),
        pytest.param("sasl_tls", PLAIN, id="PLAIN"),
        pytest.param("sasl", SCRAM | {"sasl.mechanism": "SCRAM-SHA-256"}, id="SCRAM-SHA-256"),
        pytest.param("sasl_tls", SCRAM, id="SCRAM-SHA-512"),
    ],
)
def test_a_record_goes_through_and_the_fullest_log_has_no_secret(secured, node, listener, properties):
    connect(secured, node, listener, properties | {"debug": "all"})
    assert troubles(secured, "--role", "tagger") == []
    process = secured.start("tagger", RUST_LOG="trace")
    assert [entity["text"] for entity in secured.tag("Ada flew")["entities"]] == ["Ada"]
    process.stop()
    key = (node.folder / "client.key").read_text().splitlines()[2]
    assert "librdkafka" in process.log
    assert "hunter2" not in process.log and key not in process.log


@pytest.mark.parametrize(
    ("listener", "properties", "mend"),
    [
        pytest.param("tls", {"security.protocol": "PLAINTEXT"}, "security.protocol", id="no TLS"),
        pytest.param("plaintext", {"security.protocol": "SSL"}, "security.protocol", id="needless TLS"),
        pytest.param("sasl_tls", {"security.protocol": "SSL"}, "security.protocol", id="no SASL"),
        pytest.param("tls", SCRAM | {"security.protocol": "SASL_SSL"}, "security.protocol", id="needless SASL"),
        pytest.param("tls", UNTRUSTED, "set ssl.ca.location", id="another authority"),
        pytest.param("tls", {"ssl.ca.location": "absent.pem"}, "that this user can read", id="no such file"),
        pytest.param("mutual", {}, "ssl.certificate.location", id="no certificate"),
        pytest.param(
            "mutual",
            {"ssl.certificate.location": "stranger.pem", "ssl.key.location": "stranger.key"},
            "ssl.certificate.location",
            id="a stranger's certificate",
        ),
        pytest.param("mutual", ENCRYPTED | {"ssl.key.password.file": "wrong"}, "ssl.key.password", id="a locked key"),
        pytest.param("sasl_tls", WRONG_PASSWORD, "sasl.password", id="a wrong password"),
        pytest.param("sasl", SCRAM, "set sasl.mechanism", id="another mechanism"),
        pytest.param("sasl", {}, "set sasl.mechanism", id="no mechanism"),
        pytest.param("astray", {}, "advertised.listeners", id="advertised elsewhere"),
    ],
)
def test_check_says_how_to_connect(secured, node, listener, properties, mend):
    connect(secured, node, listener, properties)
    [found] = troubles(secured, "--role", "archiver", status=1)
    assert mend in found["message" if found["subject"] == "settings" else "mend"], found


def test_check_notices_a_host_name_that_the_certificate_lacks(secured, node):
    connect(secured, node, "tls", {})
    by_name = node.listener("tls").replace("127.0.0.1", "localhost")
    assert "host name" in fault(secured, "brokers", "--role", "archiver", "--brokers", by_name)["mend"]


@pytest.mark.parametrize(
    ("listener", "properties", "words"),
    [
        ("sasl_tls", WRONG_PASSWORD, ["invalid credentials", "sasl.password"]),
        ("tls", UNTRUSTED, ["certificate verify failed", "set ssl.ca.location"]),
    ],
)
def test_run_and_dead_letters_say_why_they_are_not_let_in(secured, node, listener, properties, words):
    connect(secured, node, listener, properties)
    process = secured.start()
    assert words[0] in secured.run("dead-letters", "list", status=1).stderr
    for word in words:
        process.wait_for_log(word)
    # librdkafka reports many times a second.
    assert process.log.count(words[0]) < 20


@pytest.fixture
def issuer(secured: Pipeline, node: SecuredBroker) -> Iterator[Issuer]:
    """The pipeline logs in with its tokens, and with a certificate too."""
    with Issuer(node.folder, PASSWORD) as issuer:
        oidc = {"method": "oidc", "token.endpoint.url": issuer.url, "scope": AUDIENCE}
        oidc |= {"client.id": "admin", "client.secret.file": "password"}
        properties = {f"sasl.oauthbearer.{name}": value for name, value in oidc.items()}
        properties |= {"sasl.mechanism": "OAUTHBEARER", "https.ca.location": "authority.pem"}
        connect(secured, node, "oidc", ENCRYPTED | properties | {"ssl.key.password.file": "key-password"})
        shutil.copy(secured.folder / "password", secured.folder / "key-password")
        yield issuer


def test_every_client_outlives_its_token_an_outage_of_the_issuer_and_a_new_secret(
    secured: Pipeline, node: SecuredBroker, issuer: Issuer
) -> None:
    issuer.seconds = 10
    secured.variables["RUST_LOG"] = "info,librdkafka=debug,rdkafka=trace,reqwest=trace"
    secured.settings["kafka.properties"]["debug"] = "security,conf"
    server = Server(secured, None)

    def use_every_client(count: int) -> None:
        result = server.show(f"Ada flew {count} times")
        answer = {"entity": result["entities"][0]["id"], "answer": "pick", "type": "LOC"}
        assert server.post("/v1/feedback", answer).status == 202
        secured.wait_for_rows("feedback", count)
        secured.wait_for("corrections", count)

    # This page has consumers of its own.
    assert server.get("/v1/problems").status == 200
    use_every_client(1)
    expiry = max(issuer.tokens.values())
    issuer.coming_outages = 1
    server.process.wait_for_log("503 Service Unavailable")
    issuer.secret = "new-hunter2"
    (secured.folder / "password").write_text(issuer.secret)
    wait_until(lambda: server.get("/v1/problems").status == 200 and time.time() > expiry + 1, "the tokens' expiry")
    use_every_client(2)
    server.process.stop()

    assert len(secured.read_to_end("entities")) == 2
    [config] = secured.admin.describe_configs([ConfigResource("topic", secured.topics["kb"])]).values()
    assert config.result(TIMEOUT)["cleanup.policy"].value == "compact"
    assert not re.search("invalid_token|starting again|going on without", server.process.log)
    assert "no longer valid" not in node.log
    assert not any(token.split(".")[2] in server.process.log for token in issuer.tokens)


def test_check_describes_topics_with_a_token_and_creates_none(secured: Pipeline, issuer: Issuer) -> None:
    secured.create("feedback", cleanup_policy="compact")
    [found] = troubles(secured, "--role", "archiver")
    assert found["message"] == f"{secured.topics['feedback']} is compacted, which drops records"
    assert not secured.partitions("entities") and len(issuer.tokens) == 1


@pytest.mark.parametrize(
    ("properties", "message", "mend"),
    [
        ({"sasl.oauthbearer.client.secret.file": "wrong"}, "invalid_client", "id, secret and scope"),
        ({"sasl.oauthbearer.scope": "other"}, "the brokers refuse the token", "audience"),
        ({"https.ca.location": "stranger.pem"}, "certificate verify failed", "https.ca.location"),
    ],
)
def test_check_says_why_a_token_fails(
    secured: Pipeline, issuer: Issuer, properties: dict[str, str], message: str, mend: str
) -> None:
    secured.settings["kafka.properties"] |= properties
    found = fault(secured, "brokers", "--role", "archiver")
    assert message in found["message"] and mend in found["mend"], found
    assert issuer.refusals + len(issuer.tokens) <= 1


def test_running_clients_follow_a_password_file_and_stop_trying_a_wrong_one(
    secured: Pipeline, node: SecuredBroker
) -> None:
    def refusals() -> int:
        return len(re.findall(f"channelId={node.listener('brief')}-.*Invalid username or password", node.log))

    password = secured.folder / "password"
    password.write_text(PLAIN_PASSWORD)
    connect(secured, node, "brief", SCRAM | {"sasl.mechanism": "PLAIN"})
    server = Server(secured, "tagger")
    # The producer for this is kept throughout.
    assert server.post("/v1/kb", {"surface": "Zed", "type": "SHIP"}).status == 202
    password.write_text("not-hunter2")
    server.process.wait_for_log("logging in again in 2 s")
    first = refusals()
    server.process.wait_for_log("logging in again in 8 s")
    # The trial's, and at most a few that the broker had yet to log.
    assert first > 0 and refusals() - first <= 4
    password.write_text(PLAIN_PASSWORD)
    secured.tag("Ada flew")
    assert server.post("/v1/kb", {"surface": "Zoe", "type": "SHIP"}).status == 202
    assert len(secured.read_to_end("entities")) == 1


def test_a_refused_certificate_is_read_again_when_its_files_change(secured: Pipeline, node: SecuredBroker) -> None:
    def become(name: str) -> None:
        both = "".join((node.folder / f"{name}.{kind}").read_text() for kind in ["key", "pem"])
        (secured.folder / "next").write_text(both)
        (secured.folder / "next").replace(secured.folder / "ours")

    become("stranger")
    connect(secured, node, "mutual", {"ssl.certificate.location": "ours", "ssl.key.location": "ours"})
    process = secured.start("archiver")
    process.wait_for_log("SSL")
    become("client")
    process.wait_for_log("created the topic")


def test_each_role_works_with_the_rights_in_the_manual(secured, node):
    create_topics(secured)
    secured.settings["trainer"] |= {"window_texts": 1, "publish_seconds": 0.2}
    secured.send("kb", {"surface": "Petra", "type": "LOC"}, key="petra")
    servers = {}
    for role in ROLES:
        log_in(secured, node, role)
        servers[role] = Server(secured, role)
    result = secured.tag("Ada saw Petra")
    assert [entity["text"] for entity in result["entities"]] == ["Ada", "Petra"]
    secured.wait_for("mentions", 2)
    secured.send("input", "not JSON")
    secured.send("feedback", "not JSON")
    secured.answer(result, entity=result["entities"][1]["id"], answer="pick", type="PER")
    secured.wait_for("dead_letters", 2)

    def type_of(name):
        entities = secured.tag(f"Ada saw {name}")["entities"]
        return {entity["text"]: entity["type"] for entity in entities}.get(name)

    wait_until(lambda: type_of("Petra") == "PER", "the correction")
    secured.wait_for_rows("feedback", 1)
    secured.wait_for_rows("training", 1)

    log_in(secured, node, "dead-letters")
    assert len(secured.run("dead-letters", "list", "--json").stdout.splitlines()) == 2
    assert secured.run("dead-letters", "replay").stdout == "replayed 2 records\n"
    secured.wait_for("dead_letters", 4)

    for server in servers.values():
        wait_until(lambda server=server: "lag_records{" in server.get("/metrics").text, "the lag")
        server.process.stop()
        assert not re.search("authori[sz]|starting again|going on without", server.process.log, re.IGNORECASE)
    assert secured.committed("trainer", "feedback") and secured.committed("archiver", "feedback")

    log_in(secured, node, "tagger", "console")
    console = Server(secured, "tagger")
    wait_until(lambda: console.get("/v1/results").json["results"], "results in the console")
    assert console.post("/v1/feedback", {"entity": result["entities"][0]["id"], "answer": "retract"}).status == 202
    assert console.post("/v1/kb", {"surface": "Zed", "type": "SHIP"}).status == 202
    assert len(secured.wait_for("kb", 2)) == 2
    assert len(secured.wait_for("feedback", 4)) == 4


def rights_asked_for(findings):
    pattern = r"allow (\w+) on the (topic|group|transactional id)(s with the prefix)? ([\w.-]+)"
    asked = (re.search(pattern, found["mend"]) for found in findings)
    return {(right[1], right[2], right[4], bool(right[3])) for right in asked}


@pytest.mark.parametrize("role", ROLES)
def test_check_asks_a_new_user_for_the_rights_in_the_manual(secured, node, role):
    create_topics(secured)
    user = log_in(secured, node)
    asked = rights_asked_for(troubles(secured, "--role", role, status=1))
    assert asked == set(documented_rights(role, secured))
    node.allow(user, asked)
    optional = rights_asked_for(troubles(secured, "--role", role))
    assert {operation for operation, *_ in optional} == {"DescribeConfigs"}
    node.allow(user, optional)
    assert troubles(secured, "--role", role) == []


def test_check_tells_seeing_from_reading_and_writing(secured, node):
    create_topics(secured)
    secured.settings["http"]["listen"] = "127.0.0.1:0"
    user = log_in(secured, node)
    node.allow(user, [("Describe", kind, secured.group, True) for kind in ["topic", "group", "transactional id"]])
    node.allow(user, [("DescribeConfigs", "topic", secured.group, True)])
    for _ in range(2):
        # A commit that the group refuses says nothing of the topic.
        failures = [found for found in troubles(secured, "--role", "tagger", status=1) if found["status"] == "failed"]
        node.allow(user, rights_asked_for(failures))
    of_the_console = set(documented_rights("console", secured)) - set(documented_rights("tagger", secured))
    assert rights_asked_for(troubles(secured, "--role", "tagger")) == of_the_console
    assert not any(secured.read_to_end(key) for key in secured.topics)


def test_topics_are_created_with_the_right_that_check_asks_for(secured, node):
    secured.topics["mentions"] = f"{secured.group}.mentions"
    user = log_in(secured, node, "tagger")
    node.allow(user, rights_asked_for(troubles(secured, "--role", "tagger", status=1)))
    assert troubles(secured, "--role", "tagger") == []
    secured.start("tagger")
    assert secured.tag("Ada flew")["entities"]


def test_at_least_once_needs_no_transactional_id(secured, node):
    create_topics(secured)
    secured.settings["kafka"]["guarantee"] = "at_least_once"
    rights = [right for right in documented_rights("tagger", secured) if right[1] != "transactional id"]
    node.allow(log_in(secured, node), rights)
    assert {found["status"] for found in troubles(secured, "--role", "tagger")} == {"warning"}
    secured.start("tagger")
    secured.send_texts(1)
    wait_until(lambda: secured.committed("tagger", "input") == 1, "the commit")
    assert len(secured.results(1)) == 1
