"""Steady input, and the check that all of it has come out once."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager

from harness import wait_until

ROLES = "tagger,archiver"


@contextmanager
def steady_traffic(pipeline):
    done = threading.Event()

    def send():
        while not done.wait(0.02):
            pipeline.send_texts(20)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()


def wait_for_progress(pipeline):
    seen, files = len(pipeline.read("entities")), len(pipeline.files("messages"))
    pipeline.wait_for("entities", seen + 200)
    wait_until(lambda: len(pipeline.files("messages")) > files, "a flush")


def check_each_once(pipeline, *survivors):
    everything = list(range(pipeline.sent))
    pipeline.wait_for("entities", pipeline.sent)
    pipeline.wait_for_rows("messages", pipeline.sent)
    for process in survivors:
        process.stop()
    sources = [json.loads(record.value())["source"] for record in pipeline.read_to_end("entities")]
    assert sorted(int(source["id"]) for source in sources) == everything
    offsets = defaultdict(list)
    for source in sources:
        offsets[source["partition"]].append(source["offset"])
    assert all(found == sorted(found) for found in offsets.values())
    assert [n for (n,) in pipeline.query("messages", "source_id::INT", "ORDER BY 1")] == everything
    [(rows, distinct)] = pipeline.query("entities", "count(*), count(DISTINCT id)")
    assert rows == distinct == sum(len(result["entities"]) for result in pipeline.results(pipeline.sent))
