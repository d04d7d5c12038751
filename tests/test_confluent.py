"""Each format with Confluent's own serialisers on both sides. $SPANSTREAM_TEST_REGISTRY may name a real registry."""

import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import pytest
from articles import Event, Headers, article, as_message, descriptors, serialiser
from confluent_kafka import Message
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    header_schema_id_serializer,
    record_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.json_format import MessageToDict
from harness import ROOT, Pipeline, errors, wait_until
from protoc import compile_protos, message_class
from registry import Registry, header

REAL_REGISTRY = os.environ.get("SPANSTREAM_TEST_REGISTRY")


@pytest.fixture
def registry(pipeline: Pipeline) -> Iterator[Registry]:
    registry = Registry()
    pipeline.settings["registry"] = {"url": registry.url}
    pipeline.create("input")
    yield registry
    registry.close()


def deserialiser(form: str, url: str, name: str) -> Callable[[Message], Event]:
    client, convert = SchemaRegistryClient({"url": url}), dict
    if form == "json":
        read: Any = JSONDeserializer(None, schema_registry_client=client)
    elif form == "avro":
        read = AvroDeserializer(client)
    else:
        files = compile_protos({"spanstream.proto": (ROOT / "schemas/spanstream.proto").read_text()})
        # With a client it needs the schema in serialised form, which not every registry gives.
        client = None if REAL_REGISTRY else client
        read = ProtobufDeserializer(message_class(files, f"spanstream.{name}"), schema_registry_client=client)

        def convert(message: Any) -> Event:
            return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)

    return lambda one: convert(read(one.value(), SerializationContext(one.topic(), MessageField.VALUE, one.headers())))


@pytest.mark.parametrize("form", ["json", "avro", "protobuf"])
def test_what_they_write_is_read_and_they_read_the_results(pipeline: Pipeline, registry: Registry, form: str) -> None:
    url = pipeline.settings["registry"]["url"] = REAL_REGISTRY or registry.url
    pipeline.topics["mentions"] = f"{pipeline.group}.mentions"
    pipeline.settings["input"] = {"format": form, "text": "/body", "carry": ["/author/name", "/published_at"]}
    pipeline.settings["output"] = {"format": "json_schema" if form == "json" else form}
    ways = [{}, {"subject.name.strategy": record_subject_name_strategy}]
    # Not every registry gives out GUIDs.
    ways += [] if REAL_REGISTRY else [{"schema.id.serializer": header_schema_id_serializer}]
    key_header = ("__key_schema_id", header(7))
    for number, settings in enumerate(ways):
        headers: Headers = [("trace", b"1"), key_header]
        value = serialiser(form, url, pipeline.topics["input"], settings)(article(number, "🙂 Ada in Oslo"), headers)
        pipeline.send("input", value, key="key", headers=headers)
    pipeline.flush()
    pipeline.start("tagger,archiver")
    wait_until(lambda: pipeline.committed("tagger", "input") == len(ways), "the records")
    assert [errors(letter) for letter in pipeline.read_to_end("dead_letters")] == []

    records, mentions = pipeline.wait_for("entities", len(ways)), pipeline.wait_for("mentions", 2 * len(ways))
    results = list(map(deserialiser(form, url, "Result"), records))
    assert [result["source"]["id"] for result in results] == [str(number) for number in range(len(ways))]
    for result in results:
        assert [(entity["text"], entity["start"]) for entity in result["entities"]] == [("Ada", 2), ("Oslo", 9)]
        fields = result["fields"] if form == "json" else json.loads(result["fields"])
        assert fields == {"name": "Ana Lee", "published_at": "2019-05-01T09:30:00Z"}
    entities = [entity for result in results for entity in result["entities"]]
    assert [mention["entity"] for mention in map(deserialiser(form, url, "Mention"), mentions)] == entities
    assert all(record.headers() == [("trace", b"1"), key_header] for record in records)
    assert all(record.headers() == [("trace", b"1")] for record in mentions)
    pipeline.wait_for_rows("entities", len(entities))
    assert sorted(pipeline.query("entities", "id")) == sorted((entity["id"],) for entity in entities)


def test_an_id_is_that_of_the_topics_context_and_an_unknown_one_is_not_asked_for_again(
    pipeline: Pipeline, registry: Registry
) -> None:
    def record(name: str, **fields: str) -> Event:
        return {"type": "record", "name": name, "fields": [{"name": key, "type": fields[key]} for key in fields]}

    pipeline.settings["input"] = {"format": "avro", "text": "/body/plain"}
    same_id = registry.add("other", record("Other", count="long"))
    registry.add("Body", record("my-db.Body", count="long"))
    registry.add(":.team:Body", record("my-db.Body", plain="string"))
    references = [{"name": "my-db.Body", "subject": "Body", "version": 1}]
    post = {"schema": json.dumps(record("my-db.Post", body="Body")), "references": references}
    registry.in_contexts[f":.team:{pipeline.topics['input']}-value", same_id] = post
    pipeline.start("tagger")
    for count in [1, 2, 3]:
        pipeline.send("input", header(9) + b"\6Ada")
        pipeline.send("input", b"\6Ada", headers=[("__value_schema_id", header(same_id))])
        pipeline.flush()
        assert pipeline.results(count)[-1]["text"] == "Ada"
    # With the subject, and without.
    assert sum(request.endswith("/ids/9") for request in registry.requests) == 2


def test_protobuf_is_read_by_schemas_in_text_and_bad_records_get_reasons(
    pipeline: Pipeline, registry: Registry
) -> None:
    pipeline.settings["input"] = {"format": "protobuf", "text": "/body/plain"}
    registry.add("b.proto", 'syntax = "proto3"; message Body { string plain = 1; }', schemaType="PROTOBUF")
    source = 'syntax = "proto3"; import "b.proto"; message Ping {} message Post { Body body = 1; }'
    post = header(registry.add("posts", source, ["b.proto"], schemaType="PROTOBUF"))
    good = post + b"\2\2" + b"\n\5\n\3Ada"
    cases = [
        (good[:-1], "invalid_protobuf", "under schema"),
        (post + b"\2\4", "invalid_protobuf", "no message at the indexes [2]"),
        (post + b"\0", "missing_field", "/body/plain"),
        (good[7:], "invalid_protobuf", "input.descriptor_file"),
        (b'{"body": {"plain": "Ada"}}', "invalid_protobuf", "looks like JSON"),
        (header(registry.add("lines", "string")) + b"\6Ada", "unknown_schema", 'would be "avro"'),
        (header(registry.add("odd", "message {", schemaType="PROTOBUF")) + b"\0", "unknown_schema", "expected"),
        (b"\1" * 20, "unknown_schema", "no schema with the id 01010101-"),
    ]
    for value in [*(value for value, _, _ in cases), good]:
        pipeline.send("input", value)
    pipeline.flush()
    pipeline.start("tagger")
    assert pipeline.results(1)[0]["text"] == "Ada"
    for letter, (_, reason, said) in zip(map(errors, pipeline.read_to_end("dead_letters")), cases, strict=True):
        assert (letter["exception.class.name"], said in letter["exception.message"]) == (reason, True), letter


def test_protobuf_is_read_by_a_descriptor_file(pipeline: Pipeline) -> None:
    (pipeline.folder / "news.desc").write_bytes(descriptors().SerializeToString())
    pipeline.settings["input"] = {"format": "protobuf", "descriptor_file": "news.desc", "text": "/body"}
    pipeline.create("input")
    assert '["news.Ping", "news.Feed"]' in pipeline.run("check", "--role", "tagger", status=1).stdout
    pipeline.settings["input"]["message"] = "news.Feed.Article"
    for framing in [b"", header(7) + b"\0", header(7) + b"\4\2\2"]:
        pipeline.send("input", framing + as_message(article(3, "Ada")).SerializeToString())
    pipeline.flush()
    pipeline.start("tagger")
    assert [(result["source"]["id"], result["text"]) for result in pipeline.results(2)] == [("3", "Ada")] * 2
    [of_a_ping] = pipeline.read_to_end("dead_letters")
    assert "[0] are not those of news.Feed.Article" in errors(of_a_ping)["exception.message"]
