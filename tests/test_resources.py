"""How cores and memory are shared out. Nothing here depends on how fast the machine is."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from harness import TIMEOUT, command, environment, sentence, wait_until

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or sets the CPU affinity")


def output(*arguments, **variables):
    line = command(*arguments)
    done = subprocess.run(line, env=environment(**variables), stdout=subprocess.PIPE, check=True, timeout=TIMEOUT)
    return [json.loads(line) for line in done.stdout.splitlines()]


def threads(process):
    """The name and the CPU time of each."""
    for thread in Path(f"/proc/{process.popen.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            name, _, fields = (thread / "stat").read_text().partition("(")[2].rpartition(")")
            yield name, sum(map(int, fields.split()[11:13]))


def ticks(process, prefix=""):
    return sum(ticks for name, ticks in threads(process) if name.startswith(prefix))


def test_the_cache_changes_no_result_and_each_repeat_draws_its_own_list(tmp_path, trained_model):
    texts = tmp_path / "texts.txt"
    texts.write_text("\n".join(sentence(number % 20) for number in range(1500)), encoding="utf-8")
    off, tiny, ample = (
        output("tag", "--model", trained_model, "--top-k", 1, texts, SPANSTREAM__TAGGER__CACHE_BYTES=size)
        for size in ["0", "3000", "1000000"]
    )

    def essence(results):
        return [(r["id"], [(e["id"], e["type"], round(e["score"], 2)) for e in r["entities"]]) for r in results]

    assert essence(off) == essence(tiny) == essence(ample)
    assert {entity["ask"]["policy"] for result in ample[::20] for entity in result["entities"]} == {"top", "uniform"}


@on_linux
def test_threads_follow_the_cpus_that_the_process_may_use(pipeline):
    pipeline.settings["trainer"]["window_texts"] = 32
    pipeline.create("input")
    # Long enough for candle to turn to its own pool.
    for _ in range(32):
        pipeline.send("input", {"text": " ".join(map(sentence, range(20)))})
    pipeline.flush()
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        process = pipeline.start("tagger,trainer", RAYON_NUM_THREADS="")
    finally:
        os.sched_setaffinity(0, allowed)
    process.wait_for_log(" answered), loss")
    assert [name for name, _ in threads(process) if name.startswith(("trainer-", "candle"))] == ["trainer-0"]


@on_linux
def test_training_waits_for_a_backlog_though_a_core_is_free_and_a_shutdown_ends_both(pipeline, trained_model):
    pipeline.settings["trainer"] |= {"batch_texts": 1, "window_texts": 500, "window_seconds": 0.1, "replay_passes": 999}
    pipeline.settings["tagger"]["cache_bytes"] = 0
    pipeline.create("input")
    pipeline.import_model(trained_model)
    pipeline.send_texts(5000)
    # With one thread each, as under a quota, a low priority alone would hold nothing back.
    process = pipeline.start("tagger,trainer", RAYON_NUM_THREADS="1")
    pipeline.wait_for("entities", 5000)
    wait_until(lambda: ticks(process, "trainer-") > 10, "training")

    for _ in range(400):
        pipeline.send("input", {"text": "far " * 50_000})
    pipeline.flush()
    pipeline.wait_for("entities", 5001)
    training, everything = ticks(process, "trainer-"), ticks(process)
    wait_until(lambda: ticks(process) > everything + 200, "two seconds of work")
    assert ticks(process, "trainer-") - training < 30
    assert pipeline.committed("tagger", "input") < 5400, "the backlog was too short to show anything"

    training = ticks(process, "trainer-")
    wait_until(lambda: time.sleep(0.5) or ticks(process, "trainer-") > training, "the trainer's small share")
    process.stop()
    assert pipeline.committed("tagger", "input") == len(pipeline.read_to_end("entities"))
