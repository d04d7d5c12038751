"""Counts what is lost, doubled or out of order, with a Kafka client and DuckDB that are not the product's."""

import json
from collections import Counter

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from harness import TIMEOUT, errors


def records(pipeline, key):
    """All that a `read_committed` consumer sees, once the transactions that are open have ended."""
    config = pipeline.client | {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    partitions = [TopicPartition(pipeline.topics[key], n, OFFSET_BEGINNING) for n in range(pipeline.partitions(key))]
    uncommitted = Consumer(config | {"isolation.level": "read_uncommitted"})
    ends = {entry.partition: uncommitted.get_watermark_offsets(entry, TIMEOUT)[1] for entry in partitions}
    uncommitted.close()
    consumer = Consumer(config | {"isolation.level": "read_committed", "fetch.queue.backoff.ms": 10})
    consumer.assign(partitions)
    while ends:
        record = consumer.poll(TIMEOUT)
        assert record is not None, f"{key} has a transaction that does not end"
        if record.error() is None:
            yield record
        elif record.error().code() == KafkaError._PARTITION_EOF and record.offset() >= ends.get(record.partition(), 0):
            ends.pop(record.partition(), None)
    consumer.close()


def tally(place, expected, found):
    counts = Counter(found)
    return {
        f"lost from {place}": len(set(expected) - counts.keys()),
        f"doubled in {place}": counts.total() - len(counts),
        f"unexpected in {place}": len(counts.keys() - set(expected)),
    }


def audit(pipeline, answer_ids=(), bad_answers=0):
    """Each kind of wrong that has happened, and how often. Nothing may be writing."""
    inputs = [(record.partition(), record.offset()) for record in records(pipeline, "input")]
    assert len(inputs) == pipeline.sent
    outcomes, result_ids, entity_ids, latest, disordered = [], [], [], {}, 0
    for record in records(pipeline, "entities"):
        result = json.loads(record.value())
        partition, offset = result["source"]["partition"], result["source"]["offset"]
        disordered += offset < latest.get((partition, record.partition()), 0)
        latest[partition, record.partition()] = offset
        outcomes.append((partition, offset))
        result_ids.append(result["id"])
        entity_ids += [entity["id"] for entity in result["entities"]]
    refused = []
    for letter in map(errors, records(pipeline, "dead_letters")):
        (outcomes if letter["stage"] == "tagger" else refused).append((int(letter["partition"]), int(letter["offset"])))

    wrongs = tally("the topics", inputs, outcomes) | {"out of order": disordered}
    wrongs["doubled refusals"] = len(refused) - len(set(refused))
    wrongs["wrong refusals"] = abs(len(set(refused)) - bad_answers)
    for table, expected in [("messages", result_ids), ("entities", entity_ids), ("feedback", answer_ids)]:
        wrongs |= tally(table, expected, [own_id for (own_id,) in pipeline.query(table, "id")])
    return {wrong: count for wrong, count in wrongs.items() if count}
