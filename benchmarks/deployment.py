"""One `spanstream run` with topics, a group and a folder of its own, all removed afterwards."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import common
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

TIMEOUT = 120
TOPICS = ["input", "entities", "feedback", "kb", "corrections", "dead_letters"]


def message(text: str) -> bytes:
    return json.dumps({"text": text}, ensure_ascii=False).encode()


class Deployment:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.group = f"benchmark-{uuid.uuid4().hex[:12]}"
        self.topics = {key: f"{self.group}.{key}" for key in TOPICS}
        self.client = {"bootstrap.servers": args.brokers, "log_level": 3}
        self.producer = Producer(self.client | {"compression.type": args.compression, "enable.idempotence": True})
        self.process: subprocess.Popen[bytes] | None = None
        self.settings = {f"SPANSTREAM__TOPICS__{key.upper()}": name for key, name in self.topics.items()} | {
            "SPANSTREAM__KAFKA__BROKERS": args.brokers,
            "SPANSTREAM__KAFKA__GROUP": self.group,
            "SPANSTREAM__KB__FILES": json.dumps([str(args.kb)] if args.kb else []),
            "SPANSTREAM__STORE__MODELS": str(folder / "models"),
            "SPANSTREAM__STORE__ARCHIVE": str(folder / "archive"),
            "SPANSTREAM__HTTP__LISTEN": "",
        }

    def import_model(self) -> None:
        common.run(self.args.spanstream, "model", "import", self.args.model, **self.settings)

    def start(self, cache: bool) -> None:
        common.run(self.args.spanstream, "--version")
        if self.args.model:
            self.import_model()
        variables = os.environ | self.settings | ({} if cache else {"SPANSTREAM__TAGGER__CACHE_BYTES": "0"})
        command = [self.args.spanstream.resolve(), "run", "--role", self.args.roles]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, env=variables, stderr=log)
        deadline = time.monotonic() + TIMEOUT
        while "taking up" not in self.log() or ("trainer" in self.args.roles and "ready to train" not in self.log()):
            if time.monotonic() > deadline:
                sys.exit(f"spanstream did not start:\n{self.log()}")
            time.sleep(0.05)

    def log(self) -> str:
        """Ends the benchmark if the process has ended."""
        log = (self.folder / "log").read_text(encoding="utf-8")
        if self.process is None or self.process.poll() is not None:
            sys.exit(f"spanstream has ended:\n{log}")
        return log

    def windows_learned(self) -> int:
        return self.log().count(" spans (")

    def megabytes(self, field: str) -> int:
        """`VmRSS` is the resident memory now, and `VmHWM` its peak."""
        found = re.search(rf"{field}:\s*(\d+) kB", self.status("status"))
        return round(int(found[1]) * 1024 / 1e6) if found else sys.exit(f"the kernel does not report {field}")

    def cpu_seconds(self) -> float:
        user, system = self.status("stat").rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def status(self, name: str) -> str:
        self.log()
        assert self.process
        return Path(f"/proc/{self.process.pid}/{name}").read_text()

    def send(self, value: bytes, number: int) -> None:
        while True:
            try:
                self.producer.produce(self.topics["input"], value, b"%d" % number, number % self.args.partitions)
                return
            except BufferError:
                self.producer.poll(0.05)

    def send_all(self, values: Iterable[bytes]) -> None:
        for number, value in enumerate(values):
            self.send(value, number)
            if number % 1000 == 0:
                self.producer.poll(0)
        if self.producer.flush(TIMEOUT):
            sys.exit("the broker did not take all the input")

    def answer(self, answer: dict[str, str]) -> None:
        self.producer.produce(self.topics["feedback"], json.dumps(answer).encode())

    def partitions(self, key: str) -> list[TopicPartition]:
        return [TopicPartition(self.topics[key], n, OFFSET_BEGINNING) for n in range(self.args.partitions)]

    def result_reader(self) -> Consumer:
        settings = {"group.id": self.group, "isolation.level": "read_committed", "enable.auto.commit": False}
        consumer = Consumer(self.client | settings | {"fetch.queue.backoff.ms": 10})
        consumer.assign(self.partitions("entities"))
        return consumer

    def progress(self, every: float) -> Iterator[int]:
        """Without end, how many inputs are committed. Reading offsets and not results leaves the cores alone."""
        # The stricter level would wait for each open transaction.
        consumer = Consumer(self.client | {"group.id": f"{self.group}.tagger", "isolation.level": "read_uncommitted"})
        while self.log():
            yield sum(max(entry.offset, 0) for entry in consumer.committed(self.partitions("input"), TIMEOUT))
            time.sleep(every)


@contextmanager
def deployed(args: argparse.Namespace) -> Iterator[Deployment]:
    with tempfile.TemporaryDirectory() as folder:
        deployment = Deployment(args, Path(folder))
        admin = AdminClient(deployment.client)
        topics = [NewTopic(deployment.topics[key], args.partitions) for key in ["input", "entities"]]
        for creation in admin.create_topics(topics, request_timeout=30).values():
            if error := creation.exception():
                sys.exit(f"cannot create a topic at {args.brokers} (`deploy/local-kafka start` runs a broker): {error}")
        try:
            yield deployment
        finally:
            if deployment.process:
                deployment.process.kill()
                deployment.process.wait()
            for deletion in admin.delete_topics(list(deployment.topics.values())).values():
                deletion.exception(TIMEOUT)
