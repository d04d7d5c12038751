"""One kind of event in each format, written by Confluent's own serialisers."""

import json
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.json_format import ParseDict
from google.protobuf.message import Message
from protoc import compile_protos, message_class

Event = dict[str, Any]
Headers = list[tuple[str, bytes]]

PROTOS = {
    "person.proto": 'syntax = "proto3"; package co; message Person { string name = 1; }',
    "news.proto": """syntax = "proto3"; package news;
        import "google/protobuf/timestamp.proto"; import "person.proto";
        message Ping { int32 count = 1; }
        message Feed {
          message Page { int32 number = 1; }
          message Article {
            int64 id = 1; optional string headline = 2; string body = 3; google.protobuf.Timestamp published_at = 4;
            co.Person author = 5; string lang = 6;
          }
        }""",
}
PERSON = {"type": "record", "name": "Person", "namespace": "co", "fields": [{"name": "name", "type": "string"}]}
AVRO_FIELDS = {
    "id": "long",
    "headline": ["null", "string"],
    "body": "string",
    "published_at": {"type": "long", "logicalType": "timestamp-millis"},
    "author": "co.Person",
    "lang": "string",
}


def article(number: int, body: str, headline: str | None = None, day: str = "2019-05-01", lang: str = "en") -> Event:
    event = {"id": number, "headline": headline, "body": body, "published_at": f"{day}T09:30:00Z"}
    return event | {"author": {"name": "Ana Lee"}, "lang": lang}


@cache
def descriptors() -> FileDescriptorSet:
    return compile_protos(PROTOS)


@cache
def article_class() -> type[Message]:
    return message_class(descriptors(), "news.Feed.Article")


def as_message(event: Event) -> Message:
    return ParseDict(event, article_class()())


def as_datum(event: Event, _: SerializationContext) -> Event:
    return event | {"published_at": datetime.fromisoformat(event["published_at"])}


def serialiser(form: str, url: str, topic: str, settings: Event | None = None) -> Callable[[Event, Headers], bytes]:
    """`form` is an `input.format`. What it gives may add to the headers."""
    client, convert = SchemaRegistryClient({"url": url}), dict
    if form == "json":
        schema = json.dumps(
            {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Article", "type": "object"}
        )
        write = JSONSerializer(schema, client, conf={"validate": False} | (settings or {}))
    elif form == "avro":
        client.register_schema("co.Person", Schema(json.dumps(PERSON), "AVRO"))
        fields = [{"name": name, "type": kind} for name, kind in AVRO_FIELDS.items()]
        schema = json.dumps({"type": "record", "name": "Article", "namespace": "news", "fields": fields})
        references = [SchemaReference("co.Person", "co.Person", 1)]
        write = AvroSerializer(client, Schema(schema, "AVRO", references), as_datum, settings)
    else:
        write, convert = ProtobufSerializer(article_class(), client, settings), as_message
    return lambda event, headers: write(convert(event), SerializationContext(topic, MessageField.VALUE, headers))


def change(op: str, row: Event) -> Event:
    """In Debezium's envelope."""
    before, after = ({"id": row["id"]}, None) if op == "d" else (None, row)
    source = {"connector": "postgresql", "name": "the news of the world", "table": "articles", "ts_ms": 1772357400000}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": 1772357400123}
