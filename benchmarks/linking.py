#!/usr/bin/env python3
"""How often mentions get the right id, and what linking costs. Each figure is a line of JSON.

GOLD is JSON Lines whose entities have `kb_ids`, and LIST has the columns surface, type and id, with tabs between.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import large_list
from common import TARGET, bench, existing, positive, report, run, tagger_flags, write_texts

FOLDS = 10
MENTIONS_PER_TEXT = 20


def read_rows(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text("utf-8").split("\n")[1:] if line]


def write_rows(path: Path, rows: Iterable[list[str]]) -> Path:
    return write_texts(path, ["surface\ttype\tid", *map("\t".join, rows)])


def read_gold(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def evaluate(args: argparse.Namespace, kb: Path, gold: Path, model: Path | None = None) -> Any:
    types = ",".join({row[1] for row in read_rows(args.list)})
    return json.loads(run(args.spanstream, "eval", "--json", "--only-type", types, *tagger_flags(model, kb), gold))


def percent(part: int, whole: int) -> float:
    return round(100 * part / max(whole, 1), 1)


def accuracy(args: argparse.Namespace, _: Path) -> None:
    for model in [None, *filter(None, [args.model])]:
        scores = evaluate(args, args.list, args.gold, model)
        given = scores["links"]["given"]
        report(
            with_model=model is not None,
            **{key: round(scores[key], 1) for key in ["f1", "linked_precision", "linked_f1", "link_accuracy"]},
            given_precision=percent(given["correct"], given["linked"]),
            given_precision_from_0_9=percent(given["sure_correct"], given["sure"]),
        )


def absent(args: argparse.Namespace, work: Path) -> None:
    """Takes out each tenth of the entries in turn, and links the gold spans of that tenth."""
    rows, counts, shares = read_rows(args.list), Counter[str](), []
    ids = {row[2] for row in rows}
    for fold in range(FOLDS):
        gone = {one for one in ids if zlib.crc32(one.encode()) % FOLDS == fold}
        texts = read_gold(args.gold)
        for entity in (entity for text in texts for entity in text["entities"]):
            entity["kb_ids"] = entity["kb_ids"] if gone.issuperset(entity["kb_ids"]) else []
        kb = write_rows(work / "rest.tsv", (row for row in rows if row[2] not in gone))
        if links := evaluate(args, kb, write_texts(work / "gone.jsonl", map(json.dumps, texts))).get("links"):
            counts.update(mentions=links["gold"], null=links["gold"] - links["given"]["linked"])
            shares.append(percent(links["gold"] - links["given"]["linked"], links["gold"]))
    report(absent_mentions=counts["mentions"], null=percent(counts["null"], counts["mentions"]), by_tenth=shares)


def cost(args: argparse.Namespace, work: Path) -> None:
    """Tags with the list as it is and without its ids, in turns."""
    texts = write_texts(work / "texts.jsonl", (json.dumps({"text": one["text"]}) for one in read_gold(args.gold)))
    bare = write_rows(work / "bare.tsv", (row[:2] for row in read_rows(args.list)))

    def seconds(kb: Path) -> float:
        return bench(args.spanstream, texts, *tagger_flags(args.model, kb), "--limit", "100")["seconds"]

    report(time_with_ids_to_without=[round(seconds(args.list) / seconds(bare), 3) for _ in range(3)])


def large(args: argparse.Namespace, work: Path) -> None:
    """Names of one type, made of the gold texts' words. Each mention is one of them with two letters swapped."""
    large_list.write_list(work / "large.tsv", [one["text"] for one in read_gold(args.gold)], args.rows)
    rows, draw = [[name, "T", one] for name, _, one in read_rows(work / "large.tsv")], random.Random(0)
    texts = []
    for _ in range(args.mentions // MENTIONS_PER_TEXT):
        text, entities = "", []
        for name, _, one in draw.sample(rows, MENTIONS_PER_TEXT):
            at = draw.randrange(len(name))
            slipped = (name[:at] + name[at : at + 2][::-1] + name[at + 2 :]).strip()
            entities.append({"start": len(text), "end": len(text) + len(slipped), "type": "T", "kb_ids": [one]})
            text += f"{slipped}\n"
        texts.append({"text": text, "entities": entities})
    gold, first = write_texts(work / "slips.jsonl", map(json.dumps, texts)), work / "first.jsonl"
    write_texts(first, [json.dumps(texts[0])])
    linked, bare = write_rows(work / "large.tsv", rows), write_rows(work / "bare.tsv", (row[:2] for row in rows))

    def seconds(gold: Path) -> float:
        began = time.perf_counter()
        run(args.spanstream, "eval", "--json", "--kb", linked, gold)
        return time.perf_counter() - began

    each = statistics.median((seconds(gold) - seconds(first)) / args.mentions for _ in range(3))
    report(rows=args.rows, ms_per_mention=round(1000 * each, 3))
    for kb in [bare, linked]:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as apart:
            loading, peak = apart.submit(large_list.load, args.spanstream, ["--kb", str(kb)], first).result()
        report(with_ids=kb == linked, load_seconds=round(loading, 1), peak_mb=round(peak * 1024 / 1e6))


MEASURES = {"accuracy": accuracy, "absent": absent, "cost": cost, "large": large}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("gold", type=existing)
    add("list", type=existing)
    add("--model", type=existing)
    add("--measure", nargs="+", choices=MEASURES, default=list(MEASURES))
    add("--rows", type=positive, default=1_000_000, help="of the large list")
    add("--mentions", type=positive, default=20_000, help="that are linked to it")
    add("--spanstream", type=Path, default=TARGET / "release/spanstream", help="the binary")
    args = parser.parse_args()
    for name in args.measure:
        with tempfile.TemporaryDirectory() as work:
            MEASURES[name](args, Path(work))


if __name__ == "__main__":
    main()
