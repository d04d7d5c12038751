"""Several inputs, fields that are carried through, and a record for each entity."""

import json
from collections import defaultdict

import pytest
from confluent_kafka import Producer
from harness import ROOT, errors, sentence, validator, wait_until
from referencing import Registry, Resource


def read_from(pipeline, inputs, *keys):
    """`keys` are the test's other topics, which are not settings."""
    pipeline.settings["topics"] = pipeline.topics | {"input": inputs}
    pipeline.topics |= {key: f"{pipeline.group}.{key}" for key in keys}


def send_numbered(pipeline, key, numbers, partitions=1):
    for number in numbers:
        pipeline.send(key, {"id": number, "text": sentence(number)}, partition=number % partitions)
    pipeline.flush()


def ids_by_source(pipeline):
    """For each input partition, its results' ids in the order in which they were written."""
    ids, went_to = defaultdict(list), defaultdict(set)
    for record in pipeline.read_to_end("entities"):
        source = json.loads(record.value())["source"]
        place = source["topic"].removeprefix(f"{pipeline.group}."), source["partition"]
        ids[place].append(int(source["id"]))
        went_to[place].add(record.partition())
    assert all(len(partitions) == 1 for partitions in went_to.values())
    return ids


def test_named_and_matching_topics_give_one_result_each_in_order_as_they_come_and_go(pipeline):
    named = [f"{pipeline.group}.{key}" for key in ["input", "late"]]
    read_from(pipeline, [*named, f"^{pipeline.group}[.]posts[.].*"], "late", "posts.a", "posts.b", "postscript")
    for key, partitions in [("input", 1), ("posts.a", 3), ("postscript", 1)]:
        pipeline.create(key, partitions)
        send_numbered(pipeline, key, range(60), partitions)
    first = pipeline.start("tagger,archiver")
    first.wait_for_log(f"the topic {named[1]} does not exist")
    pipeline.wait_for("entities", 120)
    assert pipeline.partitions("entities") == 3

    second = pipeline.start("tagger")
    for key, partitions in [("late", 1), ("posts.b", 4)]:
        pipeline.create(key, partitions)
        send_numbered(pipeline, key, range(60), partitions)
    pipeline.wait_for("entities", 240)
    second.wait_for_log("taking up")

    pipeline.delete("posts.a")
    wait_until(lambda: "posts.a" not in first.log.rpartition("reading ")[2].partition("\n")[0], "one topic less")
    second.stop()
    for key, partitions in [("input", 1), ("late", 1), ("posts.b", 4)]:
        send_numbered(pipeline, key, range(60, 120), partitions)
    pipeline.wait_for("entities", 420)
    first.stop()

    sent = {"input": (120, 1), "late": (120, 1), "posts.a": (60, 3), "posts.b": (120, 4)}
    expected = {(key, n): [*range(n, count, step)] for key, (count, step) in sent.items() for n in range(step)}
    assert ids_by_source(pipeline) == expected
    archived = pipeline.query("messages", "source_topic, count(DISTINCT id), count(*)", "GROUP BY 1 ORDER BY 1")
    assert archived == [(pipeline.topics[key], count, count) for key, (count, _) in sent.items()]
    assert pipeline.read_to_end("dead_letters") == []


def test_a_pattern_leaves_out_our_own_topics_and_a_new_topic_is_read_whole_even_from_latest(pipeline):
    pipeline.topics["mentions"] = f"{pipeline.group}.mentions"
    read_from(pipeline, f"^{pipeline.group}", "news")
    pipeline.settings["kafka"]["start"] = "latest"
    process = pipeline.start("tagger")
    process.wait_for_log("no topic matches")
    for count, key in [(5, "input"), (10, "news")]:
        # Or it might find the topic while that is still empty.
        with process.frozen():
            pipeline.create(key)
            send_numbered(pipeline, key, range(5))
        pipeline.wait_for("entities", count)
    process.stop()
    assert ids_by_source(pipeline) == {(key, 0): [0, 1, 2, 3, 4] for key in ["input", "news"]}
    assert f"reading {pipeline.topics['input']}, {pipeline.topics['news']}\n" in process.log


@pytest.mark.parametrize(
    ("section", "keys", "said"),
    [
        ("topics", {"input": "posts.*"}, "starts with ^"),
        ("topics", {"input": ["^posts("]}, "unclosed group"),
        ("topics", {"input": []}, "names no topic"),
        ("input", {"text": "body.plain"}, "not a JSON Pointer"),
        ("input", {"carry": ["/author/id", "/id"]}, "name them in a table"),
        ("input", {"carry": ["/lang"], "format": "text"}, "with fields"),
    ],
)
def test_wrong_inputs_and_pointers_are_explained(pipeline, section, keys, said):
    pipeline.settings[section] = pipeline.settings[section] | keys
    message = pipeline.run("run", status=2).stderr
    assert said in message
    assert f"{section}.{next(iter(keys))}" in message


def test_fields_at_any_pointer_reach_the_result_and_the_archive_as_they_were_written(pipeline):
    pipeline.create("input")
    pipeline.settings["input"] = {"text": "/body/0/a~1b", "id": "/meta/uuid", "carry": ["/author/name", "/n", "/tags"]}
    values = [
        '{"body": [{"a/b": "Ada"}], "meta": {"uuid": "u-1"}, "author": {"name": "Åsa 🙂"}, "n": 1.10, "tags": [1,\n2]}',
        '{"body": [{"a/b": "Oslo"}], "meta": {"uuid": 98765432109876543210987}, "n": 12345678901234567890123}',
        '{"body": [{"a/b": "Riga"}], "author": "nobody"}',
        '{"text": "Lima"}',
    ]
    for value in values:
        pipeline.send("input", value, key=b"\xff", headers=[("trace", b"1")])
    pipeline.flush()
    process = pipeline.start("tagger,archiver")
    [letter] = pipeline.wait_for("dead_letters", 1)
    assert "/body/0/a~1b (input.text)" in errors(letter)["exception.message"]
    expected = [
        ("Ada", "u-1", '{"n":1.10,"name":"Åsa 🙂","tags":[1,2]}'),
        ("Oslo", "98765432109876543210987", '{"n":12345678901234567890123,"name":null,"tags":null}'),
        ("Riga", None, '{"n":null,"name":null,"tags":null}'),
    ]
    for record, (text, source_id, fields) in zip(pipeline.wait_for("entities", 3), expected, strict=True):
        result = json.loads(record.value())
        validator("result").validate(result)
        assert (result["text"], result["source"].get("id")) == (text, source_id)
        assert f'"fields":{fields}' in record.value().decode()
        assert (record.key(), record.headers()) == (b"\xff", [("trace", b"1")])
    pipeline.wait_for_rows("messages", 3)
    assert pipeline.query("messages", "text, source_id, fields", "ORDER BY source_offset") == expected
    process.stop()


def mention_validator():
    result = Resource.from_contents(json.loads((ROOT / "schemas/result.schema.json").read_text()))
    plain = validator("mention")
    return type(plain)(plain.schema, registry=Registry().with_resource("result.schema.json", result))


def test_each_entity_is_a_mention_under_its_id_in_the_partition_that_java_would_choose(pipeline):
    pipeline.topics["mentions"] = f"{pipeline.group}.mentions"
    pipeline.create("input", 5)
    rows = ["surface,type,id", "Jordan,LOC,Q810", "Jordan,PER,", "Jordan,ORG,A1", "Twin,LOC,T1", "Twin,LOC,T2"]
    (pipeline.folder / "more.csv").write_text("\n".join(rows))
    pipeline.settings["kb"]["files"].append("more.csv")
    pipeline.start("tagger", SPANSTREAM__INPUT__CARRY='{ writer = "/author/name" }')
    for number, text in enumerate(["nothing here", "Jordan and Twin", *map(sentence, range(36))]):
        pipeline.send("input", {"text": text, "author": {"name": number}}, key="k", headers=[("n", str(number))])
    pipeline.flush()
    results = pipeline.results(38)
    records = pipeline.read_to_end("mentions")

    shared = ["schema", "time", "source", "fields", "model_version", "kb_version"]
    expected = {
        entity["id"]: {"result": result["id"], "entity": entity} | {key: result[key] for key in shared}
        for result in results
        for entity in result["entities"]
    }
    assert len(records) == len(expected) == 74
    keys, partitions, schema = {}, set(), mention_validator()
    for record in records:
        mention = json.loads(record.value())
        schema.validate(mention)
        assert mention == expected.pop(mention["entity"]["id"])
        assert record.headers() == [("n", str(mention["fields"]["writer"]).encode())]
        keys[mention["entity"]["text"], mention["entity"]["type"]] = record.key()
        partitions |= {(record.key(), record.partition())} if record.key() else set()
    assert (keys["Ada", "PER"], keys["Malmö", "LOC"], keys["Twin", "LOC"]) == (None, "place-Malmö".encode(), None)
    [(jordan, key)] = [(kind, key) for (text, kind), key in keys.items() if text == "Jordan"]
    assert key == {"LOC": b"Q810", "PER": None, "ORG": b"A1"}[jordan]

    as_java, chosen = Producer(pipeline.client | {"partitioner": "murmur2"}), set()
    for key, _ in partitions:
        as_java.produce(records[0].topic(), key=key, on_delivery=lambda _, r: chosen.add((r.key(), r.partition())))
    as_java.flush()
    assert partitions == chosen
    assert len({partition for _, partition in chosen}) > 1


def test_a_mention_that_is_refused_takes_its_result_with_it(pipeline):
    pipeline.topics["mentions"] = f"{pipeline.group}.mentions"
    pipeline.create("input")
    pipeline.create("mentions", cleanup_policy="compact")
    for text in ["Oslo", "Lima and Ada", "Riga"]:
        pipeline.send("input", {"text": text})
    pipeline.flush()
    pipeline.start("tagger")
    wait_until(lambda: pipeline.committed("tagger", "input") == 3, "all three")
    [letter] = pipeline.read_to_end("dead_letters")
    assert (errors(letter)["offset"], errors(letter)["exception.class.name"]) == ("1", "result_refused")
    assert "mentions" in errors(letter)["exception.message"]
    assert [json.loads(record.value())["text"] for record in pipeline.read_to_end("entities")] == ["Oslo", "Riga"]
    assert [record.key() for record in pipeline.read_to_end("mentions")] == [b"place-Oslo", b"place-Riga"]
