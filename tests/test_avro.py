"""Avro in and out, with a stand-in for the registry. fastavro writes and reads the bytes."""

import json
import random
import re
import ssl
import subprocess
import urllib.request
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from confluent_kafka import TopicPartition
from harness import ROOT, errors, sentence, wait_until
from registry import NO_ROUTE, Registry, basic, header


def record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def logical(name, kind, /, **more):
    return {"type": kind, "logicalType": name, **more}


POST = record("Post", id="long", text="string")


@pytest.fixture
def registry(pipeline):
    registry = Registry()
    pipeline.settings |= {"registry": {"url": registry.url}, "output": {}}
    pipeline.create("input")
    yield registry
    registry.close()


def feed(pipeline, *values):
    for value in values:
        pipeline.send("input", value)
    pipeline.flush()


def letters(pipeline):
    """By offset: the reason and the message."""
    found = map(errors, pipeline.read_to_end("dead_letters"))
    return {int(one["offset"]): (one["exception.class.name"], one["exception.message"]) for one in found}


MOMENT = datetime(2026, 3, 1, 9, 30, 0, 123000, UTC)
UUID = "0a1b2c3d-0000-4000-8000-123456789abc"
PRICE = logical("decimal", "fixed", name="Price", size=16, precision=38, scale=2)
# A field's type, what is written, and what it becomes.
KINDS = {
    "flag": ("boolean", True, True),
    "large": ("long", 2**63 - 1, 2**63 - 1),
    "single": ("float", 0.1, 0.1),
    "nan": ("double", float("nan"), None),
    "raw": ("bytes", b"\0\xff", [0, 255]),
    "pair": ({"type": "fixed", "name": "Pair", "size": 2}, b"ab", [97, 98]),
    "mood": ({"type": "enum", "name": "Mood", "symbols": ["GLAD", "SAD"]}, "SAD", "SAD"),
    "absent": (["null", "string"], None, None),
    "either": (["null", "string", "int"], 7, 7),
    "map": ({"type": "map", "values": {"type": "array", "items": "int"}}, {"å": [1, 2]}, {"å": [1, 2]}),
    "day": (logical("date", "int"), date(1969, 12, 31), "1969-12-31"),
    "clock": (logical("time-micros", "long"), time(9, 30, 0, 5), "09:30:00.000005"),
    "millis": (logical("timestamp-millis", "long"), MOMENT, "2026-03-01T09:30:00.123Z"),
    "micros": (["null", logical("timestamp-micros", "long")], MOMENT, "2026-03-01T09:30:00.123Z"),
    "local": (logical("local-timestamp-millis", "long"), MOMENT.replace(tzinfo=None), "2026-03-01T09:30:00.123"),
    "never": (logical("timestamp-millis", "long"), 2**63 - 1, 2**63 - 1),
    "uuid": (logical("uuid", "string"), uuid.UUID(UUID), UUID),
    "no_uuid": (logical("uuid", "string"), "n/a", "n/a"),
    "price": (PRICE, Decimal("-12345678901234567890123.40"), "-12345678901234567890123.40"),
    "prices": ({"type": "array", "items": "Price"}, [Decimal("0.00"), Decimal("5.00")], ["0.00", "5.00"]),
    "tiny": (logical("decimal", "bytes", precision=12, scale=10), Decimal("0.0000000001"), "0.0000000001"),
    "unknown": (logical("postcode", "string"), "0150", "0150"),
}


def test_every_type_is_read_as_json_would_have_it(pipeline, registry):
    pipeline.settings["input"] = {"format": "avro", "carry": ["/all"]}
    kinds = record("Kinds", **{name: kind for name, (kind, _, _) in KINDS.items()})
    schema = registry.add("posts", record("Post", all=kinds, text=["null", "string"]))
    written = {name: value for name, (_, value, _) in KINDS.items()}
    feed(pipeline, registry.write(schema, {"all": written, "text": "🙂 Ada"}))
    pipeline.start("tagger")
    wait_until(lambda: pipeline.committed("tagger", "input"), "the record")
    assert letters(pipeline) == {}
    [result] = pipeline.results(1)
    assert result["fields"]["all"] == {name: value for name, (_, _, value) in KINDS.items()}
    assert [(entity["text"], entity["start"]) for entity in result["entities"]] == [("Ada", 2)]


def test_each_record_is_read_by_its_own_schema_and_its_references(pipeline, registry):
    pipeline.settings["input"] = {"format": "avro", "text": "/body/plain", "carry": ["/by/name"]}
    registry.add("co.Person", record("co.Person", name="string"))
    registry.add("co.Body", record("co.Body", plain="string", quotes=["null", "co.Person"]), ["co.Person"])
    like = registry.add("co.Like", record("co.Like", body="co.Body"), ["co.Body"])
    registry.soft_deleted.add("co.Person")
    inline = record("Post", id="long", body=record("Body", plain="string"))
    thread = record("Thread", reply=["null", "Thread"], body=record("Body", plain="string"))
    # Registries hold such defaults, which the specification forbids and only a reader's schema would use.
    careless = record("Post", note="string", body=record("Body", plain="string"))
    careless["fields"][0]["default"] = None
    referring = record("Post", by="Person", body="Body") | {"namespace": "co"}
    cases = [
        (registry.add("posts", inline), {"id": 7}),
        (registry.add("posts", referring, ["co.Body", "co.Person"]), {"by": {"name": "Ana"}}),
        (like, {}),
        (registry.add("threads", thread), {"reply": {"reply": None, "body": {"plain": "no"}}}),
        (registry.add("posts", careless), {"note": ""}),
    ]
    values = [registry.write(n, datum | {"body": {"plain": f"Oslo {n}", "quotes": None}}) for n, datum in cases]
    # One topic for several kinds of event. The byte picks the union's second.
    values[2] = (
        header(registry.add("events", ["co.Person", "co.Like"], ["co.Person", "co.Like"])) + b"\2" + values[2][5:]
    )
    pipeline.start("tagger")
    for total in [5, 10]:
        feed(pipeline, *values)
        wait_until(lambda total=total: pipeline.committed("tagger", "input") == total, "the records")
    assert letters(pipeline) == {}
    results = pipeline.results(10)
    assert [result["text"] for result in results] == 2 * [f"Oslo {n}" for n, _ in cases]
    assert (results[0]["source"]["id"], results[1]["fields"]) == ("7", {"name": "Ana"})
    assert sum("/schemas/ids/" in request for request in registry.requests) == 5


def test_a_value_may_be_a_bare_string(pipeline, registry):
    pipeline.settings["input"] = {"format": "avro", "text": ""}
    feed(pipeline, registry.write(registry.add("lines", "string"), "Ada"))
    pipeline.start("tagger")
    assert pipeline.results(1)[0]["text"] == "Ada"


def test_bad_frames_are_dead_letters_and_hold_nothing_up(pipeline, registry):
    pipeline.settings["input"] = {"format": "avro"}
    post = registry.add("posts", POST)
    good = registry.write(post, {"id": 1, "text": "Ada"})
    optional = registry.add("posts", record("Post", text="string", note=["null", "string"], seen="boolean"))
    whole = registry.write(optional, {"text": "Ada", "note": "long", "seen": True})
    nulls = registry.add("nulls", record("Post", all={"type": "array", "items": "null"}))
    chain = registry.add("chain", record("Post", next=["null", "Post"]))
    protobuf = registry.add("proto", 'syntax = "proto3";', schemaType="PROTOBUF")
    orphan = registry.add("orphan", record("Post", by="co.Gone"), ["co.Gone"])
    no_text = registry.add("likes", record("Like", text=["null", "string"]))
    huge = b"\xfe" + b"\xff" * 7 + b"\x7f"
    cases = [
        (b'{"text": "Ada"}', "invalid_avro", "zero byte"),
        (b"", "invalid_avro", "zero byte"),
        (good[:4], "invalid_avro", "zero byte"),
        (good + b"\0", "invalid_avro", "follow the datum"),
        (good[:-1] + b"\xff", "invalid_avro", f"schema {post}"),
        *((whole[:length], "invalid_avro", f"schema {optional}") for length in range(5, len(whole))),
        (header(post) + b"\2" + huge, "invalid_avro", f"schema {post}"),
        (header(nulls) + huge + b"\0", "invalid_avro", f"schema {nulls}"),
        (header(nulls) + b"\x80\x80\x40" * 5000 + b"\0", "invalid_avro", f"schema {nulls}"),
        (header(chain) + b"\2" * 100_000 + b"\0", "invalid_avro", f"schema {chain}"),
        (header(9) + good[5:], "unknown_schema", "no schema with the id 9"),
        (header(2**32 - 1) + good[5:], "unknown_schema", "no schema with the id"),
        (header(protobuf) + b"\0", "unknown_schema", "PROTOBUF"),
        (header(orphan) + b"\0", "unknown_schema", "co.Gone"),
        (registry.write(no_text, {"text": None}), "not_a_string", "/text"),
    ]
    feed(pipeline, *(value for value, _, _ in cases), good)
    process = pipeline.start("tagger")
    assert pipeline.results(1)[0]["source"]["offset"] == len(cases)
    found = letters(pipeline)
    assert [reason for reason, _ in found.values()] == [reason for _, reason, _ in cases]
    for (_, message), (_, _, said) in zip(found.values(), cases, strict=True):
        assert said in message
    assert [letter.value() for letter in pipeline.read("dead_letters")] == [value for value, _, _ in cases]

    kinds = registry.add("kinds", record("Post", text="string", **{name: kind[0] for name, kind in KINDS.items()}))
    sound = registry.write(kinds, {"text": "Ada"} | {name: kind[1] for name, kind in KINDS.items()})
    dice = random.Random(0)
    for place in dice.choices(range(5, len(sound)), k=1500):
        pipeline.send("input", sound[:place] + dice.randbytes(dice.randint(1, 3)) + sound[place + 1 :])
    pipeline.flush()
    total = len(cases) + 1501
    wait_until(lambda: pipeline.committed("tagger", "input") == total, "the damaged records")
    assert len(pipeline.read_to_end("entities")) + len(pipeline.read_to_end("dead_letters")) == total
    assert "starting again" not in process.log


@pytest.mark.parametrize(
    ("fault", "said"),
    [("closed", "no answer from the schema registry"), ((50001, "store error"), "store error"), (NO_ROUTE, "404")],
)
def test_a_registry_that_fails_is_waited_for_and_nothing_is_dead_lettered(pipeline, registry, fault, said):
    pipeline.settings["input"] = {"format": "avro"}
    post = registry.add("posts", POST)
    feed(pipeline, *(registry.write(post, {"id": number, "text": "Ada"}) for number in range(20)))
    registry.fault = fault
    process = pipeline.start("tagger")
    process.wait_for_log("starting again")
    assert said in process.log
    assert registry.url in process.log
    registry.fault = None
    pipeline.wait_for("entities", 20)

    registry.fault = fault
    feed(pipeline, registry.write(post, {"id": 20, "text": "a schema that is known needs no registry"}))
    pipeline.wait_for("entities", 21)
    ids = [json.loads(result.value())["source"]["id"] for result in pipeline.read_to_end("entities")]
    assert ids == [str(number) for number in range(21)]
    assert letters(pipeline) == {}


def test_the_password_is_sent_and_never_logged_and_the_right_to_read_is_enough(pipeline, registry):
    registry.credentials, registry.read_only = "ann:right-hunter2", True
    pipeline.settings["output"]["format"] = "avro"
    pipeline.settings["registry"] |= {"username": "ann", "password_file": "password"}
    pipeline.send_texts(1)
    logs = []
    for password, said in [("wrong-hunter2", "401 Unauthorized"), ("right-hunter2", "denied operation Write")]:
        (pipeline.folder / "password").write_text(f"{password}\n")
        logs.append(pipeline.start("tagger", RUST_LOG="trace"))
        logs[-1].wait_for_log(said)
    logs[0].stop()
    registry.add(f"{pipeline.topics['entities']}-value", json.loads((ROOT / "schemas/result.avsc").read_text()))
    assert registry.read(pipeline.wait_for("entities", 1)[0])["source"]["id"] == "0"
    assert "registry.password" in logs[0].log
    for secret in ["hunter2", basic("ann:wrong-hunter2"), basic("ann:right-hunter2")]:
        assert all(secret not in process.log for process in logs)


def test_a_registry_with_a_private_certificate_needs_ca_file(pipeline, registry):
    names = ["-subj", "/CN=registry", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", "key.pem"]
    subprocess.run(["openssl", "req", "-x509", *names, *key, "-out", "ca.pem"], cwd=pipeline.folder, check=True)
    registry.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    registry.tls.load_cert_chain(pipeline.folder / "ca.pem", pipeline.folder / "key.pem")
    pipeline.settings["registry"]["url"] = registry.url.replace("http:", "https:")
    pipeline.settings["output"]["format"] = "avro"
    pipeline.send_texts(1)
    wary = pipeline.start("tagger")
    wary.wait_for_log("certificate verify failed")
    wary.stop()
    assert registry.requests == []
    pipeline.start("tagger", SPANSTREAM__REGISTRY__CA_FILE="ca.pem")
    assert registry.read(pipeline.wait_for("entities", 1)[0])["text"] == sentence(0)


def comparable(value):
    """JSON's form of it: no nulls, and a float's digits."""
    match value:
        case dict():
            return {key: comparable(inner) for key, inner in value.items() if inner is not None}
        case list():
            return [comparable(inner) for inner in value]
        case datetime():
            return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        case float():
            return pytest.approx(value, rel=1e-6)
    return value


def test_results_and_mentions_say_the_same_in_avro_as_in_json(pipeline, registry, doubtful_model):
    pipeline.topics["mentions"] = f"{pipeline.group}.mentions"
    pipeline.settings["input"]["carry"] = ["/id"]
    pipeline.settings["tagger"]["suggestions"] = 2
    pipeline.import_model(doubtful_model)
    # Or the second group would wait for the first.
    pipeline.settings["topics"] = pipeline.topics | {"owners": ""}
    for form in ["json", "avro"]:
        # Or a new group may take the other's first result for its own.
        pipeline.commit(f"{form}.tagger", [TopicPartition(pipeline.topics["input"], 0, 0)])
        variables = {"SPANSTREAM__OUTPUT__FORMAT": form, "SPANSTREAM__KAFKA__GROUP": f"{pipeline.group}.{form}"}
        pipeline.start("tagger", **variables).wait_for_log("taking up")
    # One at a time, since a score's last digits depend on its batch.
    for number, text in enumerate(["", "🙂 Malmö", *map(sentence, [0, 40, 80])]):
        pipeline.send("input", {"id": number, "text": text}, key=str(number))
        pipeline.flush()
        pipeline.wait_for("entities", 2 * (number + 1))
    for key, name in [("mentions", "mention"), ("entities", "result")]:
        [schema] = registry.subjects[f"{pipeline.topics[key]}-value"]
        assert json.loads(registry.schemas[schema]["schema"]) == json.loads((ROOT / f"schemas/{name}.avsc").read_text())
        in_json, in_avro = ([r for r in pipeline.read_to_end(key) if r.value()[:1] == first] for first in [b"{", b"\0"])
        assert len(in_json) >= 5
        for as_json, as_avro in zip(in_json, in_avro, strict=True):
            datum = registry.read(as_avro)
            datum["fields"] = json.loads(datum["fields"])
            assert comparable(datum) == json.loads(as_json.value(), object_hook=without_nulls)
            assert as_avro.key() == as_json.key()
    assert any(registry.read(result)["suggestions"] for result in in_avro)


def without_nulls(fields):
    return {key: value for key, value in fields.items() if value is not None}


def test_the_archiver_the_trainer_and_the_console_read_both_formats_without_the_registry(pipeline, registry):
    pipeline.settings["input"]["carry"] = ["/id"]
    pipeline.settings["trainer"] |= {"window_texts": 8, "window_seconds": 0.2}
    for form in ["json", "avro"]:
        pipeline.settings["output"]["format"] = form
        pipeline.send_texts(4)
        tagger = pipeline.start("tagger")
        pipeline.wait_for("entities", pipeline.sent)
        tagger.stop()
    records = pipeline.read("entities")
    results = [json.loads(one.value()) for one in records[:4]] + [registry.read(one) for one in records[4:]]
    registry.requests.clear()
    pipeline.send("entities", records[-1].value()[:-9])
    pipeline.answer(results[-1], entity=results[-1]["entities"][0]["id"], answer="pick", type="SHIP")
    reader = pipeline.start("trainer,archiver", SPANSTREAM__HTTP__LISTEN="127.0.0.1:0")

    [correction] = pipeline.wait_for("corrections", 1)
    assert "SHIP" in correction.value().decode()
    pipeline.wait_for_rows("messages", 8)
    expected = [(result["id"], result["text"], f'{{"id":{n}}}') for n, result in enumerate(results)]
    assert pipeline.query("messages", "id, text, fields", "ORDER BY source_offset") == expected
    pipeline.wait_for_rows("entities", 16)
    entities = {(entity["id"], entity["text"]) for result in results for entity in result["entities"]}
    assert set(pipeline.query("entities", "id, text")) == entities
    in_avro = {(result["id"],) for result in results[4:]}
    wait_until(lambda: in_avro & set(pipeline.query("training", "message_id")), "a window with Avro results")
    [letter] = pipeline.wait_for("dead_letters", 1)
    assert errors(letter)["exception.class.name"] == "invalid_result"

    def served():
        address = re.search(r"listening on (\S+)", reader.log)[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/v1/results") as reply:
            return reply.read().decode()

    wait_until(lambda: results[-1]["id"] in served(), "an Avro result in the console")
    assert registry.requests == []
