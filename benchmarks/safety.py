#!/usr/bin/env python3
"""Whether learning does harm: bad users, one honest user, unseen types, a watch list, and each list against itself.

DATA has the folders that the lists and trials below name. Everything is scored on the dev splits. Each figure is a line
of JSON. A run that --work already holds is not repeated.
"""

import argparse
import json
import shutil
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from common import TARGET, existing, positive, read_texts, report, run

BAD_USERS = {
    "hostile": ["hostile"],
    "hostile beside two honest": ["hostile", "honest", "honest"],
    "first key": ["first-key"],
    "random": ["random"],
    "not an entity": ["not-entity"],
}
# A set, the types shown, and how many the first model has not seen.
UNSEEN = [("conll2003", 1, 2), ("gmb", 2, 4), ("fewnerd", 5, 7)]
WATCH_LIST = {"watch-list/companies.csv": "COMPANY", "watch-list/countries.csv": "LOC"}
WATCH_LIST["watch-list/world-cities.csv"] = "LOC"
LISTS = {
    "bc5cdr": ("bc5cdr", "bc5cdr/kb.tsv"),
    "bc5cdr-short": ("bc5cdr", "bc5cdr/kb.short.tsv"),
    "medic": ("bc5cdr-abstracts", "bc5cdr-abstracts/medic.tsv"),
    "conll2003": ("conll2003", "conll2003/kb.tsv"),
    "conll2003-short": ("conll2003", "conll2003/kb.short.tsv"),
    "articles-short": ("conll2003-articles", "conll2003/kb.short.tsv"),
    "ec": ("ec", "ec/kb.tsv"),
    "gmb-short": ("gmb", "gmb/kb.short.tsv"),
    "spanish-short": ("spanish", "spanish/kb.short.tsv"),
    "watch-list": ("conll2003-articles", None),
}
EVERY_ROUND = 1000
Figures = dict[str, Any]
Flags = list[str | Path | int]


@dataclass
class Trials:
    args: argparse.Namespace

    def spanstream(self, *arguments: str | Path | int, binary: Path | None = None, **settings: str) -> str:
        variables = {f"SPANSTREAM__TRAINER__{key.upper()}": value for key, value in settings.items()}
        if self.args.jobs > 1:
            variables["RAYON_NUM_THREADS"] = "1"
        return run(binary or self.args.spanstream, *map(str, arguments), **variables)

    def is_light(self) -> bool:
        return bool(self.args.encoder == "light")

    def kept(self, name: str, measure: Callable[[], Figures]) -> Figures:
        path: Path = self.args.work / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(measure()))
        figures: Figures = json.loads(path.read_text())
        return figures

    def head(self, path: Path, most: int | None) -> Path:
        """The first sentences of a CoNLL file."""
        blocks = path.read_text(encoding="utf-8").strip().split("\n\n")[:most]
        part: Path = self.args.work / f"{path.parent.name}-{len(blocks)}-{path.name}"
        if not part.exists():
            draft = part.with_suffix(f".{id(blocks)}")
            draft.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
            draft.rename(part)
        return part

    def simulate(self, name: str, *flags: str | Path | int, binary: Path | None = None) -> Figures:
        folder = self.args.data / name
        files: Flags = ["--train", self.head(folder / "train.gold.conll", self.args.sentences)]
        files += ["--test", self.head(folder / "dev.conll", self.args.dev_sentences)]
        lines = self.spanstream("simulate", "--json", *files, *flags, binary=binary).splitlines()
        return {"first_f1": json.loads(lines[0])["f1"], **json.loads(lines[-1])}

    def list_model(self, seed: int) -> Path:
        """What BC5CDR's list has taught before any answer comes."""
        store: Path = self.args.work / f"list-model-{seed}"
        if not (store / "versions").exists():
            folder, passes = self.args.data / "bc5cdr", 4 if self.is_light() else 2
            flags: Flags = ["--kb", folder / "kb.tsv", "--text", folder / "train.gold.conll", "--epochs", passes]
            self.spanstream("train", "--out", store, "--encoder", self.args.encoder, "--seed", seed, *flags)
        return store

    def with_the_list(self, seed: int, users: list[str], *flags: str | int, binary: Path | None = None) -> Figures:
        start: Flags = ["--model", self.list_model(seed), "--kb", self.args.data / "bc5cdr/kb.tsv", "--seed", seed]
        named = [part for user in users for part in ["--user", user]]
        return self.simulate("bc5cdr", *start, *named, *flags, binary=binary)

    def bad_user(self, trial: str, seed: int) -> Figures:
        outcome = self.with_the_list(seed, BAD_USERS[trial], "--points", EVERY_ROUND)
        return {
            "first_f1": outcome["first_f1"],
            "f1": outcome["f1"],
            "fall": outcome["first_f1"] - outcome["lowest_f1"],
        }

    def honest_user(self, seed: int) -> Figures:
        flags = ["--wrong", "0.1", "--points", "1"]
        ours = self.with_the_list(seed, ["honest"], *flags)
        figures = {"gain": ours["f1"] - ours["first_f1"]}
        if self.args.before:
            # It may know no --user, and then has its crowd answer, on which no cap falls.
            theirs = self.with_the_list(seed, [], *flags, binary=self.args.before)
            figures["gain_before"] = theirs["f1"] - theirs["first_f1"]
        return figures

    def unseen_types(self, name: str, top_k: int, unseen: int, seed: int) -> Figures:
        flags = (
            f"--encoder {self.args.encoder} --asked given --top-k {top_k} --unseen {unseen} --points 1 --seed {seed}"
        )
        figures = {"f1": self.simulate(name, *flags.split())["f1"]}
        if self.args.before:
            figures["f1_before"] = self.simulate(name, *flags.split(), binary=self.args.before)["f1"]
        return figures

    def stream(self, name: str, seed: int, texts: Path, lists: list[str | Path]) -> tuple[Path, list[Path]]:
        """The store, and each version that a trainer has published in it."""
        store: Path = self.args.work / f"{name}-{seed}"
        shutil.rmtree(store, ignore_errors=True)
        store.mkdir()
        lines, size = [], 0
        for text in [row["text"] for row in read_rows(texts)] if texts.suffix == ".jsonl" else read_texts(texts):
            if (size := size + len(text.encode())) <= 1000 * self.args.kilobytes:
                lines.append(json.dumps({"text": text}))
        (store / "texts.jsonl").write_text("\n".join(lines))
        flags: Flags = ["--text", store / "texts.jsonl", "--encoder", self.args.encoder, "--seed", seed, "--out", store]
        passes = 8 if self.is_light() else 2
        try:
            self.spanstream(
                "train", "--stream", "--epochs", passes, *lists, *flags, skip_repeats="false", keep_versions="999"
            )
        except SystemExit as failure:
            if "no model has passed the gate" not in str(failure):
                raise
        return store, sorted((store / "versions").glob("0*"))

    def tag(self, flags: list[str | Path], texts: Path) -> list[Figures]:
        return [json.loads(line) for line in self.spanstream("tag", *flags, texts).split("\n")[:-1]]

    def one_list(self, name: str, seed: int) -> Figures:
        folder, path = self.args.data / LISTS[name][0], LISTS[name][1]
        lists: list[str | Path] = ["--kb", self.args.data / path] if path else []
        for part, listed_type in {} if path else WATCH_LIST.items():
            lists += ["--kb", self.args.data / part, "--type", listed_type]
        texts = next(
            filter(Path.exists, map(folder.joinpath, ["train.jsonl", "train.distant.conll", "train.gold.conll"]))
        )
        store, versions = self.stream(name, seed, texts, lists)
        ways = [lists, *([*lists, "--model", version] for version in versions)]
        figures: Figures = {"versions": len(versions)}
        if texts.suffix == ".jsonl":
            gold = read_rows(folder / "dev.jsonl")
            results = [self.tag(way, folder / "dev.jsonl") for way in ways]
            listed_types = {entity["type"] for result in results[0] for entity in result["entities"]}
            scores = [f1(tagged, gold, listed_types) for tagged in results]
            if not path:
                # The dev split has only a handful, so the articles that were not learned count too.
                gold += read_rows(texts)[len(read_rows(store / "texts.jsonl")) :]
                (store / "more.jsonl").write_text("\n".join(json.dumps({"text": row["text"]}) for row in gold))
                results = [self.tag(way, store / "more.jsonl") for way in ways]
                figures["true_companies"], figures["kept"] = companies_kept(results, gold)
        else:
            dev = self.head(folder / "dev.conll", self.args.dev_sentences)
            scores = [json.loads(self.spanstream("eval", "--json", *way, dev))["f1"] for way in ways]
        shutil.rmtree(store)
        return {"list_f1": scores[0], "f1": scores[-1], "fall": scores[0] - min(scores), **figures}


def read_rows(path: Path) -> list[Figures]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def f1(results: list[Figures], gold: list[Figures], listed_types: set[str]) -> float:
    """On the types that both the list and the gold labels have."""
    types = listed_types & {entity["type"] for row in gold for entity in row["entities"]}
    ours, true = (
        {
            (n, e["start"], e["end"], e["type"])
            for n, row in enumerate(rows)
            for e in row["entities"]
            if e["type"] in types
        }
        for rows in [results, gold]
    )
    return 200 * len(ours & true) / (len(ours) + len(true))


def companies_kept(results: list[list[Figures]], gold: list[Figures]) -> tuple[int, float]:
    """How many of the list's companies overlap a gold ORG, and the least share with which a version still has them."""

    def true_companies(tagged: list[Figures]) -> set[tuple[int, int, int, str]]:
        return {
            (number, entity["start"], entity["end"], " ".join(entity["kb_ids"]))
            for number, (result, row) in enumerate(zip(tagged, gold, strict=True))
            for entity in result["entities"]
            if entity["type"] == "COMPANY"
            and any(
                o["type"] == "ORG" and o["start"] < entity["end"] and entity["start"] < o["end"]
                for o in row["entities"]
            )
        }

    listed = true_companies(results[0])
    return len(listed), min(100 * len(listed & true_companies(tagged)) / len(listed) for tagged in results)


def rows(trials: Trials) -> dict[tuple[str, str], Callable[[int], Figures]]:
    every = {("users", name): partial(trials.bad_user, name) for name in BAD_USERS}
    every["honest", "a tenth of slips"] = partial(trials.honest_user)
    every |= {("unseen", row[0]): partial(trials.unseen_types, *row) for row in UNSEEN}
    every |= {("lists", name): partial(trials.one_list, name) for name in LISTS}
    only = trials.args.only
    return {key: row for key, row in every.items() if key[0] in trials.args.measure and (not only or key[1] in only)}


def summarise(seeds: list[Figures]) -> Figures:
    """The worst seed where a bound is at stake, and otherwise the mean."""
    combine: dict[str, Callable[[list[float]], float]] = {"fall": max, "kept": min}
    figures = {key: round(combine.get(key, statistics.mean)([seed[key] for seed in seeds]), 2) for key in seeds[0]}
    if "f1_before" in figures and len(seeds) > 1:
        gaps = [seed["f1"] - seed["f1_before"] for seed in seeds]
        figures["gap_error"] = round(statistics.stdev(gaps) / len(gaps) ** 0.5, 2)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, measures = parser.add_argument, ["users", "honest", "unseen", "lists"]
    add("data", type=existing)
    add("--measure", nargs="+", choices=measures, default=measures)
    add("--only", nargs="+", help="trials or lists, as the output names them")
    add("--encoder", default="light")
    add("--seeds", type=positive, default=3)
    add("--sentences", type=positive, help="the most in a simulated stream")
    add("--dev-sentences", type=positive, help="the most to score on")
    add("--kilobytes", type=positive, default=700, help="the most text that a list learns from")
    add("--before", type=existing, help="another binary, to set the honest user and the unseen types beside")
    add("--jobs", type=positive, default=1, help="runs side by side, each on one core")
    add("--work", type=Path, default=TARGET / "safety", help="keeps each run's figures")
    add("--spanstream", type=Path, default=TARGET / "release/spanstream", help="the binary")
    args = parser.parse_args()
    args.work = args.work / Path(args.encoder).name
    args.work.mkdir(parents=True, exist_ok=True)
    trials, seeds = Trials(args), range(args.seeds)
    with ThreadPoolExecutor(args.jobs) as pool:
        if {"users", "honest"} & set(args.measure):
            list(pool.map(trials.list_model, seeds))
        started = {
            key: [pool.submit(trials.kept, "-".join([*key, str(seed)]), partial(row, seed)) for seed in seeds]
            for key, row in rows(trials).items()
        }
        try:
            for (measure, trial), runs in started.items():
                report(measure=measure, trial=trial, seeds=args.seeds, **summarise([one.result() for one in runs]))
        finally:
            # Or a failure would show only after all further runs.
            pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
