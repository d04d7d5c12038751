#!/usr/bin/env python3
"""Learning from a simulated user: the default method beside `truth`, answers on top of a list, and the paper's grid.

DATA has the folders conll2003, gmb, fewnerd and bc5cdr, each with train.gold.conll, dev.conll and test.conll. BC5CDR
also needs kb.tsv. Each figure is a line of JSON. A run that --work already holds is not repeated.
"""

import argparse
import json
import shlex
import statistics
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import TARGET, existing, positive, report, run

METHODS = ["truth", "combined", "partial", "dr", "ips", "shown", "imputation", "vanilla"]
TOP_K = {"conll2003": 1, "gmb": 2, "fewnerd": 5, "bc5cdr": 3}
UNSEEN = {"conll2003": [0, 1, 2], "gmb": [0, 2, 4], "fewnerd": [0, 3, 7]}
QUESTIONS = 2000
TRIALS = 100


@dataclass(frozen=True)
class Case:
    set: str
    flags: str


def versus_truth(name: str, *variants: str, shared: str = "") -> list[Case]:
    shared = f"--unseen {UNSEEN[name][-1]} {shared}"
    return [Case(name, f"{shared}{flags}") for flags in ["--asked given --method truth", "--asked given", *variants]]


def cases(args: argparse.Namespace) -> dict[str, list[Case]]:
    listed = shlex.join(["--kb", str(args.data / "bc5cdr/kb.tsv"), "--model", str(args.list_model)])
    return {
        "conll2003": versus_truth("conll2003", f"--asked emitted --trials {TRIALS}", "--asked emitted --wrong 0.1"),
        "gmb": versus_truth("gmb"),
        "fewnerd": versus_truth("fewnerd"),
        "fewnerd-4": versus_truth("fewnerd", shared="--passes 4 "),
        "bc5cdr": [Case("bc5cdr", f"{listed} --questions {QUESTIONS}")],
        "grid": [
            Case(name, f"--encoder light --asked given --unseen {unseen} --method {method}")
            for name, counts in UNSEEN.items()
            for unseen in counts
            for method in METHODS
        ],
    }


def simulate(args: argparse.Namespace, case: Case, seed: int) -> list[dict[str, Any]]:
    """The first model's point, the last one's, and the outcome."""
    words = [word.lstrip("-") for word in shlex.split(case.flags) if "/" not in word]
    saved: Path = args.work / f"{'-'.join([case.set, args.split, *words, str(seed)])}.jsonl"
    if not saved.exists():
        folder = args.data / case.set
        flags = ["--train", folder / "train.gold.conll", "--test", folder / f"{args.split}.conll", "--json"]
        flags += [*shlex.split(case.flags), "--top-k", str(TOP_K[case.set]), "--seed", str(seed), "--points", "1"]
        saved.write_text(
            run(args.spanstream, "simulate", *flags, **{"RAYON_NUM_THREADS": "1"} if args.jobs > 1 else {})
        )
    return [json.loads(line) for line in saved.read_text().splitlines()]


def summarise(case: Case, runs: list[list[dict[str, Any]]]) -> None:
    def mean(values: Iterable[float]) -> float:
        return round(statistics.mean(values), 2)

    scores = [lines[-1]["f1"] for lines in runs]
    error = round(statistics.stdev(scores) / len(scores) ** 0.5, 2) if len(scores) > 1 else None
    figures = {"first_f1": mean(lines[0]["f1"] for lines in runs), "f1": mean(scores), "standard_error": error}
    intervals = [lines[-1]["acceptance"] for lines in runs if "acceptance" in lines[-1]]
    report(set=case.set, flags=case.flags, seeds=len(runs), **figures, **{"acceptance": intervals} if intervals else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, measures = parser.add_argument, ["conll2003", "gmb", "fewnerd", "fewnerd-4", "bc5cdr", "grid"]
    add("data", type=existing)
    add("--measure", nargs="+", choices=measures, default=measures)
    add("--seeds", type=positive, default=1, help="for the means and their standard errors")
    add("--split", choices=["dev", "test"], default="test")
    add("--list-model", type=Path, default=TARGET / "accuracy/table-bc5cdr", help="as accuracy.py trains it")
    add("--jobs", type=positive, default=1, help="runs side by side, each on one core")
    add("--work", type=Path, default=TARGET / "feedback", help="keeps each run's output")
    add("--spanstream", type=Path, default=TARGET / "release/spanstream", help="the binary")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    chosen = [case for measure in args.measure for case in cases(args)[measure]]
    with ThreadPoolExecutor(args.jobs) as pool:
        # A seed at a time, so that a run which is cut short leaves whole tables.
        started = [{case: pool.submit(simulate, args, case, seed) for case in chosen} for seed in range(args.seeds)]
        for case in chosen:
            summarise(case, [of_seed[case].result() for of_seed in started])


if __name__ == "__main__":
    main()
