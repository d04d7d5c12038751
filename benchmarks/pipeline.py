#!/usr/bin/env python3
"""The tagger through Apache Kafka, with transactions. Needs Linux, and a broker such as `deploy/local-kafka`'s.

throughput  works off a backlog with the cache off, and sets the rate beside `spanstream bench` on the same texts
latency     sends at even intervals with the cache off, and times each input until its result can be read
burst       sends --times what the teacher of --model can tag, to a cascade, and times each input likewise
correction  answers not_entity, and times that until the text comes back without the name; the trainer learns meanwhile
memory      watches resident memory under a backlog of texts that all differ, so that the cache fills

SPANSTREAM__SECTION__KEY variables reach the process. Prints one JSON object.
"""

import argparse
import itertools
import json
import re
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
TEACHERS_TEXTS = 1000
# Before a burst and after it.
CALM_SECONDS = 8
# Parsing each result would take the cores that are being measured.
BY_A_TEACHER = re.compile(rb'"model_version":"[^"]*/teacher"')


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("measure", choices=["throughput", "latency", "burst", "correction", "memory"])
    common.add_shared_arguments(parser)
    add("--kb", type=common.existing)
    add("--model", type=common.existing)
    add("--brokers", default="127.0.0.1:9092")
    add("--roles", default="tagger", help='"tagger,trainer" learns meanwhile')
    add("--partitions", type=common.positive, default=4)
    add("--compression", default="none", help="of the input")
    add("--text-bytes", type=common.positive, help="cut the file into texts of this size")
    add("--messages", type=common.positive, default=100_000, help="the backlog, for throughput and memory")
    add("--rate", type=common.positive, default=50, help="messages a second, for latency and around a burst")
    add("--seconds", type=common.positive, default=30, help="for all but throughput")
    add("--times", type=float, default=10, help="for burst")
    add("--swap-seconds", type=common.positive, help="for memory: publish the model again this often")
    args = parser.parse_args()
    if not args.model and (args.swap_seconds or args.measure == "burst" or not args.kb):
        parser.error("burst and --swap-seconds need --model" if args.kb else "give --kb, --model or both")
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


def time_each(deployment: Deployment, texts: list[str], due: list[float]) -> list[tuple[float, bool]]:
    """Sends a text at each of these seconds. For each, the milliseconds to its result, and if a teacher gave it."""
    deployment.start(cache=False)
    reader, values = deployment.result_reader(), [message(text) for text in texts]
    outcomes, began, sent, received = [(0.0, False)] * len(due), time.monotonic(), 0, 0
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
                outcomes[number] = 1000 * (now - due[number]), bool(BY_A_TEACHER.search(record.value() or b""))
                received += 1
    reader.close()
    return outcomes


def burst(deployment: Deployment, texts: list[str], args: argparse.Namespace) -> None:
    file = common.write_texts(deployment.folder / "texts.txt", texts[:TEACHERS_TEXTS])
    flags = common.tagger_flags(common.teacher_of(args.spanstream, args.model), args.kb)
    capacity = common.bench(args.spanstream, file, *flags)["messages_per_s"]
    calm, rate = round(min(capacity, args.rate)), round(args.times * capacity)
    due: list[float] = []
    phases = {}
    plan = {"before": (CALM_SECONDS, calm), "during": (args.seconds, rate), "after": (CALM_SECONDS, calm)}
    for name, (seconds, each_second) in plan.items():
        first, began = len(due), round(due[-1]) if due else 0
        due += [began + number / each_second for number in range(seconds * each_second)]
        phases[name] = slice(first, len(due))
    deployment.settings["SPANSTREAM__TAGGER__CASCADE"] = "true"
    outcomes = time_each(deployment, texts, due)
    delays = sorted(delay for delay, _ in outcomes[phases["during"].start :])
    shares = {
        name: round(statistics.mean(is_teachers for _, is_teachers in outcomes[at]), 3) for name, at in phases.items()
    }
    common.report(
        teacher_messages_per_s=round(capacity, 1),
        rate=rate,
        p50_ms=round(delays[len(delays) // 2]),
        max_ms=round(delays[-1]),
        share_of_teacher=shares,
        peak_mb=deployment.megabytes("VmHWM"),
    )


def latency(deployment: Deployment, texts: list[str], args: argparse.Namespace) -> None:
    due = [number / args.rate for number in range(args.rate * (WARM_UP_SECONDS + args.seconds))]
    delays = [delay for delay, _ in time_each(deployment, texts, due)[args.rate * WARM_UP_SECONDS :]]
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
        measures = {measure.__name__: measure for measure in [throughput, latency, burst, correction, memory]}
        measures[args.measure](deployment, texts, args)


if __name__ == "__main__":
    main()
