"""An input that is faster than the transformer."""

import json
import time
from collections import Counter

from harness import sentence, wait_until

HEADER = "spanstream.overloaded"
QUICK = {"learning_rate": 1e-3, "head_learning_rate": 1e-2, "average_steps": 2, "window_texts": 64}
# With the cache, the few different texts would cost nothing.
SLOW = {"SPANSTREAM__MODEL__KERNELS": "portable", "SPANSTREAM__TAGGER__CACHE_BYTES": "0", "RAYON_NUM_THREADS": "1"}


def test_a_tagger_falls_back_and_returns_and_the_trainer_makes_it_a_student(pipeline, trained_model):
    pipeline.settings["trainer"] |= QUICK | {"reservoir_texts": 200, "replay_passes": 1}
    pipeline.create("input", 2)
    pipeline.import_model(trained_model)
    process = pipeline.start("tagger", **SLOW)
    version = pipeline.tag(sentence(0))["model_version"]

    def send_until_it_falls_back():
        pipeline.send_texts(pipeline.sent // 8 + 500)
        return "tagging with the list alone. About" in process.log or time.sleep(0.5)

    wait_until(send_until_it_falls_back, "the tagger to fall back")
    pipeline.send_texts(1)
    records = pipeline.wait_for("entities", pipeline.sent)
    made = Counter((json.loads(one.value())["model_version"], dict(one.headers() or {}).get(HEADER)) for one in records)
    assert made[version, None] and made[None, b"list"] and not made[None, None]

    pipeline.start("trainer")
    process.wait_for_log("the load has fallen: tagging with the transformer again")
    assert "/" not in pipeline.tag(sentence(1))["model_version"]
    wait_until(lambda: "student" in json.loads(pipeline.run("model", "show", "--json").stdout), "a student")
    process.stop()
    ids = [json.loads(record.value())["source"]["id"] for record in pipeline.read_to_end("entities")]
    assert len(ids) == len(set(ids)) == pipeline.sent
