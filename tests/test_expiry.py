"""A taggers' group whose offsets have expired goes on after what the pipeline has written."""

import pytest
from audit import audit
from harness import wait_until
from traffic import ROLES, check_each_once


def run_until(pipeline, results, roles=ROLES):
    process = pipeline.start(roles)
    pipeline.wait_for("entities", results)
    process.stop()


@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_nothing_is_tagged_again_and_no_backlog_is_skipped(pipeline, start):
    pipeline.settings["kafka"]["start"] = start
    pipeline.create("input", 3)
    first = pipeline.start("tagger")
    first.wait_for_log("taking up")
    pipeline.send_texts(1000)
    # Only its dead letter shows how far this partition has come.
    pipeline.send("input", "not JSON", partition=1)
    pipeline.sent += 1
    pipeline.flush()
    pipeline.wait_for("dead_letters", 1)
    pipeline.wait_for("entities", 1000)
    first.stop()
    pipeline.delete_group("tagger")
    pipeline.send_texts(50)
    both = [pipeline.start(ROLES) for _ in range(2)]
    pipeline.wait_for_rows("messages", 1050)
    for process in both:
        process.stop()
    assert audit(pipeline) == {}


def test_the_archive_remembers_when_the_results_have_expired_too(pipeline):
    pipeline.create("input")
    pipeline.send_texts(20)
    run_until(pipeline, 20)
    pipeline.delete_group("tagger")
    pipeline.expire("entities", -1)
    pipeline.send_texts(5)
    check_each_once(pipeline, pipeline.start(ROLES))


def test_a_quiet_partition_is_found_behind_a_busy_one_and_after_partitions_are_added(pipeline):
    pipeline.create("entities")
    pipeline.create("input", 2)
    tagger = pipeline.start("tagger")
    pipeline.tag("Ada", partition=1)
    for number in range(3000):
        pipeline.send("input", {"text": f"Oslo {number}"}, partition=0)
    pipeline.flush()
    pipeline.wait_for("entities", 3001)
    tagger.stop()
    pipeline.add_partitions("entities", 2)
    pipeline.delete_group("tagger")
    pipeline.start("tagger").wait_for_log("taking up")
    assert pipeline.committed("tagger", "input") == len(pipeline.read_to_end("entities")) == 3001


def test_a_tagger_that_wakes_to_find_its_group_gone_repeats_nothing(pipeline):
    pipeline.create("input", 2)
    process = pipeline.start(ROLES)
    pipeline.send_texts(100)
    wait_until(lambda: pipeline.committed("tagger", "input") == 100, "the commit")
    with process.frozen():
        pipeline.delete_group("tagger")
    process.wait_for_log("evicted")
    pipeline.send_texts(100)
    check_each_once(pipeline, process)


def test_a_starting_point_that_is_committed_late_repeats_nothing(pipeline):
    pipeline.create("input", 2)
    process = pipeline.start(ROLES)
    wait_until(lambda: pipeline.offsets("tagger", "input")[0].offset == 0, "the starting point")
    starts = pipeline.offsets("tagger", "input")
    pipeline.send_texts(100)
    wait_until(lambda: pipeline.committed("tagger", "input") == 100, "the commit")
    process.stop()
    # As a tagger would that was frozen between its search and its commit.
    pipeline.delete_group("tagger")
    pipeline.commit("tagger", starts)
    pipeline.send_texts(10)
    check_each_once(pipeline, pipeline.start(ROLES))


def test_other_texts_at_the_same_offsets_and_times_are_not_taken_for_tagged(pipeline):
    for count, word in [(3, "Ada"), (6, "Oslo")]:
        pipeline.create("input")
        for _ in range(3):
            pipeline.send("input", {"text": word}, timestamp=1_772_366_400_000)
        pipeline.flush()
        run_until(pipeline, count)
        pipeline.delete("input")
    assert [result["text"] for result in pipeline.results(6)] == ["Ada"] * 3 + ["Oslo"] * 3
