"""A light student and its teacher: from files, in the pipeline, and in a cascade."""

import json
import subprocess
from collections import Counter

import pytest
from harness import TIMEOUT, command, environment, sentence, wait_until

# Every text is then doubtful enough for the teacher.
ALL_TO_THE_TEACHER = {"cascade": True, "cascade_doubt": 0, "cascade_share": 1}


def run(folder, *arguments, status=0, **variables):
    line, variables = command(*arguments), environment(**variables)
    done = subprocess.run(line, cwd=folder, env=variables, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == status, done.stderr
    return done


def names(result):
    return [(entity["text"], entity["type"]) for entity in result["entities"]]


def tag(model, *flags, **settings):
    variables = {f"SPANSTREAM__TAGGER__{key.upper()}": json.dumps(value) for key, value in settings.items()}
    output = run(model.parent, "tag", "--model", model, *flags, "texts.txt", **variables).stdout
    return [json.loads(line) for line in output.splitlines()]


def test_a_student_finds_what_its_teacher_finds(student, trained_model):
    same = [names(ours) == names(theirs) for ours, theirs in zip(tag(student), tag(trained_model), strict=True)]
    assert sum(same) >= 0.95 * len(same)
    card = json.loads(run(student, "model", "show", "--json", "--store", ".").stdout)
    assert (card["encoder"], card["gate"]["evidence"], card["gate"]["passed"]) == ("light", "teacher", True)
    teacher = json.loads(run(student, "model", "show", "--json", "--store", ".", card["teacher"]).stdout)
    assert (teacher["version"], teacher["new_texts"]) == (f"{card['version']}/teacher", 118)


def test_a_cascades_result_is_that_of_the_model_which_it_names(student):
    light = tag(student)
    version = light[0]["model_version"]
    folder = student / "versions" / version / "teacher"
    output = run(student.parent, "tag", "--model", folder, "texts.txt").stdout
    by_version = {version: light, f"{version}/teacher": [json.loads(line) for line in output.splitlines()]}

    results = tag(student, "--cascade", cascade_doubt=0, cascade_share=0.2)
    assert {result["model_version"] for result in results} == set(by_version)
    for number, result in enumerate(results):
        alone = by_version[result["model_version"]][number]
        assert [e["ask"] for e in result["entities"]] == [e["ask"] for e in alone["entities"]]
        assert [e["score"] for e in result["entities"]] == pytest.approx([e["score"] for e in alone["entities"]])
    assert tag(student, "--cascade", cascade_doubt=1000) == light


def test_what_cannot_teach_or_be_taught_is_refused(student, trained_model, tiny_encoder, tmp_path):
    train = ["train", "--out", tmp_path / "out", "--text", "texts.txt"]
    folder = trained_model.parent
    assert "--teacher" in run(folder, *train, "--encoder", "light", status=2).stderr
    assert "--encoder light" in run(folder, *train, "--teacher", student, "--encoder", tiny_encoder, status=2).stderr
    assert "absent" in run(folder, *train, "--teacher", "absent", status=1).stderr
    run(folder, *train, "--kb", "names.tsv", "--encoder", "light", "--epochs", 1, HF_HOME=str(tmp_path / "empty"))
    assert "is a light model" in run(folder, *train, "--teacher", tmp_path / "out", status=2).stderr
    assert "has no teacher" in run(folder, "tag", "--model", tmp_path / "out", "--cascade", "texts.txt").stderr
    assert not (tmp_path / "empty").exists()


def test_a_backlog_goes_to_the_student_and_a_quiet_stream_to_the_teacher(pipeline, student):
    pipeline.settings["tagger"] |= ALL_TO_THE_TEACHER | {"cascade_lag_seconds": 0.25, "cache_bytes": 0}
    pipeline.create("input", 2)
    pipeline.import_model(student)
    pipeline.send_texts(60_000)
    pipeline.start("tagger,archiver")
    by_teacher = Counter(result["model_version"].endswith("/teacher") for result in pipeline.results(60_000))
    assert by_teacher[False] > by_teacher[True]

    def is_by_the_teacher():
        # An old timestamp is no lag.
        pipeline.send("input", {"id": "late", "text": sentence(0)}, timestamp=1000)
        pipeline.flush()
        pipeline.sent += 1
        return pipeline.results(pipeline.sent)[-1]["model_version"].endswith("/teacher")

    wait_until(is_by_the_teacher, "the teacher to answer again")
    pipeline.wait_for_rows("messages", pipeline.sent)
    assert pipeline.query("messages", "count(DISTINCT model_version)") == [(2,)]


def test_one_setting_publishes_students_and_answers_reach_both_models(pipeline):
    quick = {"learning_rate": 1e-3, "head_learning_rate": 1e-2, "average_steps": 2, "batch_texts": 8}
    often = {"window_texts": 64, "window_seconds": 0.2, "publish_seconds": 0.5, "keep_versions": 1000}
    pipeline.settings["trainer"] |= {"distil": True} | quick | often
    pipeline.create("input")
    process = pipeline.start()
    pipeline.send_texts(216)
    process.wait_for_log("tagging with model")

    texts = [f"Zed flew to {place} today" for place in ["Lima", "Oslo", "Paris", "Riga"] * 4]
    for text in texts:
        pipeline.send("input", {"text": text})
    pipeline.flush()
    for result in pipeline.results(216 + len(texts))[216:]:
        pipeline.answer(result, result=result["id"], answer="missed", start=0, end=3, type="ROBOT")
    (pipeline.folder / "data/texts.txt").write_text("Zed flew to Quito today")

    def both_have_learned():
        results = [tag(pipeline.folder / "data/models", **settings)[0] for settings in [{}, ALL_TO_THE_TEACHER]]
        return all(("Zed", "ROBOT") in names(result) for result in results) and results

    light, teacher = wait_until(both_have_learned, "both models to learn from the answers")
    assert "/" not in light["model_version"] and teacher["model_version"].endswith("/teacher")
    process.stop()
    cards = run(pipeline.folder, "model", "list", "--json").stdout.splitlines()
    assert {json.loads(card)["encoder"] for card in cards} == {"light"}
