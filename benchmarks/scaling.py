#!/usr/bin/env python3
"""How tagging scales with cores: as threads of one process, and as processes of one thread each.

The arrangements take turns at `spanstream bench`. Prints a line of JSON for each, with the median of the runs.
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common


def rate(args: argparse.Namespace, file: Path, processes: int, threads: int) -> float:
    def bench(_: int) -> float:
        flags = common.tagger_flags(args.model, args.kb)
        return common.bench(args.spanstream, file, *flags, RAYON_NUM_THREADS=str(threads))["messages_per_s"]

    with ThreadPoolExecutor(processes) as pool:
        return sum(pool.map(bench, range(processes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    common.add_shared_arguments(parser)
    add = parser.add_argument
    add("--model", type=common.existing, required=True)
    add("--kb", type=common.existing)
    add("--limit", type=common.positive, default=1000, help="how many texts each process tags")
    add("--cores", type=common.positive, default=len(os.sched_getaffinity(0)), help="the most to use")
    add("--runs", type=common.positive, default=3)
    args = parser.parse_args()

    counts = sorted({min(2**power, args.cores) for power in range(args.cores.bit_length() + 1)})
    arrangements = [(1, count) for count in counts] + [(count, 1) for count in counts[1:]]
    with tempfile.TemporaryDirectory() as folder:
        file = common.write_texts(Path(folder, "texts.txt"), common.read_texts(args.file)[: args.limit])
        turns = [[rate(args, file, *arrangement) for arrangement in arrangements] for _ in range(args.runs)]
    for index, (processes, threads) in enumerate(arrangements):
        median = statistics.median(turn[index] for turn in turns)
        speed_up = statistics.median(turn[index] / turn[0] for turn in turns)
        common.report(processes=processes, threads=threads, messages_per_s=round(median), speed_up=round(speed_up, 2))


if __name__ == "__main__":
    main()
