"""Gold labels in their usual forms, and what `eval` reports on them."""

import json

import pytest

EVAL = ["eval", "--kb", "places.csv", "--json"]
TEXT = "🛫 to New York"


@pytest.fixture(autouse=True)
def places(folder):
    folder.write("places.csv", "name,type\nNew York,LOC\nOslo,LOC\nAda,PER\n")


def conllu(number, token, misc):
    return "\t".join([number, token, *"_" * 7, misc]) + "\n"


@pytest.mark.parametrize(
    "content",
    [
        "1 to IN O\n2 New NNP B-LOC\n3 York NNP I-LOC\n",
        "0 to IN B-PP O\n1 New NNP B-NP B-LOC\n2 York NNP I-NP I-LOC\n",
        "#\thttp://example.org\t[2020]\n1\tto\tO\tO\n2\tNew\tB-LOC\tO\n3\tYork\tI-LOC\tB-PER\n",
        "# text = to New York\n1\tto\tO\t-\t-\n2\tNew\tB-LOC\t-\tann\n3\tYork\tI-LOC\t-\tann\n",
        "# sent_id = 1\n"
        + conllu("1-2", "toNew", "_")
        + conllu("1", "to", "_")
        + conllu("2", "New", "NER=B-LOC")
        + conllu("3", "York", "SpaceAfter=No|NER=I-LOC"),
        "# id 7\tdomain=en\nto _ _ O\nNew _ _ B-LOC\nYork _ _ I-LOC\n",
        "token\ttag\nto\tO\nNew\tB_LOC\nYork\tI_LOC\n",
        "O\tto\nB-LOC\tNew\nI-LOC\tYork\n",
        "to O\nNew LOC\nYork LOC\n",
        "to O\nNew LOC-B\nYork LOC-I\n",
        "to O\nNew B-LOC\nYork M-LOC\n",
        "1 CD O\n2 CD O\nNew NNP B-LOC\nYork NNP E-LOC\n",
        json.dumps({"text": TEXT, "entities": [{"start": 5, "end": 13, "type": "LOC", "kb_ids": ["x"]}]}),
        json.dumps({"text": TEXT, "spans": [{"start": 4, "end": 13, "label": "LOC"}] * 2, "answer": "accept"})
        + '\n{"text": "Oslo", "spans": [], "answer": "reject"}\n{"text": "Oslo", "answer": "ignore"}',
        json.dumps({"text": TEXT, "label": [[5, 13, "LOC"]]}),
        json.dumps({"text": TEXT, "entities": [{"start_offset": 5, "end_offset": 13, "label": "LOC"}]}),
        json.dumps([[TEXT, {"entities": [[5, 13, "LOC"]]}]], indent=1),
        json.dumps(
            [
                {
                    "data": {"text": TEXT},
                    "annotations": [
                        {"result": [{"type": "labels", "value": {"start": 5, "end": 13, "labels": ["LOC"]}}]}
                    ],
                }
            ]
        ),
        json.dumps({"tokens": ["to", "New", "York"], "ner_tags": ["O", "B-LOC", "I-LOC"]}),
    ],
)
def test_every_dialect_gives_the_same_entity(folder, content):
    done = folder.run(*EVAL, folder.write("gold", content))
    report = json.loads(done.stdout or "{}")
    assert [report.get(key) for key in ["texts", "gold", "f1"]] == [1, 1, 100], done.stderr


def test_the_numbers_of_tokens_are_no_part_of_a_text(folder):
    texts = folder.write("a.conllu", conllu("1", "to", "_") + conllu("2", "Oslo", "_") + "\n" + conllu("1", "7", "_"))
    assert [result["text"] for result in folder.records("tag", "--kb", "places.csv", texts)] == ["to Oslo", "7"]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"entities": [{"start": 6, "end": 14, "type": "LOC"}]}, "line 1: entity 1: 6 to 14 is no span"),
        ({"entities": [{"start": 5, "end": 12, "type": "LOC", "text": "New York"}]}, 'is "New Yor"'),
        ({"entities": [{"start": -1, "end": 3, "type": "LOC"}]}, "whole numbers"),
        ({"entities": [{"start": 5, "end": 13}]}, "`type` or a `label`"),
        ({"tokens": ["Oslo"], "ner_tags": [5]}, "write tags by name"),
        ({}, "has no labels"),
    ],
)
def test_labels_that_do_not_fit_are_refused(folder, record, cause):
    done = folder.run(*EVAL, folder.write("gold.jsonl", json.dumps({"text": TEXT} | record)))
    assert done.returncode == 1 and cause in done.stderr.decode(), done.stderr


def test_offsets_in_another_unit_are_remarked_on(folder):
    gold = folder.write("gold.jsonl", json.dumps({"text": TEXT + " now", "label": [[6, 14, "LOC"]]}))
    assert b'within a word, such as "ew York"' in folder.run(*EVAL, gold).stderr


def write_mixed(folder):
    spans = [[0, 3, "PER"], [5, 9, "ORG"], [11, 24, "LOC"], [15, 19, "PER"], [26, 30, "LOC"]]
    return folder.write(
        "gold.jsonl", json.dumps({"id": "a", "text": "Ada, Oslo, New York City, Lund, Ada", "label": spans})
    )


def test_chosen_types_are_scored_alone(folder):
    [report] = folder.records(*EVAL, "--only-type", "PER", write_mixed(folder))
    assert (list(report["types"]), report["gold"], report["predicted"], report["f1"]) == (["PER"], 2, 2, 50)
    done = folder.run(*EVAL, "--only-type", "PER,Loc", "gold.jsonl")
    assert done.returncode == 2 and b'"LOC", "ORG", "PER"' in done.stderr


def test_mistakes_are_listed(folder):
    [report] = folder.records(*EVAL, "--mistakes", write_mixed(folder))
    shown = [
        (one["kind"], *((one[side] or {}).get("text") for side in ["gold", "predicted"])) for one in report["mistakes"]
    ]
    assert shown == [
        ("wrong_type", "Oslo", "Oslo"),
        ("wrong_span", "New York City", "New York"),
        ("wrong_span", "York", "New York"),
        ("missed", "Lund", None),
        ("spurious", None, "Ada"),
    ]
    table = folder.run("eval", "--kb", "places.csv", "--mistakes", "gold.jsonl").stdout.decode()
    assert table.splitlines()[1].split("\t")[:4] == ["wrong_type", "a", "Oslo (ORG)", "Oslo (LOC)"]


def test_training_reads_the_same_gold_without_its_overlaps(folder):
    gold = write_mixed(folder)
    done = folder.run("train", "--labels", gold, "--gold", gold, "--encoder", "light", "--epochs", "1", "--out", "m")
    assert done.returncode == 0 and b"1 labelled entities overlap" in done.stderr, done.stderr
