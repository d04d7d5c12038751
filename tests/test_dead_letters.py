"""An operator lists dead letters, mends the cause and replays them."""

import json

import wire
from harness import wait_until

NOON = 1_772_366_400_000


def listed(pipeline, *flags):
    return [json.loads(line) for line in pipeline.run("dead-letters", "list", "--json", *flags).stdout.splitlines()]


def replay(pipeline, *flags):
    return int(pipeline.run("dead-letters", "replay", *flags).stdout.split()[1])


def test_letters_are_listed_and_each_is_replayed_once(pipeline):
    pipeline.settings["input"]["max_bytes"] = 5
    pipeline.create("input", 2)
    assert "does not exist" in pipeline.run("dead-letters", "list", status=1).stderr
    for value in [{"text": "Ada flew"}, b"\xff\x1b[2J", {"text": "Chen flew"}, {}, {"text": "Dara flew"}]:
        pipeline.send("input", value, key="k", headers=[("trace", b"\xff")], partition=1, timestamp=NOON)
    pipeline.flush()
    tagger = pipeline.start("tagger")
    pipeline.wait_for("dead_letters", 5)
    tagger.stop()
    pipeline.send("dead_letters", "somebody else's")
    pipeline.flush()

    long, broken, second, empty, _ = listed(pipeline)
    place = {"topic": pipeline.topics["input"], "partition": 1, "offset": 0, "time": "2026-03-01T12:00:00Z"}
    assert long.items() >= (place | {"reason": "text_too_long", "key": "k", "value": '{"text": "Ada flew"}'}).items()
    assert (broken["value_hex"], empty["value"]) == ("ff1b5b324a", "{}")
    assert listed(pipeline, "--reason", "missing_field") == [empty]
    table = pipeline.run("dead-letters", "list")
    assert len(table.stdout.splitlines()) == 6 and "1 records are not dead letters" in table.stderr

    del pipeline.settings["input"]["max_bytes"]
    tagger = pipeline.start("tagger")
    assert replay(pipeline, "--letter", second["letter"]) == 1
    assert "already" in pipeline.run("dead-letters", "replay", "--letter", second["letter"], status=1).stderr
    assert [replay(pipeline, "--reason", "text_too_long") for _ in range(2)] == [2, 0]
    (pipeline.folder / "mended").write_text('{"text": "Emil flew"}')
    assert replay(pipeline, "--letter", broken["letter"], "--value", "mended") == 1
    pipeline.run("dead-letters", "replay", "--letter", broken["letter"], "--value", "mended", status=1)
    assert [letter["replayed"] for letter in listed(pipeline)] == [True, True, True, False, True]
    assert replay(pipeline) == 1
    pipeline.wait_for("dead_letters", 7)
    tagger.stop()

    records = pipeline.read_to_end("entities")
    places = [("spanstream.replayed_from", f"{pipeline.topics['input']}:1:{n}".encode()) for n in [2, 0, 4, 1]]
    assert [(r.key(), r.partition(), *r.headers()) for r in records] == [
        (b"k", 1, ("trace", b"\xff"), place) for place in places
    ]
    results = [(result["text"], result["time"]) for result in pipeline.results(4)]
    assert results == [(f"{name} flew", "2026-03-01T12:00:00.000Z") for name in ["Chen", "Ada", "Dara", "Emil"]]
    assert [(letter["reason"], letter["replayed"]) for letter in listed(pipeline)[5:]] == [("missing_field", False)]


def test_a_replayed_answer_counts_and_is_not_archived_twice(pipeline):
    pipeline.settings["trainer"] |= {"window_texts": 100_000, "window_seconds": 3600, "only_known_types": True}
    pipeline.create("input")
    process = pipeline.start()
    result = pipeline.tag("Ada flew")
    pipeline.answer(result, entity=result["entities"][0]["id"], answer="pick", type="SHIP")
    pipeline.wait_for("dead_letters", 1)
    process.stop()
    pipeline.settings["trainer"]["types"] = ["SHIP"]
    process = pipeline.start()
    assert replay(pipeline) == 1
    wait_until(lambda: pipeline.tag("Ada flew")["entities"][0]["type"] == "SHIP", "the correction")

    misspelt = {"id": "a", "entity": result["entities"][0]["id"], "answer": "pick", "type": "LCO"}
    pipeline.answer(result, **misspelt)
    pipeline.wait_for("dead_letters", 2)
    (pipeline.folder / "mended").write_text(json.dumps(misspelt | {"type": "LOC"}))
    assert replay(pipeline, "--letter", listed(pipeline)[1]["letter"], "--value", "mended") == 1
    process.stop()
    assert pipeline.query("feedback", "type", "ORDER BY source_offset") == [("SHIP",), ("LCO",), ("LOC",)]


def test_a_header_name_that_is_not_utf8_is_replayed_too(pipeline):
    pipeline.settings["kafka.properties"]["compression.type"] = "none"
    pipeline.create("input")
    pipeline.start("tagger")
    wire.produce(pipeline.brokers, pipeline.topics["input"], b"not JSON", b"\xff\xfe", b"value")
    pipeline.wait_for("dead_letters", 1)
    done = pipeline.run("dead-letters", "replay")
    assert (done.stdout, done.stderr) == ("replayed 1 records\n", "")
    assert wire.fetch(pipeline.brokers, pipeline.topics["input"]).count(wire.sized(b"\xff\xfe")) == 2
