"""The gate's gold file and the upkeep of a model store, as an operator meets them."""

import json
import subprocess

import pytest
from harness import TIMEOUT, command, conll, environment, sentence, write_names


def run(folder, *arguments):
    variables = environment(SPANSTREAM__TRAINER__HEAD_LEARNING_RATE="0.01", SPANSTREAM__TRAINER__AVERAGE_STEPS="2")
    return subprocess.run(
        command(*arguments), cwd=folder, env=variables, capture_output=True, text=True, timeout=TIMEOUT
    )


def model(folder, *arguments):
    done = run(folder, "model", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def states(folder):
    return [json.loads(line)["state"] for line in model(folder, "list", "--json").splitlines()]


def test_a_card_says_what_a_model_is_and_how_it_passed(trained_model):
    card = json.loads(model(trained_model, "show", "--json", "--store", "."))
    tagged = run(trained_model.parent, "tag", "--kb", "names.tsv", "texts.txt").stdout.splitlines()[0]
    assert card["kb_version"] == json.loads(tagged)["kb_version"]
    assert (card["types"], card["new_texts"], card["texts"]) == (["LOC", "PER"], 118, 6 * 118)
    assert (card["gate"]["passed"], card["gate"]["rival"], card["gate"]["evidence"]) == (True, "list", "estimate")
    fields = dict(line.split(maxsplit=1) for line in model(trained_model, "show", "--store", ".").splitlines())
    assert (fields["encoder"], fields["gate.reason"]) == (card["encoder"], card["gate"]["reason"])
    assert model(trained_model, "list", "--store", ".").splitlines()[1].split()[:2] == [card["version"], "served"]


def test_train_writes_a_model_that_the_gold_file_fails_and_says_so(tmp_path, tiny_encoder):
    write_names(tmp_path)
    (tmp_path / "texts.txt").write_text("\n".join(map(sentence, range(108))), encoding="utf-8")
    (tmp_path / "gold.conll").write_text(conll(range(20)), encoding="utf-8")
    (tmp_path / "still.toml").write_text("[trainer]\nlearning_rate = 0\n[trainer.parts]\nmixup = false\n")
    train = ["train", "--out", "data/models", "--kb", "names.tsv", "--text", "texts.txt", "--encoder", tiny_encoder]

    missing = run(tmp_path, *train, "--gold", "absent.conll")
    assert missing.returncode == 1 and "absent.conll" in missing.stderr
    assert run(tmp_path, *train, "--gold", "gold.conll", "--config", "still.toml").returncode == 0
    gate = json.loads(model(tmp_path, "show", "--json"))["gate"]
    assert (gate["passed"], gate["evidence"], gate["texts"], gate["f1"]) == (True, "gold", 20, 100)
    assert gate["calibration_error"] < 10

    (tmp_path / "blind.conll").write_text(conll(range(108)).replace("B-LOC", "O").replace("B-PER", "B-X"), "utf-8")
    done = run(tmp_path, *train[:3], "--labels", "blind.conll", *train[-2:], "--gold", "gold.conll")
    assert done.returncode == 0 and "would not serve this model" in done.stderr
    assert json.loads(model(tmp_path, "show", "--json"))["gate"]["passed"] is False


def test_a_running_tagger_follows_pin_unpin_and_rollback(pipeline, trained_model):
    pipeline.create("input")
    first, second = (model(pipeline.folder, "import", trained_model) for _ in range(2))
    tagger = pipeline.start("tagger")
    tagger.wait_for_log(f"tagging with model {second}")

    assert model(pipeline.folder, "pin", "1") == first
    tagger.wait_for_log(f"tagging with model {first}")
    third = model(pipeline.folder, "import", trained_model)
    pipeline.send_texts(1)
    assert pipeline.results(1)[0]["model_version"] == first
    assert states(pipeline.folder) == ["pinned", "kept", "kept"]

    assert model(pipeline.folder, "unpin") == third
    tagger.wait_for_log(f"tagging with model {third}")
    restored = model(pipeline.folder, "rollback")
    tagger.wait_for_log(f"tagging with model {restored}")
    card = json.loads(model(pipeline.folder, "show", "--json"))
    assert (card["imported_from"], card["replaces"]) == (second, third)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("show 7", 'no version "7"'),
        ("pin ../../elsewhere", 'no version "../../elsewhere"'),
        ("rollback", "keeps no version before"),
        ("show --store absent", "absent holds no model"),
    ],
)
def test_a_version_that_is_not_there_is_named(tmp_path, trained_model, arguments, cause):
    model(tmp_path, "import", trained_model)
    done = run(tmp_path, "model", *arguments.split())
    assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr


def test_a_damaged_pin_is_reported_and_can_be_lifted(tmp_path, trained_model):
    version = model(tmp_path, "import", trained_model)
    (tmp_path / "data/models/pin.json").write_text("{")
    done = run(tmp_path, "model", "show")
    assert done.returncode == 1 and "model unpin" in done.stderr and "pin.json" in done.stderr
    assert model(tmp_path, "unpin") == version


def test_a_diff_names_what_two_lists_or_versions_tag_differently(folder, trained_model):
    folder.write("old.tsv", "name\ttype\tid\nOslo\tLOC\t1\nParis\tLOC\t2\nRiga\tLOC\t3\n")
    folder.write("new.csv", "name,type,id\nOslo,LOC,9\nParis,PER,2\nLima,LOC,4\n")
    folder.write("texts.txt", "Oslo and Paris\nRiga \x1b[2J\nLima, or Lima\nAda flew to Quito today\n")
    [diff] = folder.records("model", "diff", "old.tsv", "new.csv", "texts.txt", "--json")
    assert [diff["texts"], diff["changed_texts"]] == [4, 3]
    assert [[change[key] for key in ["kind", "name", "from", "to", "mentions"]] for change in diff["changes"]] == [
        ["gained", "Lima", None, "LOC", 2],
        ["lost", "Riga", "LOC", None, 1],
        ["retyped", "Paris", "LOC", "PER", 1],
        ["relinked", "Oslo", "1", "9", 1],
    ]
    printed = folder.run("model", "diff", "old.tsv", "new.csv", "texts.txt").stdout.decode()
    assert "Paris  (LOC -> PER)" in printed and "Oslo and [Paris]" in printed and "\x1b" not in printed

    for version in [["1", "--store", trained_model], [trained_model]]:
        [diff] = folder.records("model", "diff", "--kb", "old.tsv", "--json", "list", *version, "texts.txt")
        assert {"Ada", "Quito"} <= {change["name"] for change in diff["changes"] if change["kind"] == "gained"}
    missing = folder.run("model", "diff", "list", "7", "texts.txt", "--kb", "old.tsv", "--store", trained_model)
    assert missing.returncode == 1 and b'no version "7"' in missing.stderr
