"""A token-classification model as a further source of labels."""

import json

import pytest
from encoders import write_token_classifier
from harness import PEOPLE, PLACES, sentence

QUICK = {"learning_rate": 1e-3, "head_learning_rate": 1e-2, "average_steps": 2, "batch_texts": 8}


@pytest.fixture(scope="module")
def ner(tmp_path_factory):
    return write_token_classifier(tmp_path_factory.mktemp("ner"), {"B-PER": PEOPLE, "B-LOC": PLACES, "I-LOC": ["far"]})


def found(result):
    return [(entity["text"], entity["type"], entity["origin"]) for entity in result["entities"]]


def test_it_tags_with_no_list_and_its_types_are_renamed_or_left_out(folder, ner):
    [result] = folder.records("tag", "--pretrained", ner, stdin="Ada flew to Oslo far today")
    assert found(result) == [("Ada", "PER", "model"), ("Oslo far", "LOC", "model")]
    rules = ["--pretrained-type", "PER=person", "--pretrained-type", "LOC="]
    [renamed] = folder.records("tag", "--pretrained", ner, *rules, stdin="Ada flew to Oslo")
    assert found(renamed) == [("Ada", "person", "model")]
    assert result["model_version"].startswith("pretrained-") and result["model_version"] != renamed["model_version"]


@pytest.mark.parametrize(("rule", "cause"), [("ORG=firm", '["LOC", "PER"]'), ("PER", "PER=person")])
def test_a_wrong_rule_is_wrong_usage(folder, ner, rule, cause):
    done = folder.run("tag", "--pretrained", ner, "--pretrained-type", rule)
    assert done.returncode == 2 and cause in done.stderr.decode()


def test_the_list_stands_beside_it(folder, ner):
    names = folder.write("own.csv", "name,type\nOslo,SHIP\ntoday,PER\nLima,LOC")
    [result] = folder.records("tag", "--pretrained", ner, "--kb", names, stdin="Ada flew to Oslo today in Lima")
    expected = [("Ada", "PER", "model"), ("Oslo", "SHIP", "both"), ("today", "PER", "kb"), ("Lima", "LOC", "both")]
    assert found(result) == expected


def test_it_supplies_the_types_that_a_trained_model_lacks(folder, tmp_path, trained_model):
    (tmp_path / "days").mkdir()
    days = write_token_classifier(tmp_path / "days", {"B-DAY": ["today"]})
    [result] = folder.records("tag", "--pretrained", days, "--model", trained_model, stdin="Ada flew to Oslo today")
    assert [entity["type"] for entity in result["entities"]] == ["PER", "LOC", "DAY"]


def test_train_learns_its_types_from_texts_alone(folder, ner, tiny_encoder):
    texts = folder.write("texts.txt", "\n".join(map(sentence, range(72))))
    settings = {f"TRAINER__{key.upper()}": str(value) for key, value in QUICK.items()}
    flags = ["--pretrained", ner, "--text", texts, "--encoder", tiny_encoder, "--epochs", 8]
    done = folder.run("train", "--out", "model", *flags, **settings)
    assert done.returncode == 0, done.stderr
    [result] = folder.records("tag", "--model", "model", stdin="Ada flew to Oslo today")
    assert found(result) == [("Ada", "PER", "model"), ("Oslo", "LOC", "model")]


def test_a_pipeline_has_its_types_from_the_first_message_and_learns_the_lists_beside_them(pipeline, ner):
    (pipeline.folder / "names.tsv").write_text("surface\ttype\ntoday\tDAY\n")
    pipeline.settings["kb"]["pretrained"] = str(ner)
    pipeline.settings["trainer"] |= QUICK | {"window_texts": 64, "window_seconds": 0.2, "publish_seconds": 0.5}
    pipeline.create("input")
    process = pipeline.start()
    first = pipeline.tag("Ada flew to Oslo today")
    assert first["model_version"].startswith("pretrained-")
    assert found(first) == [("Ada", "PER", "model"), ("Oslo", "LOC", "model"), ("today", "DAY", "kb")]
    pipeline.send_texts(216)
    process.wait_for_log("tagging with model")
    later = pipeline.tag("Ada flew to Oslo today")
    assert later["model_version"].startswith(first["model_version"] + "+0")
    assert found(later) == [*found(first)[:2], ("today", "DAY", "both")]


def test_a_model_takes_over_once_it_matches_it_on_texts_that_it_has_not_learned(folder, ner, tiny_encoder):
    texts = folder.write("texts.txt", "\n".join(f"{sentence(number)} {number}" for number in range(2400)))
    settings = {f"TRAINER__{key.upper()}": str(value) for key, value in QUICK.items()}
    flags = ["--pretrained", ner, "--text", texts, "--encoder", tiny_encoder, "--epochs", 1]
    assert folder.run("train", "--out", "model", *flags, **settings).returncode == 0
    done = folder.run("tag", "--model", "model", "--pretrained", ner, stdin=b"Ada flew to Oslo")
    result = json.loads(done.stdout)
    assert b"has all the types of the pretrained one" in done.stderr
    assert result["model_version"].startswith("000001") and len(result["entities"]) == 2
