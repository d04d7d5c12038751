"""`spanstream check` finds each fault, and its mend works. Faults of security are in test_security.py."""

import json
import socket

import pytest
from confluent_kafka import Consumer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from findings import check, fault, troubles
from harness import TIMEOUT, TOPICS, wait_until


@pytest.fixture
def ready(pipeline):
    pipeline.create("input")
    return pipeline


def end_offsets(pipeline):
    consumer = Consumer(pipeline.client | {"group.id": "unused", "isolation.level": "read_uncommitted"})
    ends = {key: consumer.get_watermark_offsets(pipeline.offsets("tagger", key)[0], TIMEOUT)[1] for key in TOPICS}
    consumer.close()
    return ends


def test_a_new_pipeline_passes_and_nothing_is_created(ready):
    ready.send_texts(3)
    lines = ready.run("check").stdout.splitlines()
    assert {line.split()[0] for line in lines} == {"ok"}
    subjects = "settings list store.models model encoder store.archive brokers topic rights records owners"
    assert {line.split()[1] for line in lines} == set(subjects.split())
    assert any("names.tsv: 12 names of 2 types" in line for line in lines)
    assert any("the last 3 in" in line for line in lines)
    assert [key for key in TOPICS if ready.partitions(key)] == ["input"]
    assert not (ready.folder / "data").exists()


def test_it_writes_nothing_moves_nothing_and_fences_nobody(ready, trained_model):
    ready.import_model(trained_model)
    ready.settings["trainer"] |= {"window_texts": 100_000, "window_seconds": 3600}
    process = ready.start()

    def reject(count):
        """Takes a transaction of the tagger and one of the trainer."""
        ready.send("input", "not JSON")
        ready.send("feedback", "not JSON")
        ready.flush()
        ready.wait_for("dead_letters", count)

    reject(2)
    ready.send_texts(1)
    ready.results(1)
    assert [(found["status"], found["subject"]) for found in troubles(ready)] == [("warning", "records")]
    reject(4)
    process.stop()
    assert "starting again" not in process.log
    assert len(ready.read_to_end("entities")) == 1
    assert len(ready.read_to_end("dead_letters")) == 4

    def state():
        offsets = {(role, key): ready.committed(role, key) for role, key in groups}
        return end_offsets(ready), offsets, ready.stored("")

    groups = [("tagger", "input"), ("trainer", "entities"), ("archiver", "entities")]
    ready.send_texts(1)
    before = state()
    assert any(found["message"].endswith("loads and tags") for found in check(ready))
    assert state() == before


def test_no_broker(ready):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = ready.run("check", "--brokers", address, status=1)
    *_, failure, mend = done.stdout.splitlines()
    assert failure.split()[:2] == ["FAIL", "brokers"]
    assert address in failure and "refused" in failure
    assert "to mend it, check the ports in kafka.brokers" in mend
    assert done.stderr == "error: 1 of the checks failed\n"


def test_a_missing_input_fails_only_the_tagger(pipeline):
    found = fault(pipeline, "input")
    assert found["message"] == f"{pipeline.topics['input']} does not exist"
    assert "topics.input" in found["mend"]
    assert troubles(pipeline, "--role", "trainer,archiver") == []
    pattern = ["--role", "tagger", "--input", f"^{pipeline.group}.*put"]
    assert "no topic matches" in fault(pipeline, "input", *pattern)["message"]
    pipeline.create("input")
    assert troubles(pipeline, *pattern) == []


def test_a_topic_that_may_not_be_created(ready):
    ready.settings["kafka"]["create_topics"] = False
    for key in ["entities", "dead_letters"]:
        ready.create(key)
    ready.create("corrections", cleanup_policy="compact")
    mend = fault(ready, "topic", "--role", "tagger")["mend"]
    assert mend.startswith(f"create {ready.topics['kb']} with cleanup.policy=compact")
    ready.create("kb", cleanup_policy="compact")
    assert troubles(ready, "--role", "tagger") == []


@pytest.mark.parametrize(
    ("key", "wrong", "right"),
    [("kb", "delete", "compact"), ("kb", "compact,delete", "compact"), ("entities", "compact", "delete")],
)
def test_a_wrong_cleanup_policy(ready, key, wrong, right):
    ready.create(key, cleanup_policy=wrong)
    [found] = troubles(ready, "--role", "tagger")
    assert (found["status"], found["mend"]) == ("warning", f"set its cleanup.policy to {right}")
    assert ready.topics[key] in found["message"]
    entry = ConfigEntry("cleanup.policy", right, incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", ready.topics[key], incremental_configs=[entry])
    ready.admin.incremental_alter_configs([topic])[topic].result(TIMEOUT)
    wait_until(lambda: not troubles(ready, "--role", "tagger"), "a check without the warning")


def test_a_store_that_cannot_be_written(ready):
    # Permissions would not stop root.
    (ready.folder / "taken").touch()
    ready.settings["store"] = {"archive": "taken/archive"}
    found = fault(ready, "store.archive", "--role", "archiver")
    assert "taken/archive" in found["message"]
    assert "set store.archive to a folder" in found["mend"]
    assert troubles(ready, "--role", "tagger") == []
    ready.settings["store"] = {"archive": "free/archive"}
    assert troubles(ready, "--role", "archiver") == []


def test_a_bucket_that_refuses_the_key(ready, gate):
    assert troubles(ready, "--role", "archiver") == []
    assert ready.stored("archive") == []
    ready.variables["AWS_SECRET_ACCESS_KEY"] = "wrong-hunter2"
    assert "AWS_" in fault(ready, "store.archive", "--role", "archiver")["mend"]


def test_a_broken_list_and_a_refused_row(ready):
    (ready.folder / "more.tsv").write_text("surface\ttype\nRome\tLOC\nBern\t\n")
    ready.settings["kb"]["files"].append("more.tsv")
    found = fault(ready, "list", "--role", "tagger")
    assert "more.tsv" in found["message"] and "3" in found["message"]
    (ready.folder / "more.tsv").write_text("surface\ttype\nRome\tLOC\nBern\tLOC\n")

    ready.create("kb", cleanup_policy="compact")
    ready.send("kb", {"surface": "Petra"}, key="petra")
    ready.flush()
    [found] = troubles(ready, "--role", "tagger")
    assert found["status"] == "warning" and "tombstone" in found["mend"]
    assert "offset 0" in found["message"] and "petra" in found["message"]
    ready.send("kb", None, key="petra")
    ready.flush()
    assert troubles(ready, "--role", "tagger") == []


def test_a_corrupt_model(ready, trained_model):
    def corrupt_the_newest():
        weights = max(ready.folder.glob("data/models/versions/*/weights.safetensors"))
        weights.write_bytes(weights.read_bytes()[:100])
        return weights.parent.name

    ready.import_model(trained_model)
    version = corrupt_the_newest()
    found = fault(ready, "model", "--role", "tagger")
    assert version in found["message"] and "model import" in found["mend"]
    ready.import_model(trained_model)
    assert troubles(ready, "--role", "tagger") == []

    ready.import_model(trained_model)
    corrupt_the_newest()
    assert "model rollback" in fault(ready, "model", "--role", "tagger")["mend"]
    ready.run("model", "rollback")
    assert troubles(ready, "--role", "tagger") == []


def test_an_encoder_folder_that_holds_no_encoder(ready):
    (ready.folder / "empty").mkdir()
    ready.settings["trainer"]["encoder"] = "empty"
    assert "trainer.encoder" in fault(ready, "encoder", "--role", "trainer")["mend"]
    ready.settings["trainer"]["encoder"] = "light"
    assert troubles(ready, "--role", "trainer") == []


def test_a_wrong_input_pointer(ready):
    ready.send("input", json.dumps({"body": {"plain": "Ada flew"}}))
    ready.flush()
    found = fault(ready, "records", "--role", "tagger")
    assert "nothing at /text" in found["message"] and "input.text" in found["mend"]
    assert "Ada" not in found["message"]
    ready.settings["input"]["text"] = "/body/plain"
    assert troubles(ready, "--role", "tagger") == []


def test_settings_that_the_records_contradict(ready):
    def failures(**settings):
        ready.settings["input"] = settings
        return [found["message"] for found in troubles(ready, "--role", "tagger", status=1)]

    ready.send_texts(7)
    of_all = f"of the last 7 in {ready.topics['input']}"
    assert failures(text=["/text", "/a"], id="/b", time="/c", carry=["/id", "/d"]) == [
        f"none {of_all} has /{name} (input.{key})"
        for name, key in zip("abcd", ["text", "id", "time", "carry"], strict=True)
    ]
    assert "holds JSON" in failures(format="text")[0]
    ready.settings["input.model_filter"] = {"/id": 99}
    assert failures() == [f"none {of_all} passes input.model_filter"]
    del ready.settings["input.model_filter"]

    for value in [b"\0\0\0\0\7\6Ada"] * 8 + [{"text": 7}] * 2:
        ready.send("input", value)
    ready.flush()
    framed, numbers = failures()
    assert framed.startswith("8 of the last 17") and "invalid_json" in framed and "looks like Avro" in framed
    assert numbers.startswith("2 of the last 17") and "not_a_string" in numbers


def test_it_says_what_it_needs_to_read_a_topic_and_suggests_what_a_compacted_one_needs(pipeline):
    for key, value in [("input", b"\0\0\0\0\7\6Ada"), ("bare", b"\n\3Ada"), ("table", "Ada flew")]:
        pipeline.topics[key] = f"{pipeline.group}.{key}"
        pipeline.create(key, cleanup_policy="compact")
        pipeline.send(key, value, key="key")
    pipeline.flush()
    pipeline.settings["topics"] = {key: pipeline.topics[key] for key in TOPICS} | {"input": f"^{pipeline.group}"}
    pipeline.settings["input.topics.misspelt"] = {"format": "text"}
    found = check(pipeline, "--role", "tagger", status=1)
    bare, framed, table, section = (one for one in found if one["status"] != "ok")
    assert "input.descriptor_file" in bare["mend"] and "--registry" in framed["mend"] and "suggested" in table["mend"]
    assert "applies to none" in section["message"]
    [settings] = [one["settings"] for one in found if "settings" in one]
    assert settings == f'[input.topics."{pipeline.topics["table"]}"]\nformat = "text"\nupsert = true'


def test_an_address_that_is_taken(ready):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ready.settings["http"]["listen"] = f"127.0.0.1:{taken.getsockname()[1]}"
        [found] = troubles(ready, "--role", "archiver")
    assert (found["status"], found["subject"]) == ("warning", "http")


@pytest.mark.parametrize(
    ("section", "keys", "advice"),
    [
        ("kafka", {"broker": "hunter2"}, "did you mean kafka.brokers?"),
        ("kafka.properties", {"sasl.pasword": "hunter2"}, "did you mean sasl.password?"),
        ("kafka.properties", {"sasl.jaas.config": "hunter2"}, "use sasl.username and sasl.password"),
        ("kafka.properties", {"sasl.password.file": "hunter2"}, "sasl.password.file: cannot read the file"),
        ("kafka.properties", {"acks": 1}, "acks cannot be set: records could be lost"),
        ("kafka.properties", {"transactional.id": "hunter2"}, "transactional.id cannot be set"),
    ],
)
def test_a_wrong_setting_gets_advice(pipeline, section, keys, advice):
    pipeline.settings[section] |= keys
    done = pipeline.run("check", status=2)
    assert advice in done.stderr and "hunter2" not in done.stderr


def test_properties_that_only_one_client_refuses(ready):
    ready.settings["kafka.properties"]["max.in.flight"] = 50
    found = fault(ready, "settings", "--role", "tagger")
    assert "max.in.flight" in found["message"]
