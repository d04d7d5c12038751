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
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import TARGET, existing, positive, report, run

METHODS = ["combined", "partial", "dr", "ips", "shown", "imputation", "vanilla"]
TOP_K = {"conll2003": 1, "gmb": 2, "fewnerd": 5, "bc5cdr": 3}
UNSEEN = {"conll2003": [0, 1, 2], "gmb": [0, 2, 4], "fewnerd": [0, 3, 7]}
QUESTIONS = 2000
TRIALS = 100

Lines = list[dict[str, Any]]


@dataclass(frozen=True)
class Case:
    set: str
    flags: str
    truth: "Case | None" = None


def beside_truth(name: str, truth_flags: str, others: Iterable[str]) -> list[Case]:
    truth = Case(name, f"{truth_flags} --method truth")
    return [truth, *(Case(name, flags, truth) for flags in others)]


def target_rows(name: str, *variants: str, shared: str = "") -> list[Case]:
    shared = f"--unseen {UNSEEN[name][-1]} {shared}"
    return beside_truth(name, f"{shared}--asked given", (f"{shared}{flags}" for flags in ["--asked given", *variants]))


def grid_row(name: str, unseen: int) -> list[Case]:
    shared = f"--encoder light --asked given --unseen {unseen}"
    return beside_truth(name, shared, (f"{shared} --method {method}" for method in METHODS))


def cases(args: argparse.Namespace) -> dict[str, list[Case]]:
    listed = shlex.join(["--kb", str(args.data / "bc5cdr/kb.tsv"), "--model", str(args.list_model)])
    return {
        "conll2003": target_rows("conll2003", f"--asked emitted --trials {TRIALS}", "--asked emitted --wrong 0.1"),
        "gmb": target_rows("gmb"),
        "fewnerd": target_rows("fewnerd"),
        "fewnerd-4": target_rows("fewnerd", shared="--epochs 4 "),
        "bc5cdr": [Case("bc5cdr", f"{listed} --questions {QUESTIONS}")],
        "grid": [case for name in args.sets for unseen in UNSEEN[name] for case in grid_row(name, unseen)],
    }


def simulate(args: argparse.Namespace, case: Case, seed: int) -> Lines:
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


def mean_and_error(values: list[float]) -> tuple[float, float | None]:
    error = round(statistics.stdev(values) / len(values) ** 0.5, 2) if len(values) > 1 else None
    return round(statistics.mean(values), 2), error


def summarise(case: Case, seeds: list[dict[Case, Future[Lines]]]) -> None:
    runs = [seed[case].result() for seed in seeds]
    scores = [lines[-1]["f1"] for lines in runs]
    figures: dict[str, object] = {"first_f1": mean_and_error([lines[0]["f1"] for lines in runs])[0]}
    figures["f1"], figures["standard_error"] = mean_and_error(scores)
    if case.truth:
        # Seed by seed, since the seed picks the unseen types.
        gaps = [seed[case.truth].result()[-1]["f1"] - score for seed, score in zip(seeds, scores, strict=True)]
        figures["gap"], figures["gap_error"] = mean_and_error(gaps)
    intervals = [lines[-1]["acceptance"] for lines in runs if "acceptance" in lines[-1]]
    report(set=case.set, flags=case.flags, seeds=len(runs), **figures, **{"acceptance": intervals} if intervals else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, measures = parser.add_argument, ["conll2003", "gmb", "fewnerd", "fewnerd-4", "bc5cdr", "grid"]
    add("data", type=existing)
    add("--measure", nargs="+", choices=measures, default=measures)
    add("--sets", nargs="+", choices=UNSEEN, default=list(UNSEEN), help="for the grid")
    add("--seeds", type=positive, default=1, help="for the means and their standard errors")
    add("--split", choices=["dev", "test"], default="test")
    add("--list-model", type=Path, default=TARGET / "accuracy/table-bc5cdr", help="as accuracy.py trains it")
    add("--jobs", type=positive, default=1, help="runs side by side, each on one core")
    add("--work", type=Path, default=TARGET / "feedback", help="keeps each run's output")
    add("--spanstream", type=Path, default=TARGET / "release/spanstream", help="the binary")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    chosen = dict.fromkeys(case for measure in args.measure for case in cases(args)[measure])
    with ThreadPoolExecutor(args.jobs) as pool:
        # A seed at a time, so that a run which is cut short leaves whole tables.
        started = [{case: pool.submit(simulate, args, case, seed) for case in chosen} for seed in range(args.seeds)]
        try:
            for case in chosen:
                summarise(case, started)
        finally:
            # Or a failure would show only after hours of further runs.
            pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
