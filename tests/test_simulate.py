"""`simulate`, on the light encoder and a tiny language."""

import json
import subprocess
from xml.etree import ElementTree

import pytest
from harness import TIMEOUT, command, conll, environment, write_names


@pytest.fixture
def simulate(tmp_path):
    (tmp_path / "train.conll").write_text(conll(range(1500)), encoding="utf-8")
    (tmp_path / "test.conll").write_text(conll(range(108)), encoding="utf-8")
    write_names(tmp_path)

    def run(*flags, status=0):
        encoder = [] if "--model" in flags else ["--encoder", "light"]
        line = command("simulate", "--train", "train.conll", "--test", "test.conll", *encoder, *flags)
        variables = environment(SPANSTREAM__TRAINER__WINDOW_TEXTS="256", TMPDIR=str(tmp_path))
        done = subprocess.run(line, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=TIMEOUT)
        assert done.returncode == status, done.stderr
        assert not list(tmp_path.glob(".tmp*"))
        if status:
            return done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()] if "--json" in flags else done.stdout

    return run


HARD = ["--json", "--top-k", 1, "--unseen", 1]


@pytest.mark.parametrize("flags", [["--method", "truth"], []])
def test_the_default_learns_an_unseen_type_as_the_truth_does(simulate, flags):
    first, *_, last = simulate(*HARD, "--asked", "given", *flags, "--points", 1)
    assert first["f1"] < 70 and last["f1"] > 95


def test_answers_on_what_is_emitted_teach_a_type_that_is_never_on_top(simulate, student, tmp_path):
    for name in ["train.conll", "test.conll"]:
        (tmp_path / name).write_text((tmp_path / name).read_text("utf-8").replace("-LOC", "-CITY"), "utf-8")
    first, *_, last = simulate("--json", "--top-k", 1, "--model", student, "--epochs", 2, "--points", 1)
    assert first["f1"] < 70 and last["f1"] > 95


@pytest.mark.parametrize("method", ["vanilla", "shown", "ips", "imputation", "dr", "partial"])
def test_each_baseline_learns(simulate, method):
    first, *_, last = simulate(*HARD, "--asked", "given", "--method", method, "--points", 1)
    assert last["f1"] > first["f1"]


def test_a_careless_user_teaches_too_and_a_seed_repeats_the_run(simulate, tmp_path):
    flags = ["--json", "--wrong", 0.1, "--silent", 0.3, "--epochs", 2, "--points", 2, "--seed", 5]
    *points, last = simulate(*flags, "--out", "curve", "--trials", 100)
    assert [point["texts"] for point in points] == [0, 1485, 2970] and last["f1"] > 90
    assert all(last["acceptance"][estimate]["covered"] >= 90 for estimate in ["snips", "doubly_robust"])
    assert [json.loads(line) for line in (tmp_path / "curve/curve.jsonl").read_text().splitlines()] == points
    assert len(ElementTree.parse(tmp_path / "curve/curve.svg").findall("{*}polyline")) == 3
    assert simulate(*flags)[:-1] == points


def test_a_run_can_start_from_a_model_and_a_list_with_a_budget_of_questions(simulate, trained_model):
    table = simulate("--model", trained_model, "--kb", "names.tsv", "--questions", 50, "--points", 1).splitlines()
    assert table[0].split()[-1] == "f1" and table[2].split()[:2] == ["1500", "50"]


def test_what_cannot_be_simulated_is_refused_with_the_cause(simulate, tmp_path):
    assert "below the 2 types" in simulate("--unseen", 2, status=2)
    assert "from 0 to 1" in simulate("--wrong", "nan", status=2)
    assert "--questions" in simulate("--asked", "given", "--questions", 9, status=2)
    assert "names.tsv" in simulate("--out", "names.tsv/curve", status=1)
    (tmp_path / "train.conll").write_text(conll(range(5)), encoding="utf-8")
    assert "5 sentences" in simulate(status=1)
    (tmp_path / "test.conll").write_text("nothing O\n", encoding="utf-8")
    assert "test.conll has no tagged entity" in simulate(status=1)
