"""The benchmarks that need no PyTorch run to their end, at a size too small to measure anything."""

import itertools
import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from harness import ROOT, TIMEOUT, command, conll, environment, required, write_names

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


def benchmark(script, *arguments, **variables):
    line = [sys.executable, ROOT / "benchmarks" / script, *map(str, arguments), "--spanstream", *command()]
    done = subprocess.run(line, env=environment(**variables), stdout=subprocess.PIPE, check=True, timeout=TIMEOUT)
    return [json.loads(line) for line in done.stdout.splitlines()]


def through_kafka(measure, *arguments, **variables):
    shared = [ROOT / "sample/stream.txt", "--kb", ROOT / "kb/places.tsv"]
    brokers = required("SPANSTREAM_TEST_BROKERS")
    return benchmark("pipeline.py", measure, *shared, "--brokers", brokers, *arguments, **variables)[0]


def test_the_large_list_finds_names_with_and_without_case():
    exact, caseless, decided = benchmark("large_list.py", ROOT / "sample/stream.txt", "--rows", 3000, "--megabytes", 1)
    assert [run["ignore_case"] for run in [exact, caseless, decided]] == [False, True, None]
    assert all(run["names_per_message"] > 0 for run in [exact, caseless, decided])


def test_linking_is_scored_with_all_entries_and_without_some(tmp_path):
    (tmp_path / "list.tsv").write_text("surface\ttype\tid\nKestrel Marine\tORG\t1\nTarn Bank\tORG\t2\n")
    entities = [{"start": 0, "end": 18, "type": "ORG", "kb_ids": ["1"]}]
    text = f"Kestrel Marine Ltd {(ROOT / 'sample/stream.txt').read_text()[:5000]}"
    (tmp_path / "gold.jsonl").write_text(json.dumps({"text": text, "entities": entities}))
    files = [tmp_path / "gold.jsonl", tmp_path / "list.tsv"]
    accuracy, absent, cost, _, bare, linked = benchmark("linking.py", *files, "--rows", 500, "--mentions", 40)
    assert (accuracy["link_accuracy"], accuracy["linked_f1"], absent["null"]) == (100, 0, 100)
    assert len(cost["time_with_ids_to_without"]) == 3 and min(bare["peak_mb"], linked["peak_mb"]) > 0


def test_short_lists_score_each_version(tmp_path):
    (tmp_path / "gmb").mkdir()
    write_names(tmp_path / "gmb")
    (tmp_path / "gmb/names.tsv").rename(tmp_path / "gmb/kb.short.tsv")
    for name in ["train.gold.conll", "test.conll"]:
        (tmp_path / "gmb" / name).write_text(conll(range(108)), encoding="utf-8")
    arguments = ["--rows", "gmb", "--work", tmp_path / "work"]
    [row] = benchmark("short_lists.py", tmp_path, *arguments, SPANSTREAM__TRAINER__ENCODER="light")
    assert row["texts"] == 108 and row["versions"][-1]["f1"] >= row["untrained_f1"] > 0


def test_throughput_is_set_beside_bench():
    report = through_kafka("throughput", "--text-bytes", 200, "--messages", 200_000)
    assert report["messages_per_s"] > 0 and report["bench_messages_per_s"] > 0


def test_latency_is_timed_with_a_model(trained_model):
    report = through_kafka("latency", "--model", trained_model, "--seconds", 1)
    assert report["p50_ms"] > 0 and report["models_loaded"] == 1


def test_a_burst_is_timed(trained_model):
    shared = [ROOT / "sample/stream.txt", "--kb", ROOT / "kb/places.tsv", "--model", trained_model]
    flags = ["--brokers", required("SPANSTREAM_TEST_BROKERS"), "--roles", "tagger", "--phases", "1x0.01", "1x0.1"]
    calm, burst, whole = benchmark("overload.py", *shared, *flags)
    assert burst["rate"] > calm["rate"] and burst["longest_delay_s"] < 60
    assert (burst["shares"], whole["versions_live"]) == ({"model": 1}, 1)


def test_a_correction_is_timed():
    report = through_kafka("correction", "--seconds", 1, SPANSTREAM__TRAINER__ENCODER="light")
    assert report["answers"] > 0 and 0 < report["p50_ms"] <= report["max_ms"]


def test_feedback_gives_means_over_seeds(tmp_path):
    (tmp_path / "gmb").mkdir()
    sentences = conll(range(108)).split("\n\n")
    typed = [text.replace("-LOC", f"-LOC{number % 5}") for number, text in enumerate(sentences)]
    for name in ["train.gold.conll", "test.conll"]:
        (tmp_path / "gmb" / name).write_text("\n\n".join(typed), encoding="utf-8")
    arguments = ["--measure", "gmb", "--seeds", 2, "--jobs", 2, "--work", tmp_path]
    truth, default = benchmark("feedback.py", tmp_path, *arguments, SPANSTREAM__TRAINER__ENCODER="light")
    assert "--method truth" in truth["flags"] and "--method" not in default["flags"]
    assert truth["seeds"] == 2 and truth["f1"] > truth["first_f1"] and truth["standard_error"] >= 0
    assert "gap" not in truth and default["gap"] == pytest.approx(truth["f1"] - default["f1"], abs=0.02)


def test_the_grid_sets_each_method_beside_the_truth_of_its_row(tmp_path):
    methods = ["truth", "combined", "partial", "dr", "ips", "shown", "imputation", "vanilla"]
    # Kept runs, whose gaps to the truth of their row are `place` and `3 * place`.
    for unseen, (place, method), seed in itertools.product([0, 2, 4], enumerate(methods), [0, 1]):
        name = f"gmb-test-encoder-light-asked-given-unseen-{unseen}-method-{method}-{seed}.jsonl"
        f1 = 80 - unseen + 10 * seed - place * (1 + 2 * seed)
        (tmp_path / name).write_text(f'{{"f1": 20}}\n{{"f1": {f1}}}\n')
    rows = benchmark("feedback.py", tmp_path, "--measure", "grid", "--sets", "gmb", "--seeds", 2, "--work", tmp_path)
    assert [row["flags"].split()[-1] for row in rows] == methods * 3
    expected = [(None, None), *((2 * place, place) for place in range(1, len(methods)))]
    assert [(row.get("gap"), row.get("gap_error")) for row in rows] == expected * 3


def test_accuracy_gives_every_measure(tmp_path, tiny_encoder):
    for name in ["conll2003", "bc5cdr"]:
        (tmp_path / name).mkdir()
        write_names(tmp_path / name)
        (tmp_path / name / "names.tsv").rename(tmp_path / name / "kb.tsv")
        (tmp_path / name / "train.distant.conll").write_text(conll(range(108)) * 4, encoding="utf-8")
        (tmp_path / name / "test.conll").write_text(conll(range(0, 108, 7)), encoding="utf-8")
    quick = {"HEAD_LEARNING_RATE": "0.01", "AVERAGE_STEPS": "2", "BATCH_TEXTS": "4"}
    arguments = ["--sets", "conll2003", "bc5cdr", "--variants", "no-gce", "ce", "--passes", 2, "--work", tmp_path]
    variables = {f"SPANSTREAM__TRAINER__{key}": value for key, value in quick.items()}
    rows = benchmark("accuracy.py", tmp_path, *arguments, "--encoder", tiny_encoder, **variables)
    rows, modes = rows[:-8], rows[-8:]
    assert [row["mode"] for row in modes] == ["transformer", "cascade", "student", "light alone"] * 2
    assert all(row["f1"] > 50 and row["messages_per_s"] > 0 for row in modes)
    curve = ["curve"] * (1 + len(list(tmp_path.glob("curve-*/versions/0*"))))
    assert len(curve) > 1 and [row["measure"] for row in rows] == ["table"] * 2 + ["ablation"] * 2 + curve + ["shift"]
    assert rows[0]["f1"] == rows[0]["f1_as_typed"] == rows[1]["f1_with_list"] == rows[-1]["conll2003_after"] == 100
    for chart in ["curve.svg", "modes.svg"]:
        assert ElementTree.parse(tmp_path / chart).getroot().tag.endswith("svg")


def test_safety_gives_the_worst_fall_for_users_and_lists(tmp_path):
    (tmp_path / "bc5cdr").mkdir()
    write_names(tmp_path)
    (tmp_path / "names.tsv").rename(tmp_path / "bc5cdr/kb.tsv")
    for name in ["train.gold.conll", "dev.conll"]:
        (tmp_path / "bc5cdr" / name).write_text(conll(range(108)), encoding="utf-8")
    arguments = ["--measure", "users", "lists", "--only", "hostile", "bc5cdr", "--seeds", 1, "--work", tmp_path]
    hostile, listed = benchmark("safety.py", tmp_path, *arguments)
    assert (hostile["first_f1"], hostile["fall"]) == (100, 0)
    assert (listed["list_f1"], listed["fall"]) == (100, 0) and listed["versions"] > 0


def test_review_queue_gives_the_gain_of_each_order(tmp_path):
    (tmp_path / "bc5cdr").mkdir()
    write_names(tmp_path)
    (tmp_path / "names.tsv").rename(tmp_path / "bc5cdr/kb.tsv")
    for name in ["train.gold.conll", "test.conll"]:
        (tmp_path / "bc5cdr" / name).write_text(conll(range(108)), encoding="utf-8")
    arguments = ["--rows", "bc5cdr", "--answers", 20, "--seeds", 1, "--work", tmp_path]
    rows = benchmark("review_queue.py", tmp_path, *arguments)
    assert [(row["order"], row["first_f1"], row["gain"]) for row in rows] == [
        (order, 100, 0) for order in ["none", "newest", "queue"]
    ]
