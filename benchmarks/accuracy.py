#!/usr/bin/env python3
"""Accuracy from distant labels: the table, an ablation, F1 over repeated passes, a change of topic, and modes.

DATA has a folder for each set, with train.distant.conll, dev.conll and test.conll; BC5CDR also needs kb.tsv.
Each figure is a line of JSON. A run that --work already holds is not repeated.
"""

import argparse
import json
import random
import re
import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from common import TARGET, bench, existing, positive, report, run
from plot import line_chart, speed_chart

SETS = ["conll2003", "bc5cdr", "ec", "wikigold", "webpage"]
ENCODERS = {"ec": "google-bert/bert-base-chinese"}
LISTED = {"bc5cdr"}
BEYOND_SANTA = ["readings", "swaps", "disguises", "calibration"]
ABLATIONS = {
    "all": [],
    "no-memory": ["memory"],
    "no-focal": ["focal"],
    "no-contrast": ["contrast"],
    "no-gce": ["gce", "sparsity"],
    "no-mixup": ["mixup"],
    "no-neighbours": ["neighbours"],
    "no-santa": ["memory", "focal", "contrast", "gce", "sparsity", "mixup", "neighbours"],
    "no-teacher": ["teacher"],  # It starts only after 4,000 texts.
    "no-swaps": ["swaps"],  # They need a list.
    "santa-alone": BEYOND_SANTA,
    "ce": [],
}

TURNS = 3

Job = Callable[[], None]


def sentences(path: Path) -> list[str]:
    return [block.strip("\n") for block in path.read_text(encoding="utf-8").split("\n\n") if block.strip()]


def write_sentences(path: Path, blocks: list[str]) -> Path:
    path.write_text("".join(f"{block}\n\n" for block in blocks), encoding="utf-8")
    return path


def as_typed(tokens: list[str], is_chinese: bool) -> tuple[str, list[tuple[int, int]]]:
    """The tokens as running text, and where each stands in it. EC writes a real space as ▁."""
    text, places = "", []
    for before, token in zip(["", *tokens], tokens, strict=False):
        is_closed = re.fullmatch(r"[.,;:!?%)\]]+|'\w{0,2}|n't", token) or before in {"", "(", "[", "$"}
        text += "" if is_chinese or is_closed else " "
        places.append((len(text), len(text) + len(token)))
        text += token.replace("▁", " ") if is_chinese else token
    return text, places


def names(tags: list[str], places: list[tuple[int, int]]) -> set[tuple[int, int, str]]:
    found: list[tuple[int, int, str]] = []
    for tag, (start, end) in zip(tags, places, strict=True):
        if tag != "O":
            found.append((found.pop()[0] if tag[0] == "I" else start, end, tag[2:]))
    return set(found)


@dataclass
class Bench:
    args: argparse.Namespace

    def spanstream(self, *arguments: str | Path, **settings: str) -> str:
        variables = {f"SPANSTREAM__TRAINER__{key.upper()}": value for key, value in settings.items()}
        if self.args.jobs > 1:
            variables["RAYON_NUM_THREADS"] = "1"
        return run(self.args.spanstream, *arguments, **variables)

    def training(self, name: str, count: int | None) -> list[str]:
        """A sample of the set's training sentences, or all."""
        blocks = sentences(self.args.data / name / "train.distant.conll")
        return random.Random(0).sample(blocks, min(count, len(blocks))) if count else blocks

    def train(self, run_name: str, name: str, blocks: list[str], *flags: str, **settings: str) -> tuple[Path, float]:
        """The store, and the minutes that training took."""
        store: Path = self.args.work / "-".join([run_name, *re.findall(r"\w+", self.args.encoder or "")])
        if not (store / "minutes").exists():
            shutil.rmtree(store, ignore_errors=True)
            store.mkdir(parents=True)
            source: list[str | Path] = ["--labels", write_sentences(store / "train.conll", blocks)]
            if name in LISTED:
                source[:1] = ["--kb", self.args.data / name / "kb.tsv", "--text"]
            if (encoder := self.args.encoder or ENCODERS.get(name)) and "--encoder" not in flags:
                source += ["--encoder", encoder]
            began = time.monotonic()
            self.spanstream("train", "--out", store, *source, *flags, **settings)
            (store / "minutes").write_text(f"{(time.monotonic() - began) / 60:.1f}")
        return store, float((store / "minutes").read_text())

    def gold(self, name: str) -> Path:
        return Path(self.args.data / name / f"{self.args.split}.conll")

    def score(self, model: Path, name: str, *flags: str | Path) -> dict[str, float]:
        scores = json.loads(self.spanstream("eval", "--json", "--model", model, *flags, self.gold(name)))
        return {key: round(scores[key], 2) for key in ["precision", "recall", "f1", "calibration_error"]}

    def f1_as_typed(self, model: Path, name: str) -> float:
        texts, gold = [], []
        for block in sentences(self.gold(name)):
            rows = [row.split() for row in block.split("\n")]
            text, places = as_typed([row[0] for row in rows], name == "ec")
            texts.append(json.dumps({"text": text}))
            gold.append(names([row[-1] for row in rows], places))
        (model / "typed.jsonl").write_text("\n".join(texts))
        results = map(json.loads, self.spanstream("tag", "--model", model, model / "typed.jsonl").split("\n")[:-1])
        found = [{(e["start"], e["end"], e["type"]) for e in result["entities"]} for result in results]
        right = sum(len(ours & true) for ours, true in zip(found, gold, strict=True))
        return round(200 * right / sum(map(len, found + gold)), 2)

    def versions(self, store: Path) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.spanstream("model", "list", "--json", "--store", store).splitlines()]

    def table_row(self, name: str) -> None:
        store, minutes = self.train(f"table-{name}", name, self.training(name, None))
        figures = self.score(store, name)
        if name in LISTED:
            figures["f1_with_list"] = self.score(store, name, "--kb", self.args.data / name / "kb.tsv")["f1"]
        if name in {"conll2003", "ec"}:
            figures["f1_as_typed"] = self.f1_as_typed(store, name)
        report(measure="table", set=name, minutes=minutes, jobs=self.args.jobs, **figures)

    def ablation_row(self, variant: str) -> None:
        name, method = self.args.sets[0], "ce" if variant == "ce" else "santa"
        if variant == "no-swaps" and name not in LISTED:
            return
        blocks, off = self.training(name, self.args.texts), {f"parts__{part}": "false" for part in ABLATIONS[variant]}
        flags = ["--method", method, "--epochs", str(self.args.passes or 1)]
        store, _ = self.train(f"ablation-{name}-{len(blocks)}-{flags[-1]}-{variant}", name, blocks, *flags, **off)
        report(measure="ablation", set=name, variant=variant, **self.score(store, name))

    def curve(self) -> None:
        """Every version that the pipeline's trainer publishes, with no rest and no check for repeats."""
        name, passes = self.args.sets[0], self.args.passes or 10
        blocks, flags = self.training(name, self.args.texts), ["--stream", "--epochs", str(passes)]
        settings = {"rest": "false", "skip_repeats": "false", "keep_versions": "1000"}
        store, _ = self.train(f"curve-{name}-{len(blocks)}-{passes}", name, blocks, *flags, **settings)
        points, best, fall = [], 0.0, 0.0
        for card in self.versions(store):
            f1 = self.score(store / "versions" / card["version"], name)["f1"]
            best = max(best, f1)
            fall = max(fall, best - f1)
            points.append((card["new_texts"] / len(blocks), f1))
            report(measure="curve", set=name, passes=round(points[-1][0], 2), f1=f1)
        report(measure="curve", set=name, best=best, largest_fall=round(fall, 2))
        # The last version is served to the end.
        chart = line_chart([*points, (passes, points[-1][1])], f"passes over {len(blocks):,} sentences", "F1")
        (self.args.work / "curve.svg").write_text(chart)

    def models_of_modes(self, name: str) -> dict[str, tuple[Path, float]]:
        blocks, light = self.training(name, None), ["--encoder", "light"]
        teacher = self.train(f"table-{name}", name, blocks)
        light += ["--epochs", str(self.args.passes)] if self.args.passes else []
        student = self.train(f"student-{name}", name, blocks, *light, "--teacher", str(teacher[0]))
        alone = self.train(f"light-{name}", name, blocks, *light)
        return {"transformer": teacher, "cascade": student, "student": student, "light alone": alone}

    def modes(self) -> None:
        """F1 against speed. The modes take turns at `bench`, on all cores."""
        chart: dict[str, list[tuple[float, float, str]]] = {}
        for name in self.args.sets:
            models, turns = self.models_of_modes(name), []
            flags = {mode: ["--cascade"] * (mode == "cascade") for mode in models}
            for _ in range(TURNS):
                timed = {mode: ["--model", str(store), *flags[mode]] for mode, (store, _) in models.items()}
                turns.append({mode: bench(self.args.spanstream, self.gold(name), *timed[mode]) for mode in models})
            for mode, (store, minutes) in models.items():
                speeds = [(turn[mode]["messages_per_s"], turn["transformer"]["messages_per_s"]) for turn in turns]
                speed, figures = statistics.median(ours for ours, _ in speeds), self.score(store, name, *flags[mode])
                times = round(statistics.median(ours / base for ours, base in speeds), 1)
                figures |= {"messages_per_s": round(speed), "times": times, "minutes": minutes}
                report(measure="modes", set=name, mode=mode, **figures)
                chart.setdefault(name, []).append((speed, figures["f1"], mode))
        (self.args.work / "modes.svg").write_text(speed_chart(chart, "messages a second", "F1"))

    def shift(self) -> None:
        """CoNLL, and then as many words of BC5CDR, through one trainer."""
        news = self.training("conll2003", self.args.texts)
        source, words = self.training("bc5cdr", None), sum(block.count("\n") + 1 for block in news)
        abstracts: list[str] = []
        while words > 0:
            abstracts.append(source[len(abstracts) % len(source)])
            words -= abstracts[-1].count("\n") + 1
        store, minutes = self.train(f"shift-{len(news)}", "conll2003", news, "--stream", keep_versions="1000")
        if not (store / "before").exists():
            # Cut short from here on, the run starts again from the first topic.
            (store / "minutes").unlink()
            before = self.versions(store)[-1]["version"]
            flags: list[str | Path] = ["--stream", "--labels", write_sentences(store / "then.conll", abstracts)]
            self.spanstream("train", "--out", store, *flags, keep_versions="1000", skip_repeats="false")
            (store / "before").write_text(before)
            (store / "minutes").write_text(str(minutes))
        earlier = store / "versions" / (store / "before").read_text()
        figures = {"conll2003_before": self.score(earlier, "conll2003")["f1"]}
        figures |= {f"{name}_after": self.score(store, name)["f1"] for name in ["conll2003", "bc5cdr"]}
        report(measure="shift", conll2003_texts=len(news), bc5cdr_texts=len(abstracts), **figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, measures = parser.add_argument, ["table", "ablation", "curve", "shift", "modes"]
    add("data", type=existing)
    add("--measure", nargs="+", choices=measures, default=measures)
    add(
        "--sets", nargs="+", default=SETS, help="for the table and the modes; the ablation and the curve take the first"
    )
    add("--variants", nargs="+", choices=ABLATIONS, default=list(ABLATIONS), help="for the ablation")
    add("--texts", type=positive, help="training sentences, except in the table [default: all]")
    add("--passes", type=positive, help="of the ablation, the curve and light models [default: 1, 10, usual]")
    add("--split", choices=["dev", "test"], default="test")
    add("--encoder", help="instead of the defaults")
    add("--jobs", type=positive, default=1, help="runs side by side, each on one core")
    add("--work", type=Path, default=TARGET / "accuracy", help="keeps the models, and gets the charts")
    add("--spanstream", type=Path, default=TARGET / "release/spanstream", help="the binary")
    runs = Bench(parser.parse_args())
    jobs: dict[str, list[Job]] = {
        "table": [partial(runs.table_row, name) for name in runs.args.sets],
        "ablation": [partial(runs.ablation_row, variant) for variant in runs.args.variants],
        "curve": [runs.curve],
        "shift": [runs.shift],
    }
    with ThreadPoolExecutor(runs.args.jobs) as pool:
        for started in [pool.submit(job) for measure in runs.args.measure for job in jobs.get(measure, [])]:
            started.result()
        # Last, since they share the table's models and are timed on a quiet machine.
        if "modes" in runs.args.measure:
            list(pool.map(runs.models_of_modes, runs.args.sets))
            runs.modes()


if __name__ == "__main__":
    main()
