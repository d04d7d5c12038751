#!/usr/bin/env python3
"""How fast PyTorch, ONNX Runtime and OpenVINO run a bare encoder, alone or in turns with `spanstream bench`.

The peers get their best case: texts are tokenised and sorted by length beforehand, and there is no span head.
Prints one JSON object for each engine, with the medians of the runs. Padding does not count as tokens.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import common
import engines
import torch
from transformers import AutoTokenizer, PreTrainedTokenizerBase

ENGINES = ["onnx-int8", "openvino-int8", "openvino-bf16", "torch-f32", "torch-bf16", "train-f32", "train-bf16"]
TRAINING_TEXTS = 32
WARM_UP_BATCHES = 2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    common.add_shared_arguments(parser)
    add = parser.add_argument
    add("--encoder", default="distilbert/distilroberta-base", help="a name on Hugging Face, or a folder")
    add("--engines", nargs="+", choices=ENGINES, default=["onnx-int8"])
    add("--limit", type=common.positive, default=1000, help="how many texts")
    add("--long", action="store_true", help="join sentences into texts of 300 to 500 tokens")
    add("--budget", type=common.positive, default=1024, help="padded tokens in a batch of inference")
    add("--runs", type=common.positive, default=3)
    add("--threads", type=common.positive, default=len(os.sched_getaffinity(0)), help="for both sides")
    add("--exports", type=Path, default=common.TARGET / "onnx", help="where exported models are kept")
    add("--model", type=common.existing, help="take turns with spanstream on this model of the same encoder")
    add("--kb", type=common.existing, help="a list for spanstream to match as well")
    args = parser.parse_args()
    if args.model and any(name.startswith("train") for name in args.engines):
        parser.error("--model compares inference, so it does not go with a train engine")
    return args


def joined(sentences: list[str], tokenizer: PreTrainedTokenizerBase) -> Iterator[str]:
    goals = itertools.cycle(range(300, 500, 40))
    text, goal = "", next(goals)
    for sentence in sentences:
        text = f"{text} {sentence}".strip()
        if (tokens := len(tokenizer(text)["input_ids"])) >= goal:
            if tokens <= 500:
                yield text
            text, goal = "", next(goals)


def grouped(rows: list[list[int]], training: bool, budget: int) -> Iterator[list[list[int]]]:
    group: list[list[int]] = []
    for row in sorted(rows, key=len):
        if len(group) == TRAINING_TEXTS if training else group and (len(group) + 1) * len(row) > budget:
            yield group
            group = []
        group.append(row)
    yield group


def seconds_for(engine: engines.Engine, batches: list[engines.Batch], device: str) -> float:
    began = time.perf_counter()
    for batch in batches:
        engine(batch)
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def measure(name: str, args: argparse.Namespace, tokenizer: PreTrainedTokenizerBase, texts: list[str]) -> None:
    rows, device = tokenizer(texts)["input_ids"], engines.device_of(name)
    if (longest := max(map(len, rows))) > tokenizer.model_max_length:
        sys.exit(f"a text has {longest} tokens, and a bare encoder takes {tokenizer.model_max_length}")
    groups = grouped(rows, name.startswith("train"), args.budget)
    batches = [dict(tokenizer.pad({"input_ids": group}, return_tensors="pt").to(device)) for group in groups]
    engine = engines.start(name, args.encoder, args.exports, args.threads, batches)
    # These pick their kernels anew for each shape.
    warms_up_on_all = device == "cuda" or name.startswith("openvino") or name.endswith("bf16")
    seconds_for(engine, batches if warms_up_on_all else batches[-WARM_UP_BATCHES:], device)

    theirs, ours = [], []
    with tempfile.TemporaryDirectory() as folder:
        file = common.write_texts(Path(folder, "texts.txt"), texts)
        for _ in range(args.runs):
            if args.model:
                flags = common.tagger_flags(args.model, args.kb)
                ours.append(common.bench(args.spanstream, file, *flags, RAYON_NUM_THREADS=str(args.threads))["seconds"])
            theirs.append(seconds_for(engine, batches, device))

    def rates(runs: list[float]) -> dict[str, object]:
        median, tokens = statistics.median(runs), sum(map(len, rows))
        figures = {"messages_per_s": round(len(texts) / median, 1), "tokens_per_s": round(tokens / median)}
        return {**figures, "seconds": [round(seconds, 3) for seconds in runs]}

    common.report(engine=name, device=device, texts=len(texts), **rates(theirs))
    if ours:
        ratio = statistics.median(peer / own for peer, own in zip(theirs, ours, strict=True))
        common.report(engine="spanstream", against=name, ratio=round(ratio, 2), **rates(ours))


def main() -> None:
    args = parse_arguments()
    tokenizer = AutoTokenizer.from_pretrained(args.encoder)
    sentences = common.read_texts(args.file)
    texts = list(itertools.islice(joined(sentences, tokenizer) if args.long else sentences, args.limit))
    if not texts:
        sys.exit(f"{args.file} is too short for a text of 300 tokens")
    for name in args.engines:
        measure(name, args, tokenizer, texts)


if __name__ == "__main__":
    main()
