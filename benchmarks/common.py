"""What the benchmarks share: their texts, and the way to `spanstream bench`."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).resolve().parent.parent / "target"))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=existing, help="CoNLL columns (.conll, .iob, .bio), or a text on each line")
    parser.add_argument("--spanstream", type=Path, default=TARGET / "release/spanstream", help="the binary")


def read_texts(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    if path.suffix.lower() in {".conll", ".iob", ".bio"}:
        sentences: list[list[str]] = [[]]
        for line in lines:
            if not line.strip() or line.startswith("-DOCSTART-"):
                sentences.append([])
            else:
                sentences[-1].append(line.strip().split("\t" if "\t" in line else " ")[0])
        lines = [" ".join(tokens) for tokens in sentences]
    return [line for line in lines if line.strip()] or sys.exit(f"{path} holds no texts")


def write_texts(path: Path, texts: Iterable[str]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{text}\n" for text in texts)
    return path


def tagger_flags(model: Path | None, kb: Path | None) -> list[str]:
    return [part for flag, path in [("--model", model), ("--kb", kb)] if path for part in (flag, str(path))]


def run(binary: Path, *arguments: str | Path, **variables: str) -> str:
    """The command's standard output. Its failure ends the benchmark."""
    if not binary.is_file():
        sys.exit(f"{binary} does not exist: run `cargo build --release`, or give --spanstream")
    done = subprocess.run([binary.resolve(), *arguments], env=os.environ | variables, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"spanstream {arguments[0]} failed: {done.stderr}")
    return done.stdout


def bench(binary: Path, texts: Path, *flags: str, **variables: str) -> dict[str, float]:
    figures: dict[str, float] = json.loads(run(binary, "bench", "--json", *flags, texts, **variables))
    return figures


def report(**figures: object) -> None:
    print(json.dumps(figures), flush=True)
