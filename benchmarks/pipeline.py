#!/usr/bin/env python3
"""The tagger through Apache Kafka, with transactions. Needs Linux, and a broker such as `deploy/local-kafka`'s.

throughput  works off a backlog with the cache off, and sets the rate beside `spanstream bench` on the same texts
latency     sends at even intervals with the cache off, and times each input until its result can be read
memory      watches resident memory under a backlog of texts that all differ, so that the cache fills

SPANSTREAM__SECTION__KEY variables reach the process. Prints one JSON object.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Iterator

import common
from deployment import TIMEOUT, Deployment, deployed, message

WARM_UP_SECONDS = 3
# Enough for a steady figure, with a model or without.
BENCH_SECONDS = 10


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("measure", choices=["throughput", "latency", "memory"])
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
    add("--seconds", type=common.positive, default=30, help="for latency and memory")
    add("--swap-seconds", type=common.positive, help="for memory: publish the model again this often")
    args = parser.parse_args()
    if not args.model and (args.swap_seconds or not args.kb):
        parser.error("--swap-seconds needs --model" if args.kb else "give --kb, --model or both")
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


def latency(deployment: Deployment, texts: list[str], args: argparse.Namespace) -> None:
    deployment.start(cache=False)
    reader, values = deployment.result_reader(), [message(text) for text in texts]
    count = args.rate * (WARM_UP_SECONDS + args.seconds)
    # From when an input was due, so that a sender that falls behind hides nothing.
    delays, began, sent, received = [0.0] * count, time.monotonic(), 0, 0
    while received < count:
        now = time.monotonic() - began
        if now > count / args.rate + TIMEOUT:
            sys.exit(f"only {received} of {count} results came:\n{deployment.log()}")
        while sent < min(count, now * args.rate):
            deployment.send(values[sent % len(values)], sent)
            sent += 1
        deployment.producer.poll(0)
        records = reader.consume(10_000, 0.002)
        now = time.monotonic() - began
        for record in records:
            if not record.error():
                number = int(record.key() or b"")
                delays[number] = 1000 * (now - number / args.rate)
                received += 1
    reader.close()
    delays = delays[args.rate * WARM_UP_SECONDS :]
    ranked, quarter = sorted(delays), max(len(delays) // 4, 1)
    common.report(
        rate=args.rate,
        p50_ms=round(ranked[len(ranked) // 2]),
        p99_ms=round(ranked[len(ranked) * 99 // 100]),
        max_ms=round(ranked[-1]),
        first_quarter_p50_ms=round(statistics.median(delays[:quarter])),
        last_quarter_p50_ms=round(statistics.median(delays[-quarter:])),
        models_loaded=deployment.log().count("tagging with model"),
        windows_learned=deployment.log().count(" spans ("),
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
        {"throughput": throughput, "latency": latency, "memory": memory}[args.measure](deployment, texts, args)


if __name__ == "__main__":
    main()
