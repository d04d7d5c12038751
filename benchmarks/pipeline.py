#!/usr/bin/env python3
"""The tagger through Apache Kafka, with transactions. Needs Linux, and a broker such as `deploy/local-kafka`'s.

throughput  works off a backlog with the cache off, and sets the rate beside `spanstream bench` on the same texts
latency     sends at even intervals with the cache off, and times each input until its result can be read
correction  answers not_entity, and times that until the text comes back without the name; the trainer learns meanwhile
memory      watches resident memory under a backlog of texts that all differ, so that the cache fills

SPANSTREAM__SECTION__KEY variables reach the process. Prints one JSON object.
"""

import argparse
import itertools
import json
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import common
from deployment import TIMEOUT, Deployment, deployed, message

WARM_UP_SECONDS = 3
# Enough for a steady figure, with a model or without.
BENCH_SECONDS = 10


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("measure", choices=["throughput", "latency", "correction", "memory"])
    common.add_shared_arguments(parser)
    add("--kb", type=common.existing)
    add("--model", type=common.existing)
    add("--brokers", default="127.0.0.1:9092")
    add("--roles", default="tagger", help='"tagger,trainer" learns meanwhile')
    add("--partitions", type=common.positive, default=4)
    add("--compression", default="none", help="of the input")
    add("--text-bytes", type=common.positive, help="cut the file into texts of this size")
    add("--messages", type=common.positive, default=100_000, help="the backlog, for throughput and memory")
    add("--rate", type=common.positive, default=50, help="messages a second, for latency")
    add("--seconds", type=common.positive, default=30, help="for all but throughput")
    add("--swap-seconds", type=common.positive, help="for memory: publish the model again this often")
    args = parser.parse_args()
    if not args.model and (args.swap_seconds or not args.kb):
        parser.error("--swap-seconds needs --model" if args.kb else "give --kb, --model or both")
    if args.measure == "correction":
        args.roles = "tagger,trainer"
    return args


def cut(texts: list[str], size: int) -> Iterator[str]:
    whole = " ".join(texts).encode()
    for start in range(0, max(len(whole) - size, 0) + 1, size):
        yield whole[start : start + size].decode(errors="ignore")


def throughput(deployment: Deployment, texts: list[str], args: argparse.Namespace) -> None:
    deployment.send_all(itertools.islice(itertools.cycle(map(message, texts)), args.messages))
    deployment.start(cache=False)
    marks: list[tuple[int, float, float]] = []
    for done in deployment.progress(every=0.1):
        if done > (marks[-1][0] if marks else 0):
            marks.append((done, time.monotonic(), deployment.cpu_seconds()))
        if done >= args.messages:
            break
    if len(marks) < 3:
        sys.exit("the backlog was gone too soon to be timed: give more --messages")
    messages, seconds, cpu_seconds = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    rate = messages / seconds

    sample = itertools.islice(itertools.cycle(texts), min(args.messages, int(BENCH_SECONDS * rate) + 1))
    file = common.write_texts(deployment.folder / "texts.txt", sample)
    alone = common.bench(args.spanstream, file, *common.tagger_flags(args.model, args.kb))["messages_per_s"]
    common.report(
        messages_per_s=round(rate, 1),
        bench_messages_per_s=round(alone, 1),
        share_of_bench=round(rate / alone, 3),
        seconds=round(seconds, 1),
        cores_used=round(cpu_seconds / seconds, 2),
        peak_mb=deployment.megabytes("VmHWM"),
    )


def time_each(deployment: Deployment, texts: list[str], due: list[float]) -> list[float]:
    """Sends a text at each of these seconds. For each, the milliseconds to its result."""
    deployment.start(cache=False)
    reader, values = deployment.result_reader(), [message(text) for text in texts]
    delays, began, sent, received = [0.0] * len(due), time.monotonic(), 0, 0
    while received < len(due):
        now = time.monotonic() - began
        if now > due[-1] + TIMEOUT:
            sys.exit(f"only {received} of {len(due)} results came:\n{deployment.log()}")
        while sent < len(due) and due[sent] <= now:
            deployment.send(values[sent % len(values)], sent)
            sent += 1
        deployment.producer.poll(0)
        records = reader.consume(10_000, 0.002)
        now = time.monotonic() - began
        for record in records:
            if not record.error():
                # From when an input was due, so that a sender that falls behind hides nothing.
                number = int(record.key() or b"")
                delays[number] = 1000 * (now - due[number])
                received += 1
    reader.close()
    return delays


def latency(deployment: Deployment, texts: list[str], args: argparse.Namespace) -> None:
    due = [number / args.rate for number in range(args.rate * (WARM_UP_SECONDS + args.seconds))]
    delays = time_each(deployment, texts, due)[args.rate * WARM_UP_SECONDS :]
    ranked, quarter = sorted(delays), max(len(delays) // 4, 1)
    common.report(
        rate=args.rate,
        p50_ms=round(ranked[len(ranked) // 2]),
        p99_ms=round(ranked[len(ranked) * 99 // 100]),
        max_ms=round(ranked[-1]),
        first_quarter_p50_ms=round(statistics.median(delays[:quarter])),
        last_quarter_p50_ms=round(statistics.median(delays[-quarter:])),
        models_loaded=deployment.log().count("tagging with model"),
        windows_learned=deployment.windows_learned(),
    )


def correction(deployment: Deployment, texts: list[str], args: argparse.Namespace) -> None:
    deployment.send_all(map(message, texts))
    deployment.start(cache=True)
    reader, numbers = deployment.result_reader(), itertools.count(len(texts))

    def entities(text: str) -> list[dict[str, Any]]:
        number, deadline = next(numbers), time.monotonic() + TIMEOUT
        deployment.send(message(text), number)
        while time.monotonic() < deadline:
            record = reader.poll(0.1)
            if record and record.key() == b"%d" % number:
                return list(json.loads(record.value() or b"")["entities"])
        sys.exit(f"no result came:\n{deployment.log()}")

    # Its result ends the backlog, which is there to give the trainer work.
    entities(texts[0])
    delays: list[float] = []
    began = time.monotonic()
    for text in dict.fromkeys(texts):
        if delays and time.monotonic() - began > args.seconds:
            break
        for wrong in entities(text)[:1]:
            answered = time.monotonic()
            deployment.answer({"entity": wrong["id"], "answer": "not_entity"})
            while any((one["start"], one["end"]) == (wrong["start"], wrong["end"]) for one in entities(text)):
                if time.monotonic() - answered > TIMEOUT:
                    sys.exit(f"no correction came:\n{deployment.log()}")
            delays.append(1000 * (time.monotonic() - answered))
    reader.close()
    common.report(
        answers=len(delays) or sys.exit("no text has an entity to correct"),
        p50_ms=round(statistics.median(delays)),
        max_ms=round(max(delays)),
        windows_learned=deployment.windows_learned(),
    )


def memory(deployment: Deployment, texts: list[str], args: argparse.Namespace) -> None:
    deployment.send_all(message(f"{texts[number % len(texts)]} {number}") for number in range(args.messages))
    deployment.start(cache=True)
    began = swapped = time.monotonic()
    samples = []
    for done in deployment.progress(every=1):
        samples.append(deployment.megabytes("VmRSS"))
        if time.monotonic() - began >= args.seconds:
            break
        if done >= args.messages:
            sys.exit(f"the backlog was gone after {time.monotonic() - began:.0f} s: give more --messages")
        if args.swap_seconds and time.monotonic() - swapped >= args.swap_seconds:
            deployment.import_model()
            swapped = time.monotonic()
    step = -(-len(samples) // 10)
    common.report(
        messages=done,
        models_loaded=deployment.log().count("tagging with model"),
        resident_mb=[round(statistics.median(samples[at : at + step])) for at in range(0, len(samples), step)],
        peak_mb=deployment.megabytes("VmHWM"),
    )


def main() -> None:
    args = parse_arguments()
    texts = common.read_texts(args.file)
    if args.text_bytes:
        texts = list(cut(texts, args.text_bytes))
    with deployed(args) as deployment:
        measures = {measure.__name__: measure for measure in [throughput, latency, correction, memory]}
        measures[args.measure](deployment, texts, args)


if __name__ == "__main__":
    main()
