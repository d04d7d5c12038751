"""Three processes with all roles, under mixed faults. `docs/results.md` says how to run it at full length."""

import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

import pytest
from articles import article, change, serialiser
from audit import audit
from confluent_kafka import OFFSET_BEGINNING, Consumer, ElectionType, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from harness import TIMEOUT, Pipeline, sentence, wait_until
from registry import Registry
from servers import Broker, Cluster
from traffic import ROLES

RECORDS = int(os.environ.get("SOAK_RECORDS", 30_000))
FAULTS = int(os.environ.get("SOAK_FAULTS", 11))
BROKERS = int(os.environ.get("SOAK_BROKERS", 1))
STORE = os.environ.get("SOAK_STORE", "bucket")
SEED = int(os.environ.get("SOAK_SEED", random.randrange(1 << 32)))
# Or "framed-json", "avro", "protobuf", "debezium" or "text".
FORMAT = os.environ.get("SOAK_FORMAT", "json")
ODD_RECORDS = [b"\xff", b"not JSON", b'{"text": 7}', b"{}", None]
# Memory is compared only in a run that is long enough to fill every bounded buffer.
LONG_RUN = 500_000
# In a long run, of the first outages of all brokers. One outlasts every timeout of the clients, the next all but two.
OUTAGE_SECONDS = [310, 70, 35]
# If the offsets go just after a partition is added, the taggers look for its traces in the last hour's results.
SEARCHED_PER_SECOND = 10_000
KEEP_HOURS = 20 / 3600


class Soak:
    def __init__(self, pipeline, cluster, gate, write):
        self.write = write
        self.pipeline, self.cluster, self.gate, self.random = pipeline, cluster, gate, random.Random(SEED)
        # The first is frozen but never killed, so that a leak would show.
        self.processes = [pipeline.start() for _ in range(3)]
        self.allowed, self.done = 0, threading.Event()
        self.outages = list(OUTAGE_SECONDS) if RECORDS >= LONG_RUN else []
        self.queries, self.rows_counted = 0, 0
        self.answer_ids, self.bad_answers, self.memory = [], 0, []
        config = {"group.id": "unused", "enable.auto.commit": False, "isolation.level": "read_committed"}
        self.results = Consumer(pipeline.client | config)
        wait_until(lambda: pipeline.partitions("feedback") and pipeline.partitions("entities"), "the topics")
        self.results.assign([TopicPartition(pipeline.topics["entities"], 0, OFFSET_BEGINNING)])

    def send(self):
        pipeline, rounds = self.pipeline, 0
        while not self.done.wait(0.05):
            # Each fault's share of the records is spread over some seconds.
            for number in range(pipeline.sent, min(self.allowed, pipeline.sent + RECORDS // FAULTS // 120 + 1)):
                key, value = self.write(number)
                pipeline.send("input", value if number % 997 else ODD_RECORDS[number % 5], key=str(key))
                pipeline.sent += 1
            pipeline.producer.poll(0)
            self.answer([record for record in self.results.consume(5000, 0) if record.error() is None][-1:])
            rounds += 1
            if rounds % 10 == 0:
                self.memory.append((pipeline.sent, resident_megabytes(self.processes[0])))

    def answer(self, records):
        for result in (json.loads(record.value()) for record in records):
            for entity in result["entities"][:1]:
                answer = {"entity": entity["id"], "answer": "pick", "type": entity["type"], "id": entity["id"]}
                for _ in range(2):
                    self.pipeline.send("feedback", answer, key=result["id"])
                self.answer_ids.append(entity["id"])
                if len(self.answer_ids) % 10 == 0:
                    self.pipeline.send("feedback", "no answer")
                    self.bad_answers += 1

    def restart(self, how):
        index = self.random.choice([1, 2])
        assert self.processes[index].popen.poll() is None
        self.processes[index].popen.send_signal(how)
        self.processes[index].popen.wait()
        self.processes[index] = self.pipeline.start()

    def kill(self):
        self.restart(signal.SIGKILL)

    def terminate(self):
        self.restart(signal.SIGTERM)

    def freeze(self, process=None):
        with (process or self.random.choice(self.processes)).frozen():
            time.sleep(self.random.uniform(4, 7))

    def let_the_first_train(self):
        first, *others = self.processes
        for other in others:
            other.popen.terminate()
            other.popen.wait()
        wait_until(lambda: is_training(first.log), "the takeover")
        self.processes[1:] = [self.pipeline.start() for _ in others]

    def even_out_the_quarters(self, done):
        """Training takes memory, so the first process trains in the second half of each, and is then deposed."""
        eighth = 8 * done // FAULTS
        if RECORDS >= LONG_RUN and done > 0 and eighth > 8 * (done - 1) // FAULTS:
            self.let_the_first_train() if eighth % 2 else self.freeze(self.processes[0])

    def kill_all_brokers(self):
        self.cluster.each(Broker.kill)
        time.sleep(self.outages.pop(0) if self.outages else 0)
        self.cluster.each(Broker.start)

    def move_the_leaders(self):
        broker = self.random.choice(self.cluster.brokers)
        broker.stop()
        broker.start()
        # A replica that has yet to catch up cannot lead.
        with suppress(KafkaException):
            admin = AdminClient(self.pipeline.client)
            admin.elect_leaders(ElectionType.PREFERRED).result(TIMEOUT)

    def kill_the_coordinator(self):
        group = f"{self.pipeline.group}.tagger"

        def describe():
            with suppress(KafkaException):
                admin = AdminClient(self.pipeline.client)
                return admin.describe_consumer_groups([group], request_timeout=5)[group].result(TIMEOUT)

        broker = self.cluster.brokers[wait_until(describe, "the coordinator").coordinator.id]
        broker.kill()
        time.sleep(self.random.uniform(0, 5))
        broker.start()

    def expire_the_offsets(self):
        with ExitStack() as frozen:
            for process in self.processes:
                frozen.enter_context(process.frozen())
            for role in ["tagger", "archiver"]:
                despite_errors(lambda role=role: self.pipeline.delete_group(role))

    def compact_under_a_reader(self):
        began = time.monotonic()
        with self.pipeline.views() as database:
            counts = "SELECT count(*), count(DISTINCT source_offset * 1000 + source_partition) FROM messages"
            [(rows, distinct)] = database.execute(counts).fetchall()
            assert rows == distinct >= self.rows_counted
            self.rows_counted = rows
            compaction = self.pipeline.launch("archive", "compact", "--keep-hours", KEEP_HOURS)
            while compaction.popen.poll() is None and time.monotonic() - began < 0.7 * 3600 * KEEP_HOURS:
                assert database.execute("SELECT count(source_offset) FROM messages").fetchall() == [(rows,)]
                self.queries += 1
                time.sleep(0.1)
        assert compaction.popen.wait(TIMEOUT) == 0, compaction.log

    def upset_the_store(self):
        self.gate.fault = self.random.choice(["unreachable", "full", "deaf"])
        time.sleep(self.random.uniform(1, 5))
        self.gate.fault = None

    def kill_a_compaction(self):
        compaction = self.pipeline.launch("archive", "compact", "--keep-hours", KEEP_HOURS)
        time.sleep(self.random.uniform(0, 3))
        compaction.kill()

    def corrupt_a_model(self):
        newest = [path for path in self.pipeline.stored("models/versions") if path.endswith("card.json")][-1]
        with self.pipeline.filesystem.open_output_stream(newest.replace("card.json", "weights.safetensors")) as file:
            file.write(b"damaged")
        self.kill()

    def add_a_partition(self):
        despite_errors(lambda: self.pipeline.add_partitions("input", self.pipeline.partitions("input") + 1))

    def run(self):
        faults = [self.kill, self.kill, self.freeze, self.terminate, self.kill_all_brokers, self.kill_a_compaction]
        faults += [self.corrupt_a_model, self.add_a_partition, self.upset_the_store if self.gate else self.freeze]
        faults += [self.expire_the_offsets, self.compact_under_a_reader]
        faults += [self.move_the_leaders, self.kill_the_coordinator] if BROKERS > 1 else []
        plan = [fault for _ in range(FAULTS) for fault in self.random.sample(faults, len(faults))][:FAULTS]
        sender = threading.Thread(target=self.send)
        sender.start()
        try:
            for done, fault in enumerate(plan):
                self.allowed = RECORDS * (done + 1) // FAULTS
                self.even_out_the_quarters(done)
                time.sleep(self.random.uniform(0.5, 3))
                print(time.strftime("%X"), done, fault.__name__, self.memory[-1:], flush=True)
                fault()
                wait_until(lambda: self.pipeline.sent >= self.allowed, "the sender")
                # So that faults meet a pipeline at work, and not one that is still down from the last.
                searching = self.pipeline.sent // SEARCHED_PER_SECOND if fault == self.expire_the_offsets else 0
                self.wait_for("tagger", "input", RECORDS * done // FAULTS, TIMEOUT + searching)
        finally:
            self.done.set()
            sender.join()
        self.results.close()
        self.pipeline.flush()
        return Counter(fault.__name__ for fault in plan)

    def wait_for(self, role, key, offsets, seconds=TIMEOUT):
        """It may take long, but must keep moving."""

        def committed():
            self.restart_confused_coordinators()
            return despite_errors(lambda: self.pipeline.committed(role, key))

        while (reached := committed()) < offsets:
            wait_until(lambda: time.sleep(0.5) or committed() > reached, f"the {role}", seconds)  # noqa: B023

    def restart_confused_coordinators(self):
        """Kafka 4.1 can load its groups twice at once, and then waits five minutes for members that are long gone."""
        for broker in self.cluster.brokers:
            if b"because context is in ACTIVE state" in (broker.folder / "kafka.log").read_bytes():
                print("restarting a coordinator that has loaded its groups twice", flush=True)
                broker.stop()
                broker.start()


def set_format(pipeline, registry):
    """Gives what makes the key and the value of each number's record."""

    def text(number):
        return f"{sentence(number)} {number}"

    def changed(number):
        """Each row is created and updated twice, and every other one deleted."""
        return number // 4, change("cuudcuuu"[number % 8], article(number // 4, text(number)))

    if FORMAT == "json":
        return lambda number: (number, {"id": number, "text": text(number)})
    if FORMAT == "text":
        pipeline.settings["input"]["format"] = "text"
        return lambda number: (number, text(number))
    if FORMAT == "debezium":
        pipeline.settings["input"] |= {"text": "/after/body", "id": "/after/id", "time": "/after/published_at"}
        return changed
    form = {"framed-json": "json", "avro": "avro", "protobuf": "protobuf"}[FORMAT]
    pipeline.settings["registry"] = {"url": registry.url}
    pipeline.settings["input"] |= {"format": form, "text": ["/headline", "/body"], "time": "/published_at"}
    write = serialiser(form, registry.url, pipeline.topics["input"])
    return lambda number: (number, write(article(number, text(number), "Riga" if number % 2 else None), []))


def despite_errors(request):
    """The test's own clients meet the brokers' faults too."""

    def answer():
        with suppress(KafkaException):
            return [request()]

    return wait_until(answer, "the brokers")[0]


def is_training(log):
    return log.rfind("ready to train") > max(log.rfind("standing by"), log.rfind("has taken over"))


def resident_megabytes(process):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.popen.pid)])) // 1024


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path / "kafka", BROKERS)
    yield cluster
    cluster.each(Broker.close)


@pytest.fixture
def isolated(tmp_path, tiny_encoder, cluster):
    pipeline = Pipeline(tmp_path, tiny_encoder, cluster.address)
    yield pipeline
    pipeline.close()


@pytest.fixture
def registry():
    registry = Registry()
    yield registry
    registry.close()


def test_nothing_is_lost_or_doubled_under_mixed_faults(isolated, cluster, registry, trained_model, request):
    print(f"SOAK_SEED={SEED} SOAK_FORMAT={FORMAT}")
    pipeline, gate = isolated, request.getfixturevalue("s3").serve(isolated) if STORE == "bucket" else None
    pipeline.settings["kafka.properties"]["topic.metadata.refresh.interval.ms"] = 2000
    pipeline.settings["kafka.properties"]["max.poll.interval.ms"] = 45_000
    pipeline.settings["archive"]["flush_seconds"] = 1
    pipeline.settings["feedback"] |= {"recent_bytes": 8 << 20, "wait_seconds": 3600}
    pipeline.settings["trainer"] |= {
        "window_texts": 64,
        "window_seconds": 1,
        "publish_seconds": 2,
        "takeover_seconds": 3,
    }
    pipeline.create("input", 6)
    for _ in range(2):
        pipeline.import_model(trained_model)
    soak, began = Soak(pipeline, cluster, gate, set_format(pipeline, registry)), time.monotonic()
    faults = soak.run()
    soak.wait_for("tagger", "input", RECORDS)
    soak.wait_for("trainer", "feedback", 2 * len(soak.answer_ids) + soak.bad_answers)
    soak.wait_for("archiver", "feedback", 2 * len(soak.answer_ids) + soak.bad_answers)
    for process in soak.processes:
        process.popen.terminate()
    assert [process.popen.wait(60) for process in soak.processes] == [0, 0, 0]
    while True:
        last = pipeline.start("archiver")
        last.wait_for_log("taking up")
        last.stop()
        if "drain_seconds" not in last.log:
            break
    pipeline.run("archive", "compact")

    wrongs = audit(pipeline, soak.answer_ids, soak.bad_answers)
    answers = pipeline.saved_answers()["received"]
    quarters = [[mb for sent, mb in soak.memory if min(3, 4 * sent // RECORDS) == quarter] for quarter in range(4)]
    peaks = [max(quarter, default=0) for quarter in quarters]
    figures = {"records": RECORDS, "store": STORE, "faults": faults, "answers": answers, "wrongs": wrongs}
    figures |= {"brokers": BROKERS, "queries": soak.queries}
    print(json.dumps(figures | {"peak_mb_by_quarter": peaks, "seconds": round(time.monotonic() - began)}))
    assert (wrongs, answers) == ({}, len(soak.answer_ids))
    assert not [process for process in pipeline.processes if "panicked" in process.log]
    assert RECORDS < LONG_RUN or peaks[3] <= min(1.2 * max(peaks[:3]), 1.25 * peaks[0])


@pytest.mark.parametrize(
    "bug", ["repeats a result", "skips an input", "repeats a file", "drops a file", "repeats a refusal"]
)
def test_the_audit_catches_a_planted_bug(pipeline, bug):
    pipeline.create("input")
    pipeline.send_texts(5)
    process = pipeline.start(ROLES)
    first = pipeline.wait_for("entities", 5)[0]
    process.stop()
    assert audit(pipeline) == {}
    messages, entities = pipeline.files("messages")[0], pipeline.files("entities")[0]
    if bug == "repeats a result":
        pipeline.send("entities", first.value())
        expected = {"doubled in the topics", "out of order"}
    elif bug == "skips an input":
        pipeline.send_texts(1)
        expected = {"lost from the topics"}
    elif bug == "repeats a file":
        shutil.copy(messages, messages.replace("part-", "copy-"))
        expected = {"doubled in messages"}
    elif bug == "drops a file":
        os.remove(entities)
        expected = {"lost from entities"}
    else:
        place = {"stage": "trainer", "partition": "0", "offset": "0"}
        for _ in range(2):
            pipeline.send("dead_letters", "", headers={f"__connect.errors.{name}": place[name] for name in place})
        expected = {"doubled refusals", "wrong refusals"}
    pipeline.flush()
    assert audit(pipeline).keys() == expected
