"""The benchmarks that need no PyTorch run to their end, at a size too small to measure anything."""

import json
import subprocess
import sys

import pytest
from harness import ROOT, TIMEOUT, command, environment, required

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


def benchmark(script, *arguments):
    line = [sys.executable, ROOT / "benchmarks" / script, *map(str, arguments), "--spanstream", *command()]
    done = subprocess.run(line, env=environment(), stdout=subprocess.PIPE, check=True, timeout=TIMEOUT)
    return [json.loads(line) for line in done.stdout.splitlines()]


def through_kafka(measure, *arguments):
    shared = [ROOT / "sample/stream.txt", "--kb", ROOT / "kb/places.tsv"]
    return benchmark("pipeline.py", measure, *shared, "--brokers", required("SPANSTREAM_TEST_BROKERS"), *arguments)[0]


def test_the_large_list_finds_names_with_and_without_case():
    exact, caseless = benchmark("large_list.py", ROOT / "sample/stream.txt", "--rows", 3000, "--megabytes", 1)
    assert (exact["ignore_case"], caseless["ignore_case"]) == (False, True)
    assert exact["names_per_message"] > 0 and caseless["names_per_message"] > 0


def test_throughput_is_set_beside_bench():
    report = through_kafka("throughput", "--text-bytes", 200, "--messages", 200_000)
    assert report["messages_per_s"] > 0 and report["bench_messages_per_s"] > 0


def test_latency_is_timed_with_a_model(trained_model):
    report = through_kafka("latency", "--model", trained_model, "--seconds", 1)
    assert report["p50_ms"] > 0 and report["models_loaded"] == 1
