#!/usr/bin/env python3
"""How long a large list takes to load, in how much memory, and how fast one core tags with it.

The names are made of the file's own words, so that most words of the text begin one and many pairs of words do.
The speed is that of `spanstream bench`, so it includes building the results and their JSON.
"""

import argparse
import itertools
import json
import random
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import common

# Of the places in the text, so that names are about as dense as in news.
LISTED_SHARE = 0.08
NEAR_MISS_SHARE = 0.2


def names(texts: list[str], draw: random.Random) -> Iterator[str]:
    """First phrases of the text; then, without end, near misses and chance strings of its words."""
    words = [word for text in texts for word in text.split()]
    vocabulary = sorted(set(words))

    def phrase(length: int) -> list[str]:
        start = draw.randrange(len(words))
        return words[start : start + length]

    for _ in range(int(LISTED_SHARE * len(words))):
        yield " ".join(phrase(draw.randint(3, 4)) if draw.random() < 0.9 else draw.choices(vocabulary))
    while True:
        beginning = phrase(2) if draw.random() < NEAR_MISS_SHARE else draw.choices(vocabulary)
        yield " ".join(beginning + draw.choices(vocabulary, k=draw.randint(1, 2)))


def write_list(path: Path, texts: list[str], rows: int) -> None:
    draw, seen = random.Random(0), set()
    with path.open("w", encoding="utf-8") as file:
        file.write("surface\ttype\tid\n")
        for name in itertools.islice(names(texts, draw), 10 * rows):
            if name not in seen:
                seen.add(name)
                file.write(f"{name}\t{draw.choice(['PER', 'LOC', 'ORG', 'MISC'])}\tQ{len(seen)}\n")
                if len(seen) == rows:
                    return
    raise SystemExit(f"the texts have too few words for {rows} different names")


def load(binary: Path, flags: list[str], texts: Path) -> tuple[float, int]:
    """Seconds and peak KiB. In a process of its own, since the peak is that of all its children."""
    began = time.perf_counter()
    common.bench(binary, texts, *flags, "--limit", "1")
    return time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    common.add_shared_arguments(parser)
    parser.add_argument("--rows", type=common.positive, default=1_000_000)
    parser.add_argument("--megabytes", type=common.positive, default=20, help="of text; the file is repeated to fill")
    args = parser.parse_args()
    texts = common.read_texts(args.file)
    with tempfile.TemporaryDirectory() as folder:
        kb, once = Path(folder, "names.tsv"), common.write_texts(Path(folder, "once.txt"), texts)
        with ProcessPoolExecutor(1) as apart:
            apart.submit(write_list, kb, texts, args.rows).result()
        copies = -(-args.megabytes * 1_000_000 // once.stat().st_size)
        repeated = common.write_texts(Path(folder, "repeated.txt"), texts * copies)
        for ignore_case in [False, True, None]:
            flags = ["--kb", str(kb), *[f"--ignore-case={json.dumps(ignore_case)}"] * (ignore_case is not None)]
            with ProcessPoolExecutor(1) as apart:
                seconds, peak = apart.submit(load, args.spanstream, flags, once).result()
            results = common.run(args.spanstream, "tag", *flags, once).rstrip("\n").split("\n")
            speed = common.bench(args.spanstream, repeated, *flags, RAYON_NUM_THREADS="1")
            common.report(
                rows=args.rows,
                ignore_case=ignore_case,
                load_seconds=round(seconds, 1),
                peak_mb=round(peak * 1024 / 1e6),
                mb_per_s=round(repeated.stat().st_size / 1e6 / speed["seconds"], 1),
                messages_per_s=round(speed["messages_per_s"]),
                names_per_message=round(sum(len(json.loads(line)["entities"]) for line in results) / len(texts), 1),
            )


if __name__ == "__main__":
    main()
