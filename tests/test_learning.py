"""The whole loop, on an encoder small enough to learn in seconds."""

import json
import os
import socket

import pytest
from harness import errors, wait_until

UNKNOWN_RESULT = f"19ca9473200-{'0' * 32}"


@pytest.fixture
def learning(pipeline):
    pipeline.settings["trainer"] |= {
        "learning_rate": 1e-3,
        "head_learning_rate": 1e-2,
        "average_steps": 2,
        "batch_texts": 8,
        "window_texts": 64,
        "window_seconds": 0.2,
        "publish_seconds": 0.5,
    }
    pipeline.create("input", 2)
    return pipeline


def answered(pipeline):
    """The answers that some window has used."""
    return set(pipeline.query("training", "message_id, span_start, type", "WHERE label_source = 'feedback'"))


def reasons(pipeline):
    return sorted(errors(letter)["exception.class.name"] for letter in pipeline.read_to_end("dead_letters"))


def test_a_model_is_published_taken_up_and_changed_by_answers(learning):
    process = learning.start()
    learning.send_texts(216)
    assert learning.results(216)[0]["model_version"] is None
    process.wait_for_log("tagging with model")
    before = learning.tag("Zed flew to Oslo today")
    assert before["model_version"]
    assert ("Oslo", "LOC", "both") in [(e["text"], e["type"], e["origin"]) for e in before["entities"]]
    assert "ROBOT" not in json.dumps(before)

    for place in ["Lima", "Oslo", "Paris", "Riga"] * 4:
        result = learning.tag(f"Zed flew to {place} today")
        learning.answer(result, result=result["id"], answer="missed", start=0, end=3, type="ROBOT", user="ann")

    def robots():
        learning.send_texts(16)
        return [e for e in learning.tag("Zed flew to Quito today")["entities"] if e["type"] == "ROBOT"]

    [robot] = wait_until(robots, "a model that has learned from the answers")
    assert (robot["text"], robot["origin"]) == ("Zed", "model")
    process.stop()

    assert learning.query("messages", "count(*), count(DISTINCT source_id)") == [(learning.sent, learning.sent)]
    assert learning.query("entities", "DISTINCT text", "WHERE type = 'ROBOT' AND text = 'Zed'") == [("Zed",)]
    assert learning.query("feedback", "count(*), min(user_id), min(type)") == [(16, "ann", "ROBOT")]
    assert {row[1:] for row in answered(learning)} == {(0, "ROBOT")}
    assert learning.query("training", "DISTINCT label_source", "ORDER BY 1") == [("feedback",), ("kb",)]
    assert learning.committed("trainer", "feedback") == 16
    assert reasons(learning) == []


def test_the_trainer_resumes_and_joins_late_answers_through_the_archive(learning):
    learning.settings["trainer"]["reservoir_texts"] = 0
    learning.start("tagger,archiver")
    first = learning.start("trainer")
    first.wait_for_log("ready to train")
    standby = learning.start("trainer")
    standby.wait_for_log("standing by")
    learning.send_texts(40)
    results = learning.results(40)
    # One is kept for audits.
    wait_until(lambda: len(learning.query("training", "DISTINCT message_id")) == 39, "all texts to be learned")
    learning.wait_for_rows("messages", 40)
    first.stop()
    earlier_windows = {window for (window,) in learning.query("training", "DISTINCT window_id")}

    standby.wait_for_log("resumes after")
    entity = results[7]["entities"][0]
    learning.answer(results[7], entity=entity["id"], answer="pick", type="SHIP")
    assert wait_until(lambda: answered(learning), "the answer") == {(results[7]["id"], entity["start"], "SHIP")}
    used = learning.query("training", "window_id, message_id")
    assert {message for window, message in used if window not in earlier_windows} == {results[7]["id"]}


def test_an_early_answer_waits_for_its_result_across_a_restart(learning):
    learning.send_texts(1)
    learning.start("tagger")
    [result] = learning.results(1)
    # From here on the trainer reads another topic, where the result has not yet arrived.
    learning.topics["entities"], learning.topics["tagged"] = f"{learning.group}.later", learning.topics["entities"]
    learning.settings["topics"] = {key: name for key, name in learning.topics.items() if key != "tagged"}
    trainer = learning.start("trainer")
    trainer.wait_for_log("ready to train")
    entity = result["entities"][0]
    learning.answer(result, entity=entity["id"], answer="pick", type="SHIP")
    learning.send("feedback", "not JSON", key=result["id"])
    learning.wait_for("dead_letters", 1)
    trainer.stop()

    learning.start("trainer").wait_for_log("ready to train")
    learning.send("entities", result)
    assert wait_until(lambda: answered(learning), "the answer") == {(result["id"], entity["start"], "SHIP")}
    assert reasons(learning) == ["invalid_feedback"]


def test_unusable_answers_are_dead_lettered_once_even_if_the_trainer_is_killed(learning):
    learning.settings["feedback"]["wait_seconds"] = 0.5
    learning.settings["trainer"] |= {"window_seconds": 3600, "publish_seconds": 3600}
    learning.start("tagger,archiver")
    trainer = learning.start("trainer")
    learning.send_texts(1)
    [result] = learning.results(1)
    trainer.wait_for_log("ready to train")
    bad = [
        b"\xff",
        json.dumps({"entity": result["entities"][0]["id"], "answer": "maybe"}).encode(),
        json.dumps({"result": result["id"], "answer": "missed", "start": 0, "end": 999, "type": "X"}).encode(),
        json.dumps({"entity": f"{result['id']}.0.3.00000000", "answer": "none"}).encode(),
        json.dumps({"entity": f"{UNKNOWN_RESULT}.0.3.00000000", "answer": "none"}).encode(),
    ]
    for value in bad:
        learning.send("feedback", value, key="key", headers=[("trace", b"\x00")])
    letters = learning.wait_for("dead_letters", len(bad))
    assert {(m.key(), m.value(), m.headers()[0]) for m in letters} == {(b"key", v, ("trace", b"\x00")) for v in bad}
    trainer.kill()

    learning.start("trainer")
    learning.send("feedback", {"entity": f"{UNKNOWN_RESULT}.4.8.00000000", "answer": "none"}, key="key")
    learning.wait_for("dead_letters", len(bad) + 1)
    assert reasons(learning) == ["invalid_feedback"] * 3 + ["unknown_entity"] + ["unknown_result"] * 2


def test_a_flood_of_bad_answers_among_good_ones_is_dead_lettered_once(learning):
    learning.settings["trainer"] |= {"window_texts": 10_000, "window_seconds": 3600, "publish_seconds": 3600}
    learning.send_texts(1)
    learning.start("tagger")
    [result] = learning.results(1)
    good = {"entity": result["entities"][0]["id"], "answer": "none"}
    # Too many, and too scattered, to be listed beside one committed offset.
    for number in range(1500):
        learning.send("feedback", good, partition=0)
        learning.send("feedback", str(number), partition=0)
    learning.flush()
    trainer = learning.start("trainer")
    learning.wait_for("dead_letters", 800)
    trainer.kill()
    trainer = learning.start("trainer")
    learning.send("feedback", "1500", partition=0)
    learning.wait_for("dead_letters", 1501)
    trainer.stop()
    assert [int(letter.value()) for letter in learning.read_to_end("dead_letters")] == list(range(1501))


def test_results_without_text_are_explained_once(learning):
    learning.settings["tagger"]["include_text"] = False
    process = learning.start()
    learning.send_texts(5)
    result = learning.results(5)[0]
    learning.answer(result, entity=result["entities"][0]["id"], answer="none")
    learning.wait_for("dead_letters", 1)
    process.stop()
    assert reasons(learning) == ["no_text"]
    assert process.log.count("nothing can be learned") == 1
    assert learning.query("messages", "count(*), count(text)") == [(5, 0)]


def test_an_imported_model_tags_the_first_message_and_outlasts_a_corrupt_successor(learning, trained_model):
    learning.import_model(trained_model)
    [good] = (learning.folder / "data/models/versions").iterdir()
    learning.send_texts(1)
    tagger = learning.start("tagger")
    assert learning.results(1)[0]["model_version"] == good.name

    corrupt = learning.folder / "corrupt"
    corrupt.mkdir()
    for file in good.iterdir():
        (corrupt / file.name).write_bytes(file.read_bytes()[: 100 if file.suffix == ".safetensors" else None])
    corrupt.rename(good.with_name("000002-corrupt"))
    tagger.wait_for_log("cannot load model 000002-corrupt")
    assert learning.tag("Ada")["model_version"] == good.name
    tagger.stop()

    tagger = learning.start("tagger")
    assert learning.tag("Ada")["model_version"] == good.name
    learning.import_model(trained_model)
    tagger.wait_for_log("tagging with model", times=2)
    assert learning.tag("Ada")["model_version"] not in [None, good.name]


def test_a_missing_encoder_does_not_stop_the_tagger(learning):
    learning.settings["trainer"]["encoder"] = "./no such folder"
    process = learning.start()
    process.wait_for_log("cannot start training", times=2)
    assert learning.tag("Ada")["entities"]
    process.stop()


def test_a_download_that_hangs_holds_up_neither_the_tagger_nor_a_shutdown(learning):
    learning.settings["trainer"]["encoder"] = "some/encoder"
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.settimeout(30)
        cache = os.fspath(learning.folder / "hub")
        address = f"http://127.0.0.1:{hub.getsockname()[1]}"
        process = learning.start(HF_ENDPOINT=address, HF_HOME=cache, HF_HUB_CACHE=cache, NO_PROXY="127.0.0.1")
        with hub.accept()[0]:
            assert learning.tag("Ada")["entities"]
            process.stop()
