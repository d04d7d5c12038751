#!/usr/bin/env python3
"""A pipeline whose input is faster than its transformer. Needs Linux, and a broker such as `deploy/local-kafka`'s.

Each phase, written SECONDSxTIMES, sends so many times what `spanstream bench` gives for the transformer of --model.
No two texts are the same. With --untrained the pipeline starts from its list, and learns a model of its own.

SPANSTREAM__SECTION__KEY variables reach the process. Prints a JSON object for each phase, and one for the whole.
"""

import argparse
import re
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

import common
from confluent_kafka import Message
from deployment import TIMEOUT, Deployment, deployed, message

BENCH_TEXTS = 1000
# Parsing each result would take the cores that are being measured.
MODEL_VERSION = re.compile(rb'"model_version":"([^"/]*)/?([^"]*)"')


@dataclass
class Phase:
    began: float
    seconds: int
    rate: float
    first_number: int
    longest_delay: float = 0
    # Of the results, by what tagged them.
    counts: Counter[str] = field(default_factory=Counter)
    # When the last input was due that an overloaded tagger answered, from the phase's start.
    overloaded_until: float = 0

    @property
    def end_number(self) -> int:
        return self.first_number + round(self.seconds * self.rate)

    def due(self, number: int) -> float:
        return self.began + (number - self.first_number) / self.rate


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    common.add_shared_arguments(parser)
    add("--kb", type=common.existing, required=True)
    add("--model", type=common.existing, required=True)
    add("--phases", nargs="+", default=["10x0.5", "60x20", "120x0.5"])
    add("--untrained", action="store_true")
    add("--brokers", default="127.0.0.1:9092")
    add("--roles", default="tagger,trainer,archiver")
    add("--partitions", type=common.positive, default=4)
    add("--compression", default="none", help="of the input")
    return parser.parse_args()


def plan(written: list[str], capacity: float) -> list[Phase]:
    phases: list[Phase] = []
    for one in written:
        seconds, times = one.split("x")
        began, first = (phases[-1].began + phases[-1].seconds, phases[-1].end_number) if phases else (0, 0)
        phases.append(Phase(began, int(seconds), float(times) * capacity, first))
    return phases


def note(record: Message, now: float, phases: list[Phase], versions: set[bytes]) -> None:
    number = int(record.key() or b"")
    phase = next(phase for phase in phases if number < phase.end_number)
    # From when an input was due, so that a sender that falls behind hides nothing.
    phase.longest_delay = max(phase.longest_delay, now - phase.due(number))
    if found := MODEL_VERSION.search(record.value() or b""):
        versions.add(found[1])
    phase.counts[(found[2].decode() or "model") if found else "list"] += 1
    if record.headers():
        phase.overloaded_until = max(phase.overloaded_until, phase.due(number) - phase.began)


def send_and_time(deployment: Deployment, texts: list[str], phases: list[Phase]) -> set[bytes]:
    """Returns the versions that results named."""
    reader, began, sent, received = deployment.result_reader(), time.monotonic(), 0, 0
    versions: set[bytes] = set()
    while received < phases[-1].end_number:
        now = time.monotonic() - began
        if now > phases[-1].began + phases[-1].seconds + TIMEOUT:
            sys.exit(f"only {received} of {sent} results came:\n{deployment.log()}")
        for phase in phases:
            while phase.first_number <= sent < phase.end_number and phase.due(sent) <= now:
                deployment.send(message(f"{texts[sent % len(texts)]} {sent}"), sent)
                sent += 1
        deployment.producer.poll(0)
        records = reader.consume(10_000, 0.05)
        now = time.monotonic() - began
        for record in records:
            if not record.error():
                note(record, now, phases, versions)
                received += 1
    reader.close()
    return versions


def main() -> None:
    args = parse_arguments()
    texts = common.read_texts(args.file)
    with deployed(args) as deployment:
        file = common.write_texts(deployment.folder / "texts.txt", texts[:BENCH_TEXTS])
        capacity = common.bench(args.spanstream, file, *common.tagger_flags(args.model, args.kb))["messages_per_s"]
        args.model = None if args.untrained else args.model
        phases = plan(args.phases, capacity)
        deployment.start(cache=True)
        versions = send_and_time(deployment, texts, phases)
        for phase in phases:
            common.report(
                seconds=phase.seconds,
                rate=round(phase.rate),
                longest_delay_s=round(phase.longest_delay, 1),
                shares={name: round(count / phase.counts.total(), 3) for name, count in phase.counts.items()},
                overloaded_until_s=round(phase.overloaded_until),
            )
        common.report(
            transformer_messages_per_s=round(capacity, 1),
            versions_live=len(versions),
            windows_learned=deployment.windows_learned(),
            peak_mb=deployment.megabytes("VmHWM"),
        )
        print(deployment.log(), file=sys.stderr)


if __name__ == "__main__":
    main()
