"""What the tagger writes for good and bad records."""

import json
import random
from collections import defaultdict

import jsonschema
import pytest
import wire
from harness import ROOT, errors, sentence

NOON = 1_772_366_400_000
ODD_HEADERS = [("trace", b"\xff\x00\xfe"), ("empty", b""), ("none", None), ("trace", b"again"), ("", b"x"), ("é", b"y")]


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_one_result_per_input_with_its_key_and_headers_in_order(pipeline, guarantee):
    pipeline.settings["kafka"]["guarantee"] = guarantee
    pipeline.create("input", 5)
    pipeline.create("entities", 2)
    keys = [None, b"", b"\x00\xff", b"same"]
    for n in range(1000):
        fields = {"key": keys[n % 4], "headers": ODD_HEADERS if n % 3 else None, "partition": n % 5}
        pipeline.send("input", {"id": str(n), "text": sentence(n) if n % 7 else ""}, timestamp=NOON, **fields)
    pipeline.flush()
    tagger = pipeline.start("tagger")
    pipeline.wait_for("entities", 1000)
    tagger.stop()

    validator = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/result.schema.json").read_text()))
    places = defaultdict(list)
    for record in pipeline.read_to_end("entities"):
        result = json.loads(record.value())
        n = int(result["source"]["id"])
        if n < 100:
            validator.validate(result)
        assert (record.key(), record.headers()) == (keys[n % 4], ODD_HEADERS if n % 3 else None)
        assert (result["time"], result["model_version"]) == ("2026-03-01T12:00:00.000Z", None)
        assert sorted(entity["type"] for entity in result["entities"]) == (["LOC", "PER"] if n % 7 else [])
        places[result["source"]["partition"]].append((record.partition(), result["source"]["offset"]))
    assert places == {source: [(source % 2, offset) for offset in range(200)] for source in range(5)}
    assert pipeline.committed("tagger", "input") == 1000


def test_plain_text_is_never_read_as_json(pipeline):
    pipeline.settings["input"]["format"] = "text"
    pipeline.create("input")
    texts = ["🙂 Malmö", '{"text": "Ada"}', ""]
    for text in texts:
        pipeline.send("input", text)
    pipeline.flush()
    pipeline.start("tagger")
    results = pipeline.results(3)
    assert [result["text"] for result in results] == texts
    [entity] = results[0]["entities"]
    assert (entity["start"], entity["end"], entity["utf8"], entity["utf16"]) == (2, 7, [5, 11], [3, 8])


def test_bad_records_are_dead_lettered_intact_and_the_partition_moves_on(pipeline):
    pipeline.create("input")
    pipeline.create("entities", max_message_bytes="20000")
    noise = random.Random(0).randbytes(50_000).hex()
    bad = [
        ("invalid_utf8", b'{"text": "\xff"}'),
        ("invalid_json", b"Ada flew"),
        ("invalid_json", b""),
        ("invalid_json", b'{"text": "\\ud80"}'),
        ("invalid_json", b"[" * 100_000),
        ("missing_field", b'{"body": "Ada"}'),
        ("not_a_string", b'{"text": ["Ada"]}'),
        ("not_a_string", b'{"text": null}'),
        ("text_too_long", json.dumps({"text": "a" * (256 * 1024 + 1)}).encode()),
        ("result_too_large", json.dumps({"text": noise}).encode()),
    ]
    for n, (_, value) in enumerate(bad):
        pipeline.send("input", value, key=b"\xff%d" % n, headers=ODD_HEADERS)
        pipeline.send_texts(1)
    tagger = pipeline.start("tagger")
    pipeline.wait_for("entities", len(bad))
    tagger.stop()

    offsets = [json.loads(record.value())["source"]["offset"] for record in pipeline.read_to_end("entities")]
    assert offsets == list(range(1, 2 * len(bad), 2))
    for n, ((code, value), letter) in enumerate(zip(bad, pipeline.read_to_end("dead_letters"), strict=True)):
        assert (letter.key(), letter.value(), letter.headers()[:6]) == (b"\xff%d" % n, value, ODD_HEADERS)
        about = errors(letter)
        assert (about["topic"], about["partition"], about["offset"]) == (pipeline.topics["input"], "0", str(2 * n))
        assert (about["exception.class.name"], about["stage"]) == (code, "tagger")
        assert about["exception.message"]


def test_a_small_limit_on_the_topics_turns_away_only_what_cannot_fit(pipeline):
    pipeline.create("input")
    pipeline.create("entities", max_message_bytes="3000")
    pipeline.create("dead_letters", max_message_bytes="3000")
    pipeline.send_texts(150)
    pipeline.send("input", {"text": random.Random(0).randbytes(10_000).hex()}, key="large")
    pipeline.send_texts(50)
    tagger = pipeline.start("tagger")
    assert [result["source"]["id"] for result in pipeline.results(200)] == [str(n) for n in range(200)]
    tagger.stop()
    [pointer] = pipeline.read_to_end("dead_letters")
    assert (pointer.value(), errors(pointer)["offset"]) == (None, "150")
    assert "left out" in errors(pointer)["exception.message"]


@pytest.mark.parametrize("name", [b"\xff\xfe", b"a\x00b"], ids=["not UTF-8", "NUL"])
def test_a_header_name_that_no_client_would_send_is_carried_along(pipeline, name):
    pipeline.settings["kafka.properties"]["compression.type"] = "none"
    pipeline.create("input")
    process = pipeline.start("tagger,archiver")
    process.wait_for_log("taking up", times=2)
    for value in [b'{"text": "Ada"}', b"not JSON"]:
        wire.produce(pipeline.brokers, pipeline.topics["input"], value, name, b"value")
    for topic in ["entities", "dead_letters"]:
        pipeline.wait_for(topic, 1)
        assert wire.sized(name) + wire.sized(b"value") in wire.fetch(pipeline.brokers, pipeline.topics[topic])
    pipeline.wait_for_rows("messages", 1)
    process.stop()


def test_latest_skips_only_what_came_before_the_group(pipeline):
    pipeline.settings["kafka"]["start"] = "latest"
    pipeline.create("input", 2)
    pipeline.send_texts(10)
    tagger = pipeline.start("tagger")
    tagger.wait_for_log("taking up")
    tagger.stop()
    pipeline.send_texts(10)
    pipeline.start("tagger")
    assert sorted(int(result["source"]["id"]) for result in pipeline.results(10)) == list(range(10, 20))
