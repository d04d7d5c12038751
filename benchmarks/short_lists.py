#!/usr/bin/env python3
"""Accuracy from twenty names a type, from a catalogue on whole abstracts, and from a pretrained model alone.

DATA has the folders that the rows below name. Training reads only the texts. Each figure is a line of JSON. A model
that --work already holds is not trained again.
"""

import argparse
import json
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import TARGET, existing, positive, read_texts, report, run

PRETRAINED = "dslim/bert-base-NER"
SANTA = ["memory", "focal", "contrast", "gce", "sparsity", "mixup", "neighbours"]
WITHOUT = {"nothing": [], "santa": SANTA, "bootstrap": ["bootstrap"]}


@dataclass
class Row:
    folder: str
    # Within DATA. Without one, the labels are the pretrained model's.
    names: str | None
    only_type: str | None = None


ROWS = {
    "conll2003": Row("conll2003", "conll2003/kb.short.tsv"),
    "articles": Row("conll2003-articles", "conll2003/kb.short.tsv"),
    "bc5cdr": Row("bc5cdr", "bc5cdr/kb.short.tsv"),
    "spanish": Row("spanish", "spanish/kb.short.tsv"),
    "gmb": Row("gmb", "gmb/kb.short.tsv"),
    "medic": Row("bc5cdr-abstracts", "bc5cdr-abstracts/medic.tsv", "Disease"),
    "wikigold": Row("wikigold", None),
}


def write_sample(folder: Path, kilobytes: int, path: Path) -> int:
    """Writes random training texts, and returns their number. Sentences stay CoNLL columns, all with the tag O."""
    if (folder / "train.jsonl").exists():
        texts = [json.loads(line)["text"] for line in (folder / "train.jsonl").read_text("utf-8").split("\n") if line]
    else:
        texts = read_texts(folder / "train.gold.conll")
    random.Random(0).shuffle(texts)
    size = 0
    texts = [text for text in texts if (size := size + len(text.encode())) <= 1000 * kilobytes]
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    else:
        path.write_text("".join("\tO\n".join(text.split(" ")) + "\tO\n\n" for text in texts), encoding="utf-8")
    return len(texts)


def measure(args: argparse.Namespace, name: str) -> dict[str, Any]:
    row, work = ROWS[name], args.work / "-".join([name, str(args.kilobytes), args.without, str(args.stream)])
    folder = args.data / row.folder
    suffix = ".jsonl" if (folder / "train.jsonl").exists() else ".conll"
    variables = {f"SPANSTREAM__TRAINER__PARTS__{part.upper()}": "false" for part in WITHOUT[args.without]}
    variables |= {"RAYON_NUM_THREADS": "1"} if args.jobs > 1 else {}
    source = ["--kb", args.data / row.names] if row.names else ["--pretrained", PRETRAINED]
    if not (work / "run.json").exists():
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        texts = write_sample(folder, args.kilobytes, work / f"texts{suffix}")
        flags = ["--text", work / f"texts{suffix}", "--out", work / "model"]
        flags += ["--stream", "--epochs", str(args.stream)] if args.stream else []
        every_version = {"SPANSTREAM__TRAINER__KEEP_VERSIONS": "999", "SPANSTREAM__TRAINER__SKIP_REPEATS": "false"}
        began = time.time()
        run(args.spanstream, "train", *source, *flags, **variables, **every_version)
        versions = sorted((work / "model/versions").glob("0*"))
        minutes = {path.name: round((path.stat().st_mtime - began) / 60, 1) for path in versions}
        (work / "run.json").write_text(json.dumps({"texts": texts, "minutes": minutes}))

    def score(*flags: str | Path) -> dict[str, float]:
        only = ["--only-type", row.only_type] if row.only_type else []
        gold = folder / f"{args.split}{suffix}"
        scores = json.loads(run(args.spanstream, "eval", "--json", *source, *flags, *only, gold, **variables))
        return {key: round(scores[key], 1) for key in ["precision", "recall", "f1", "calibration_error"]}

    trained = json.loads((work / "run.json").read_text())
    versions = [
        {"minutes": minutes, **score("--model", work / "model/versions" / version)}
        for version, minutes in trained["minutes"].items()
    ]
    return {"row": name, "texts": trained["texts"], "untrained_f1": score()["f1"], "versions": versions}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("data", type=existing)
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    add("--split", choices=["dev", "test"], default="test")
    add("--kilobytes", type=positive, default=470, help="the most text to train on: 6,000 of CoNLL's sentences")
    add("--without", choices=WITHOUT, default="nothing", help="parts of training to switch off")
    add("--stream", type=int, default=0, metavar="PASSES", help="train as the pipeline does, and score each version")
    add("--jobs", type=positive, default=1, help="runs side by side, each on one core")
    add("--work", type=Path, default=TARGET / "short-lists", help="keeps the models")
    add("--spanstream", type=Path, default=TARGET / "release/spanstream", help="the binary")
    args = parser.parse_args()
    with ThreadPoolExecutor(args.jobs) as pool:
        for figures in pool.map(lambda name: measure(args, name), args.rows):
            report(**figures)


if __name__ == "__main__":
    main()
