#!/usr/bin/env python3
"""How time and memory grow with one text's length, for prose and for texts made to be awkward.

Each figure is a line of JSON: one run of `spanstream tag` on one text, less a run on a short one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import add_shared_arguments, existing, positive, read_texts, report, tagger_flags, write_texts

AWKWARD = {
    "one word": "a",
    "signs": ".",
    "emoji": "🙂",
    "unspaced script": "東京",
    "combining marks": "\u0301",
    "invisible": "a\u200b",
    "spaces": " ",
}


def measure(args: argparse.Namespace, unit: str, size: int) -> tuple[float, float]:
    """Seconds on the CPU, and the peak of memory in MB."""
    text = (unit * (size // len(unit) + 1)).encode()[:size].decode(errors="ignore")
    with tempfile.TemporaryDirectory() as folder:
        file = write_texts(Path(folder, "text.txt"), [text])
        arguments = [str(args.spanstream), "tag", *tagger_flags(args.model, args.kb), str(file)]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"spanstream tag failed on {size} bytes of {unit[:20]!r}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_shared_arguments(parser)
    parser.add_argument("--model", type=existing)
    parser.add_argument("--kb", type=existing)
    parser.add_argument("--name", default="Paris", help="a listed name, for a text of nothing else")
    parser.add_argument("--kilobytes", type=positive, nargs="+", default=[64, 256])
    args = parser.parse_args()
    idle_seconds, idle_megabytes = measure(args, "a", 1)
    for kind, unit in {"prose": " ".join(read_texts(args.file)), "names": f"{args.name} ", **AWKWARD}.items():
        for kilobytes in args.kilobytes:
            seconds, megabytes = measure(args, unit, kilobytes << 10)
            extra = {"cpu_seconds": round(seconds - idle_seconds, 2), "megabytes": round(megabytes - idle_megabytes)}
            report(text=kind, kilobytes=kilobytes, **extra)


if __name__ == "__main__":
    main()
