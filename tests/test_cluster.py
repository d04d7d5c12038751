"""What a cluster does to a running pipeline: restarts, new partitions, retention, and topics created again."""

import re
import signal
import time

import pytest
from confluent_kafka import Producer
from harness import TIMEOUT, sentence, wait_until
from traffic import ROLES, check_each_once, steady_traffic, wait_for_progress


def test_the_broker_is_killed_and_later_is_down_at_a_shutdown_and_at_a_start(isolated, broker):
    isolated.settings["kafka"]["drain_seconds"] = 5
    isolated.create("input", 2)
    with steady_traffic(isolated):
        first = isolated.start()
        wait_for_progress(isolated)
        broker.kill()
        broker.start()
        wait_for_progress(isolated)
    isolated.send_texts(3000)
    broker.kill()
    first.popen.send_signal(signal.SIGTERM)
    assert first.popen.wait(20) == 0
    second = isolated.start()
    second.wait_for_log("waiting: no answer from kafka.brokers")
    broker.start()
    isolated.send_texts(100)
    check_each_once(isolated, second)


def test_a_quiet_pipeline_goes_on_after_an_outage_that_outlasts_its_timeouts(isolated, broker):
    isolated.settings["kafka.properties"] = {}
    isolated.settings["trainer"] |= {"window_seconds": 0.2, "publish_seconds": 0.2}
    isolated.create("input")
    process = isolated.start()
    result = isolated.tag("Ada flew")
    wait_until(lambda: isolated.committed("trainer", "entities"), "a transaction of the trainer")
    broker.stop()
    time.sleep(35)
    broker.start()
    isolated.tag("Chen flew")
    isolated.answer(result, entity=result["entities"][0]["id"], answer="not_entity")
    wait_until(lambda: isolated.committed("trainer", "feedback"), "the next")
    process.stop()
    # The trainer may have been in a transaction when the broker went.
    assert not re.search("name=tagger.*has not answered", process.log)
    assert isolated.query("messages", "count(*)") == [(2,)] and len(isolated.read_to_end("entities")) == 2


def test_processes_that_cannot_drain_exit_without_a_crash(isolated, broker):
    """Their clients' threads are still reconnecting as the process ends. One alone often gets away with it."""
    isolated.settings["kafka"]["drain_seconds"] = 3
    isolated.create("input", 2)
    isolated.send_texts(50)
    del isolated.settings["kafka"]["group"]
    isolated.settings["topics"] = {"input": isolated.topics["input"]}
    processes = []
    for number in range(8):
        processes.append(isolated.start(SPANSTREAM__PIPELINE__NAME=f"pipeline-{number}"))
    for process in processes:
        process.wait_for_log("ready to train")
        process.wait_for_log("taking up", times=2)
    broker.kill()
    for process in processes:
        process.popen.send_signal(signal.SIGTERM)
    assert [process.popen.wait(TIMEOUT) for process in processes] == [0] * 8


def test_partitions_are_added_to_every_topic(pipeline):
    pipeline.settings["kafka.properties"]["topic.metadata.refresh.interval.ms"] = 500
    pipeline.settings["trainer"] |= {"window_texts": 100_000, "window_seconds": 3600}
    pipeline.create("input", 1)
    process = pipeline.start()
    process.wait_for_log("ready to train")
    result = pipeline.tag("Ada flew")
    for key in ["input", "entities", "feedback"]:
        pipeline.add_partitions(key, 3)
    pipeline.send("feedback", {"entity": result["entities"][0]["id"], "answer": "not_entity"}, partition=2)
    wait_until(lambda: not pipeline.tag("Ada flew", partition=2)["entities"], "the correction")
    wait_until(
        lambda: pipeline.tag("", partition=2) and any(r.partition() == 2 for r in pipeline.read("entities")), "it"
    )
    process.stop()
    assert len(pipeline.read_to_end("entities")) == pipeline.sent
    assert pipeline.query("messages", "count(*), count(DISTINCT source_id)") == [(pipeline.sent, pipeline.sent)]
    assert pipeline.query("feedback", "source_partition") == [(2,)]


def errors_in(process):
    return [line for line in process.log.splitlines() if " ERROR " in line]


@pytest.mark.parametrize(("role", "key"), [("tagger", "input"), ("archiver", "entities"), ("trainer", "entities")])
def test_records_that_expired_while_a_role_was_away_are_reported(pipeline, role, key):
    pipeline.settings["kafka"]["guarantee"] = "at_least_once"
    pipeline.settings["trainer"] |= {"window_texts": 100_000, "window_seconds": 3600, "publish_seconds": 0.2}
    pipeline.create("input")
    if role != "tagger":
        pipeline.start("tagger")
    pipeline.send_texts(10)
    first = pipeline.start(role)
    wait_until(lambda: pipeline.committed(role, key) == 10, "a commit")
    first.stop()
    pipeline.send_texts(20)
    pipeline.wait_for(key, 30)
    pipeline.expire(key, 25)
    second = pipeline.start(role)
    wait_until(lambda: pipeline.committed(role, key) == 30, "the rest")
    [error] = errors_in(second)
    assert f"offsets 10 to 24 of {pipeline.topics[key]}[0] were deleted before they were read" in error
    assert not errors_in(first)


def test_records_that_expire_under_a_running_tagger_are_reported(pipeline):
    pipeline.settings["kafka.properties"]["session.timeout.ms"] = 30_000
    pipeline.create("input")
    tagger = pipeline.start("tagger")
    pipeline.tag("Ada")
    with tagger.frozen():
        # Long enough for the fetch that is under way to come back empty.
        time.sleep(0.5)
        pipeline.send_texts(20)
        pipeline.expire("input", 16)
    assert [result["source"]["offset"] for result in pipeline.results(6)] == [0, *range(16, 21)]
    [error] = errors_in(tagger)
    assert "deleted before they were read" in error and f"{pipeline.topics['input']} [0]" in error


@pytest.mark.parametrize("meanwhile", ["running", "frozen", "stopped"])
def test_an_input_created_again_is_tagged_from_its_beginning(pipeline, meanwhile):
    pipeline.settings["kafka.properties"]["session.timeout.ms"] = 30_000
    pipeline.create("input")
    process = pipeline.start(ROLES)
    pipeline.send_texts(20)
    pipeline.wait_for_rows("messages", 20)
    offsets = pipeline.offsets("tagger", "input")

    def replace():
        pipeline.delete("input")
        pipeline.create("input")
        # More than before, so that the old offset is a valid one.
        pipeline.send_texts(50)

    if meanwhile == "running":
        replace()
    elif meanwhile == "frozen":
        with process.frozen():
            replace()
    else:
        process.stop()
        replace()
        # As a commit would that was still on its way.
        pipeline.commit("tagger", offsets)
        process = pipeline.start(ROLES)
    results = pipeline.results(70)
    pipeline.wait_for_rows("messages", 70)
    process.stop()
    assert [result["source"]["offset"] for result in results] == [*range(20), *range(50)]
    assert len(pipeline.read_to_end("entities")) == 70
    assert pipeline.query("messages", "count(*), count(DISTINCT id)") == [(70, 70)]


@pytest.mark.parametrize("is_frozen", [False, True], ids=["running", "frozen"])
def test_our_own_topics_are_created_again_and_what_was_read_is_kept(pipeline, is_frozen):
    pipeline.settings["kafka"]["create_topics"] = False
    pipeline.settings["kafka.properties"]["session.timeout.ms"] = 30_000
    pipeline.settings["archive"]["flush_seconds"] = 3600
    pipeline.settings["trainer"] |= {"window_texts": 100_000, "window_seconds": 3600}
    for key in ["input", "entities", "feedback", "dead_letters", "corrections"]:
        pipeline.create(key)
    tagger, others = pipeline.start("tagger"), pipeline.start("archiver,trainer")
    others.wait_for_log("taking up")

    def answer(numbers):
        for number in numbers:
            pipeline.send("input", {"id": number, "text": sentence(number)})
        pipeline.flush()
        for result in pipeline.results(len(numbers)):
            pipeline.answer(result, entity=result["entities"][0]["id"], answer="not_entity")

    def replace():
        for key in ["entities", "feedback"]:
            pipeline.delete(key)
            pipeline.create(key)
        answer(range(5, 20))

    def corrected():
        return {record.key() for record in pipeline.read("corrections") if record.value()}

    answer(range(5))
    wait_until(lambda: len(corrected()) == 5, "the first corrections")
    # The archiver has no way to show what it holds.
    time.sleep(1)
    if is_frozen:
        with others.frozen():
            replace()
    else:
        replace()
    wait_until(lambda: len(corrected()) == 20, "the later corrections")
    others.wait_for_log("taking up", times=2)
    others.stop()
    tagger.stop()
    assert [n for (n,) in pipeline.query("messages", "source_id::INT", "ORDER BY 1")] == list(range(20))
    assert pipeline.query("feedback", "count(*), count(DISTINCT message_id)") == [(20, 20)]
    assert len(pipeline.saved_answers()["by_text"]) == 20


def test_a_late_commit_does_not_hide_a_new_topic_that_has_a_marker_at_that_offset(pipeline):
    pipeline.create("input")
    first = pipeline.start("tagger")
    pipeline.send_texts(3)
    wait_until(lambda: pipeline.committed("tagger", "input") == 3, "a commit")
    first.stop()
    offsets = pipeline.offsets("tagger", "input")
    pipeline.delete("input")
    pipeline.create("input")
    producer = Producer(pipeline.client | {"transactional.id": pipeline.group})
    producer.init_transactions(TIMEOUT)
    for _ in range(2):
        producer.begin_transaction()
        for _ in range(2):
            producer.produce(pipeline.topics["input"], b'{"text": "Ada"}')
        producer.commit_transaction(TIMEOUT)
    pipeline.commit("tagger", offsets)
    pipeline.start("tagger")
    assert [result["source"]["offset"] for result in pipeline.results(7)] == [0, 1, 2, 0, 1, 3, 4]
