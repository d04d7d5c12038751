"""Nothing lost and nothing doubled, in the topic and in the archive, whatever happens to the processes."""

import json
import random
import signal
import time
from collections import Counter

import pytest
from confluent_kafka import TopicPartition
from harness import wait_until
from traffic import ROLES, check_each_once, steady_traffic, wait_for_progress


def test_kill_9_and_restart(anywhere):
    pipeline = anywhere
    pipeline.create("input", 4)
    pipeline.settings["archive"]["flush_seconds"] = 0.05
    with steady_traffic(pipeline):
        for _ in range(3):
            process = pipeline.start(ROLES)
            process.wait_for_log("taking up", times=2)
            wait_for_progress(pipeline)
            time.sleep(random.uniform(0, 0.2))
            process.kill()
    check_each_once(pipeline, pipeline.start(ROLES))


def test_at_least_once_loses_nothing_and_a_repeat_has_the_same_id(pipeline):
    pipeline.settings["kafka"]["guarantee"] = "at_least_once"
    pipeline.create("input", 2)
    with steady_traffic(pipeline):
        process = pipeline.start(ROLES)
        wait_for_progress(pipeline)
        process.kill()
    # A rewound group repeats everything, as a crash repeats a part.
    pipeline.delete_group("tagger")
    pipeline.commit("tagger", [TopicPartition(pipeline.topics["input"], number, 0) for number in range(2)])
    before, process = len(pipeline.read_to_end("entities")), pipeline.start(ROLES)
    results = pipeline.results(before + pipeline.sent)
    process.stop()
    assert len({result["id"] for result in results}) == len({result["source"]["id"] for result in results})
    counts = "count(*), count(DISTINCT id), count(DISTINCT source_id)"
    assert pipeline.query("messages", counts) == [(len(results), pipeline.sent, pipeline.sent)]


@pytest.mark.parametrize(
    "properties",
    [{}, {"partition.assignment.strategy": "range"}, {"group.protocol": "consumer"}],
    ids=["cooperative", "eager", "broker-side"],
)
def test_processes_join_and_leave_with_work_in_flight(pipeline, properties):
    pipeline.create("input", 4)
    pipeline.settings["kafka.properties"] = properties
    with steady_traffic(pipeline):
        first = pipeline.start(ROLES)
        wait_for_progress(pipeline)
        second = pipeline.start(ROLES)
        second.wait_for_log("taking up", times=2)
        wait_for_progress(pipeline)
        assert "handing over" in first.log
        first.stop()
        wait_for_progress(pipeline)
    check_each_once(pipeline, second)


def test_a_frozen_process_wakes_after_its_partitions_have_moved(pipeline):
    pipeline.create("input", 2)
    with steady_traffic(pipeline):
        frozen = pipeline.start(ROLES)
        wait_for_progress(pipeline)
        frozen.popen.send_signal(signal.SIGSTOP)
        successor = pipeline.start(ROLES)
        successor.wait_for_log("taking up", times=2)
        wait_for_progress(pipeline)
        frozen.popen.send_signal(signal.SIGCONT)
        frozen.wait_for_log("taking up", times=4)
        wait_for_progress(pipeline)
    check_each_once(pipeline, frozen, successor)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_drains(pipeline, how):
    pipeline.create("input", 2)
    pipeline.settings["archive"]["flush_seconds"] = 3600
    with steady_traffic(pipeline):
        process = pipeline.start(ROLES)
        process.wait_for_log("taking up", times=2)
        pipeline.wait_for("entities", 500)
        assert pipeline.files("messages") == []
        process.stop(how)
    tagged = len(pipeline.read_to_end("entities"))
    assert pipeline.committed("tagger", "input") == tagged
    assert pipeline.query("messages", "count(*), count(DISTINCT id)") == [(tagged, tagged)]


def test_a_signal_drains_an_archiver_that_has_only_just_started(pipeline):
    pipeline.settings["kafka.properties"] = {"message.timeout.ms": 30000, "socket.timeout.ms": 20000}
    pipeline.create("input", 3)
    pipeline.start("tagger")
    pipeline.send_texts(5000)
    pipeline.wait_for("entities", 5000)
    for _ in ["with a backlog", "with nothing left to read"]:
        archiver = pipeline.start("archiver")
        archiver.wait_for_log("taking up")
        archiver.stop()
        assert pipeline.query("messages", "count(*), count(DISTINCT id)") == [(5000, 5000)]
        assert "drain_seconds" not in archiver.log


def test_a_batch_that_outlasts_the_poll_interval_gets_nobody_evicted(pipeline, trained_model):
    pipeline.settings["kafka.properties"] = {"max.poll.interval.ms": 3000, "session.timeout.ms": 3000}
    pipeline.settings["input"]["max_bytes"] = 16 << 20
    pipeline.create("input", max_message_bytes="17000000")
    pipeline.import_model(trained_model)
    process = pipeline.start("tagger", RAYON_NUM_THREADS="1")
    pipeline.send_texts(1)
    pipeline.wait_for("entities", 1)

    # However fast this machine is, some length of text takes it long enough.
    for words in [2000 * 2**n for n in range(11)]:
        began = time.monotonic()
        pipeline.send("input", {"id": pipeline.sent, "text": "far " * words})
        pipeline.sent += 1
        # More than the tagger will queue, so that it has to pause the partition.
        for _ in range(2):
            pipeline.send("input", {"id": pipeline.sent, "text": "", "padding": " " * (5 << 20)})
            pipeline.sent += 1
        pipeline.send_texts(100)
        assert not pipeline.results(pipeline.sent)[-103]["entities"]
        if time.monotonic() - began > 5:
            break
    else:
        pytest.fail("no text was slow enough")
    process.stop()
    assert process.log.count("taking up") == 1
    assert "evicted" not in process.log
    assert sorted(int(r["source"]["id"]) for r in pipeline.results(pipeline.sent)) == list(range(pipeline.sent))


def test_the_archive_outranks_the_groups_offsets(pipeline):
    pipeline.create("input", 2)
    pipeline.start("tagger")
    for group in [pipeline.group, f"{pipeline.group}-renamed"]:
        pipeline.settings["kafka"]["group"] = group
        pipeline.send_texts(50)
        archiver = pipeline.start("archiver")
        pipeline.wait_for_rows("messages", pipeline.sent)
        archiver.stop()
    check_each_once(pipeline)


def test_a_topic_created_again_is_archived_from_its_beginning(pipeline):
    pipeline.create("input")
    for count in [20, 60]:
        pipeline.send_texts(count)
        process = pipeline.start(ROLES)
        pipeline.wait_for_rows("messages", pipeline.sent)
        process.stop()
        pipeline.delete("entities")
    assert "deleted and created again" in process.log
    assert pipeline.query("messages", "count(*), count(DISTINCT source_id)") == [(80, 80)]


def test_partitions_that_are_added_during_a_rebalance_double_nothing(pipeline, trained_model):
    """Under a backlog a tagger polls seldom, so its client can rejoin before it has heard what it lost."""
    pipeline.settings["kafka.properties"] |= {"topic.metadata.refresh.interval.ms": 100, "max.poll.interval.ms": 8000}
    pipeline.settings["tagger"]["cache_bytes"] = 0
    pipeline.create("input", 4)
    pipeline.import_model(trained_model)
    pipeline.send_texts(30_000)
    processes = [pipeline.start("tagger")]
    processes[0].wait_for_log("taking up")
    for _ in range(2):
        processes.append(pipeline.start("tagger"))
        processes[-1].wait_for_log("reading")
        for _ in range(6):
            pipeline.add_partitions("input", pipeline.partitions("input") + 1)
            time.sleep(0.2)
    wait_until(lambda: pipeline.committed("tagger", "input") >= pipeline.sent, "the taggers")
    for process in reversed(processes):
        process.stop()
    sources = Counter(json.loads(record.value())["source"]["id"] for record in pipeline.read_to_end("entities"))
    assert (len(sources), set(sources.values())) == (pipeline.sent, {1})
