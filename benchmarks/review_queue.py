#!/usr/bin/env python3
"""What a few hundred answers gain in the order of the console's queue, and newest first.

DATA has the folders that the rows below name. A model learns the row's list, and a simulated reviewer then answers on
its entities. Each figure is a line of JSON. A run that --work already holds is not repeated.
"""

import argparse
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import TARGET, existing, positive, report, run

ROWS = {
    "bc5cdr": ("bc5cdr", "kb.tsv"),
    "conll2003": ("conll2003", "kb.tsv"),
    "bc5cdr-short": ("bc5cdr", "kb.short.tsv"),
    "conll2003-short": ("conll2003", "kb.short.tsv"),
    "gmb-short": ("gmb", "kb.short.tsv"),
}
# With no answers, the gain is that of further training on the list.
ORDERS = ["none", "newest", "queue"]


def part(path: Path, sentences: slice, work: Path) -> Path:
    kept = work / f"{sentences.start}-{sentences.stop}-{path.name}"
    kept.write_text("\n\n".join(path.read_text("utf-8").strip().split("\n\n")[sentences]) + "\n", "utf-8")
    return kept


def measure(args: argparse.Namespace, row: str) -> None:
    folder, work = args.data / ROWS[row][0], args.work / Path(args.encoder).name / row
    work.mkdir(parents=True, exist_ok=True)
    kb, model = folder / ROWS[row][1], args.model or work / "model"
    stream = part(folder / "train.gold.conll", slice(-args.sentences, None), work)
    scored = part(folder / f"{args.split}.conll", slice(args.scored_sentences), work)
    if not (model / "versions").exists():
        earlier = part(folder / "train.gold.conll", slice(args.sentences), work)
        epochs = ["--epochs", "6"] if args.encoder == "light" else []
        run(args.spanstream, "train", "--kb", kb, "--text", earlier, "--encoder", args.encoder, "--out", model, *epochs)

    def simulate(order: str, seed: int) -> tuple[float, float]:
        kept = work / f"{args.split}-{order}-{seed}.jsonl"
        if not kept.exists():
            flags = ["--questions", "0"] if order == "none" else ["--questions", str(args.answers), "--order", order]
            flags += ["--asked", "entities", "--user", "honest", "--points", "1", "--seed", str(seed), "--json"]
            files: list[str | Path] = ["--train", stream, "--test", scored, "--kb", kb, "--model", model]
            kept.write_text(run(args.spanstream, "simulate", *files, *flags, RAYON_NUM_THREADS="1"))
        first, *_, last = map(json.loads, kept.read_text().splitlines())
        return first["f1"], last["f1"] - first["f1"]

    with ThreadPoolExecutor(args.jobs) as pool:
        runs = {order: [pool.submit(simulate, order, seed) for seed in range(args.seeds)] for order in args.orders}
        for order, seeds in runs.items():
            gains = [seed.result()[1] for seed in seeds]
            first, gain = round(seeds[0].result()[0], 1), round(statistics.mean(gains), 2)
            report(row=row, order=order, first_f1=first, gain=gain, by_seed=[round(one, 1) for one in gains])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("data", type=existing)
    add("--rows", nargs="+", choices=ROWS, default=["bc5cdr", "conll2003"])
    add("--orders", nargs="+", choices=ORDERS, default=ORDERS)
    add("--encoder", default="light")
    add("--model", type=existing, help="that has learned the row's list, in place of training one")
    add("--split", choices=["dev", "test"], default="test")
    add("--answers", type=positive, default=300)
    add("--sentences", type=positive, default=2200, help="in the stream, and as many before it")
    add("--scored-sentences", type=positive, default=2000)
    add("--seeds", type=positive, default=3)
    add("--jobs", type=positive, default=1, help="runs side by side, each on one core")
    add("--work", type=Path, default=TARGET / "queue", help="keeps the models and each run's figures")
    add("--spanstream", type=Path, default=TARGET / "release/spanstream", help="the binary")
    args = parser.parse_args()
    for row in args.rows:
        measure(args, row)


if __name__ == "__main__":
    main()
