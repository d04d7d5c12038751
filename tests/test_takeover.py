"""Several trainers: one works, another takes over, and the first can then publish nothing."""

import random
import time

import pytest
from harness import errors, wait_until

UNKNOWN_RESULT = f"19ca9473200-{'0' * 32}"


@pytest.fixture
def rivals(anywhere, trained_model):
    anywhere.settings["trainer"] |= {
        "window_texts": 32,
        "window_seconds": 0.1,
        "publish_seconds": 0.1,
        "takeover_seconds": 3,
        "keep_versions": 1000,
        # The same few texts must keep bringing versions, also once the model knows them.
        "skip_repeats": False,
        "rest": False,
    }
    anywhere.settings["feedback"]["wait_seconds"] = 2
    anywhere.create("input", 2)
    anywhere.import_model(trained_model)
    anywhere.start("tagger,archiver")
    return anywhere


def wait_to_publish(pipeline, trainer):
    before = trainer.log.count("published model")
    wait_until(lambda: pipeline.send_texts(8) or trainer.log.count("published model") > before, "a version")


def published(pipeline):
    return {path.split("/")[-2] for path in pipeline.stored("models/versions") if path.endswith("card.json")}


def test_a_frozen_trainer_is_replaced_and_wakes_to_publish_nothing(rivals):
    first = rivals.start("trainer")
    wait_to_publish(rivals, first)
    second = rivals.start("trainer")
    second.wait_for_log("standing by")
    # Longer than a lease, which is therefore being renewed.
    time.sleep(4)
    assert "ready to train" not in second.log
    rivals.send("feedback", {"result": UNKNOWN_RESULT, "answer": "missed", "start": 0, "end": 3, "type": "PER"})
    wait_to_publish(rivals, first)
    time.sleep(random.uniform(0, 0.3))
    with first.frozen():
        second.wait_for_log("ready to train")
        wait_to_publish(rivals, second)
        rivals.wait_for("dead_letters", 1)
        second.stop()
        before = published(rivals), rivals.content("models/trainer/state.json")
        # A third holds the store and has nothing to write, so any change would be the first's.
        rivals.settings["trainer"] |= {"window_texts": 100_000, "window_seconds": 3600, "publish_seconds": 3600}
        rivals.start("trainer").wait_for_log("ready to train")
    first.wait_for_log("standing by")
    assert (published(rivals), rivals.content("models/trainer/state.json")) == before
    assert [errors(letter)["exception.class.name"] for letter in rivals.read_to_end("dead_letters")] == [
        "unknown_result"
    ]
    assert sorted(int(version.split("-")[0]) for version in before[0]) == list(range(1, len(before[0]) + 1))


def test_each_answer_counts_once_though_trainers_are_killed_at_any_moment(rivals):
    rivals.send_texts(40)
    results, trainer = rivals.results(40), rivals.start("trainer")
    for round in range(4):
        trainer.wait_for_log("ready to train")
        successor = rivals.start("trainer")
        for result in results[10 * round : 10 * round + 10]:
            entity = result["entities"][0]
            for _ in range(2):
                rivals.answer(result, entity=entity["id"], answer="pick", type=entity["type"], id=result["id"])
            rivals.send("feedback", f"not JSON {result['id']}")
            time.sleep(random.uniform(0, 0.1))
        trainer.kill()
        trainer = successor
    rivals.flush()
    trainer.wait_for_log("ready to train")
    wait_until(lambda: rivals.committed("trainer", "feedback") == 120, "all answers")
    wait_to_publish(rivals, trainer)
    trainer.stop()
    answers = rivals.saved_answers()
    assert (answers["received"], len(answers["by_text"])) == (40, 40)
    letters = [letter.value() for letter in rivals.read_to_end("dead_letters")]
    assert len(letters) == len(set(letters)) == 40
    for version in sorted(published(rivals))[-8:]:
        rivals.run("model", "pin", version)


def test_corrupt_saved_weights_cost_no_answers(rivals):
    first = rivals.start("trainer")
    result = rivals.tag("Ada flew to Oslo today")
    rivals.answer(result, entity=result["entities"][0]["id"], answer="pick", type="PER")
    wait_until(lambda: rivals.committed("trainer", "feedback") == 1, "the answer")
    wait_to_publish(rivals, first)
    first.stop()
    weights = [path for path in rivals.stored("models/trainer") if path.endswith(".safetensors")]
    assert weights
    for path in weights:
        with rivals.filesystem.open_output_stream(path) as file:
            file.write(b"damaged")
    second = rivals.start("trainer")
    second.wait_for_log("goes on without its saved weights")
    wait_to_publish(rivals, second)
    second.stop()
    assert rivals.saved_answers()["received"] == 1
