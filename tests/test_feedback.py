"""Corrections, suggestions and new types, through Apache Kafka."""

import json
import time

import pytest
from harness import errors, sentence, validator, wait_until

TEXT = "Zed flew to Oslo with Ada"


@pytest.fixture
def idle(pipeline):
    """A pipeline whose trainer never trains."""
    pipeline.settings["trainer"] |= {"window_texts": 100_000, "window_seconds": 3600}
    pipeline.create("input", 2)
    return pipeline


def found(pipeline, text=TEXT, **fields):
    return [(e["text"], e["type"], e["origin"]) for e in pipeline.tag(text, **fields)["entities"]]


def wait_to_find(pipeline, expected, **fields):
    wait_until(lambda: found(pipeline, **fields) == expected, expected)


LISTED = [("Oslo", "LOC", "kb"), ("Ada", "PER", "kb")]


def test_every_tagger_shows_a_correction_until_it_is_retracted(idle):
    taggers = [idle.start("tagger"), idle.start("tagger")]
    trainer = idle.start("trainer")
    for tagger in taggers:
        tagger.wait_for_log("taking up")
    result = idle.tag(TEXT)
    oslo, ada = (entity["id"] for entity in result["entities"])
    idle.answer(result, result=result["id"], answer="missed", start=0, end=3, type="ROBOT")
    idle.answer(result, entity=oslo, answer="pick", type="SHIP")
    idle.answer(result, entity=ada, answer="not_entity")
    corrected = [("Zed", "ROBOT", "feedback"), ("Oslo", "SHIP", "feedback")]
    for partition in [0, 1]:
        wait_to_find(idle, corrected, partition=partition)
    assert found(idle, f"{TEXT}!") == LISTED
    validator("result").validate(idle.tag(TEXT))
    for record in idle.read("corrections"):
        validator("corrections").validate(json.loads(record.value()))

    for tagger in taggers:
        tagger.stop()
    idle.start("tagger")
    repeat = idle.tag(TEXT)
    assert [entity["type"] for entity in repeat["entities"]] == ["ROBOT", "SHIP"], "from a tagger's first message"

    trainer.stop()
    idle.start("trainer")
    idle.answer(repeat, entity=repeat["entities"][1]["id"], answer="retract")
    idle.answer(repeat, result=repeat["id"], answer="retract", start=0, end=3)
    idle.answer(repeat, result=repeat["id"], answer="retract", start=22, end=25)
    wait_to_find(idle, LISTED)
    assert idle.read_to_end("corrections")[-1].value() is None


def test_a_correction_waits_for_as_many_users_as_the_settings_ask(idle):
    idle.settings["feedback"]["correction_users"] = 2
    idle.start()
    result = idle.tag(TEXT)
    oslo, ada = (entity["id"] for entity in result["entities"])
    for entity, user in [(oslo, "ann"), (oslo, "ann"), (ada, "ann"), (ada, "bo")]:
        idle.answer(result, entity=entity, answer="pick", type="SHIP", user=user)
    wait_to_find(idle, [("Oslo", "LOC", "kb"), ("Ada", "SHIP", "feedback")])


def test_an_answer_after_a_restart_is_joined_without_the_archive_and_with_no_model(idle):
    idle.start("tagger")
    trainer = idle.start("trainer")
    trainer.wait_for_log("ready to train")
    result = idle.tag(TEXT)
    oslo, ada = (entity["id"] for entity in result["entities"])
    idle.answer(result, entity=ada, answer="none")
    wait_to_find(idle, LISTED[:1])
    trainer.stop()
    idle.settings["trainer"]["gold"] = "no such file"
    idle.start("trainer").wait_for_log("cannot start training")
    idle.answer(result, entity=oslo, answer="not_entity")
    wait_to_find(idle, [])


def test_a_correction_does_not_wait_for_a_window_to_end(pipeline):
    pipeline.settings["trainer"] |= {"window_texts": 100_000, "window_seconds": 0, "batch_texts": 1}
    pipeline.create("input")
    for number in range(40):
        pipeline.send("input", {"text": f"{number} " + f"{sentence(number)} " * 2000})
    pipeline.flush()
    pipeline.sent = 40
    pipeline.start("tagger")
    result = pipeline.tag(TEXT)
    trainer = pipeline.start("trainer", RUST_LOG="spanstream=debug")
    trainer.wait_for_log("a window begins")
    pipeline.answer(result, entity=result["entities"][1]["id"], answer="not_entity")
    pipeline.wait_for("corrections", 1)
    assert " spans (" not in trainer.log


def test_a_missing_corrections_topic_stops_nothing_and_is_filled_once_it_exists(idle):
    idle.settings["kafka"]["create_topics"] = False
    for topic in ["entities", "feedback", "dead_letters"]:
        idle.create(topic)
    idle.start()
    result = idle.tag(TEXT)
    idle.answer(result, entity=result["entities"][1]["id"], answer="not_entity")
    idle.wait_for_rows("feedback", 1)
    idle.create("corrections", 2)
    idle.send("corrections", b"\xff", key=b"\xff")
    wait_to_find(idle, LISTED[:1])


def test_a_type_outside_the_allow_list_is_dead_lettered_and_can_be_sent_again(idle):
    idle.settings["trainer"] |= {"types": ["SHIP"], "only_known_types": True}
    idle.start()
    result = idle.tag(TEXT)
    for name in ["SHPI", "SHIP"]:
        idle.answer(result, id="one", entity=result["entities"][1]["id"], answer="pick", type=name)
    wait_to_find(idle, [("Oslo", "LOC", "kb"), ("Ada", "SHIP", "feedback")])
    [letter] = idle.wait_for("dead_letters", 1)
    assert errors(letter)["exception.class.name"] == "unknown_type" and "SHPI" in errors(letter)["exception.message"]


def test_while_no_model_loads_only_an_unknown_type_waits(idle):
    idle.settings["trainer"] |= {"only_known_types": True, "gold": "no such file"}
    idle.start("tagger")
    trainer = idle.start("trainer")
    trainer.wait_for_log("cannot start training")
    first, second = idle.tag(TEXT), idle.tag(TEXT)
    idle.answer(first, entity=first["entities"][0]["id"], answer="pick", type="SHIP")
    idle.answer(second, entity=second["entities"][1]["id"], answer="not_entity")
    wait_to_find(idle, LISTED[:1])

    trainer.stop()
    del idle.settings["trainer"]["gold"]
    idle.settings["trainer"]["types"] = ["SHIP"]
    idle.start("trainer")
    wait_to_find(idle, [("Oslo", "SHIP", "feedback")])
    assert idle.read_to_end("dead_letters") == []


def test_a_suggestion_can_be_answered_a_week_later(idle, doubtful_model):
    idle.settings["tagger"]["suggestions"] = 2
    idle.settings["feedback"]["recent_bytes"] = 0
    idle.import_model(doubtful_model)
    idle.start()
    result = idle.tag(TEXT, timestamp=int(1000 * (time.time() - 7 * 86_400)))
    validator("result").validate(result)
    first, _ = result["suggestions"]
    assert first["id"] not in [entity["id"] for entity in result["entities"]]
    idle.answer(result, entity=first["id"], answer="pick", type="LOC")
    wait_until(lambda: (first["text"], "LOC", "feedback") in found(idle), "the correction")
    assert idle.query("suggestions", "count(*)", f"WHERE message_id = '{result['id']}'") == [(2,)]
