#!/usr/bin/env python3
"""How long the stream's trainer takes to publish a model of a given F1, for one binary or several in turn.

FOLDER has kb.tsv, train.distant.conll, dev.conll and test.conll. Each version is scored without the list, and timed
from the start of `train --stream`. Prints a line of JSON for each binary and seed.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from common import TARGET, existing, positive, report, run


def measure(binary: Path, seed: int, store: Path, args: argparse.Namespace) -> None:
    source = ["--kb", args.folder / "kb.tsv", "--text", args.folder / "train.distant.conll"]
    flags: list[str | Path] = ["--stream", "--seed", str(seed), "--out", store]
    began = time.time()
    run(binary, "train", *source, *flags, SPANSTREAM__TRAINER__KEEP_VERSIONS="999")
    versions = []
    for version in sorted((store / "versions").glob("0*")):
        scores = json.loads(run(binary, "eval", "--json", "--model", version, args.folder / f"{args.split}.conll"))
        versions.append({"seconds": round(version.stat().st_mtime - began, 1), "f1": round(scores["f1"], 1)})
    seconds = next((version["seconds"] for version in versions if version["f1"] >= args.f1), None)
    report(binary=str(binary), seed=seed, seconds=seconds, versions=versions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("folder", type=existing)
    add("--f1", type=float, default=70.0)
    add("--split", choices=["dev", "test"], default="test")
    add("--seeds", type=positive, default=1)
    add("--spanstream", type=Path, nargs="+", default=[TARGET / "release/spanstream"], help="the binaries")
    args = parser.parse_args()
    for seed in range(args.seeds):
        for binary in args.spanstream:
            with tempfile.TemporaryDirectory() as folder:
                measure(binary, seed, Path(folder), args)


if __name__ == "__main__":
    main()
