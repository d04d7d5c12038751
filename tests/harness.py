"""Runs the binary in $SPANSTREAM_BIN against Apache Kafka at $SPANSTREAM_TEST_BROKERS, and watches from outside."""

import json
import os
import re
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import duckdb
import jsonschema
import pyarrow.dataset
import pyarrow.fs
import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic
from fsspec.implementations.arrow import ArrowFSWrapper

ROOT = Path(__file__).parent.parent
TIMEOUT = 90
NOT_INHERITED = ("SPANSTREAM__", "RUST_LOG", "AWS_")
PEOPLE = ["Ada", "Boris", "Chen", "Dara", "Emil", "Farah"]
PLACES = ["Lima", "Malmö", "Oslo", "Paris", "Quito", "Riga"]
TOPICS = ["input", "entities", "feedback", "kb", "corrections", "dead_letters"]


def required(variable):
    if not os.environ.get(variable):
        pytest.fail(f"{variable} is not set; scripts/test builds the binary, starts Kafka and sets it", pytrace=False)
    return os.environ[variable]


def command(*args):
    return [str(Path(required("SPANSTREAM_BIN")).resolve()), *map(str, args)]


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
    return inherited | variables


def wait_until(condition, what, seconds=TIMEOUT):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return value


def sentence(number):
    person, place = PEOPLE[number % 6], PLACES[number // 6 % 6]
    forms = [f"{person} flew to {place} today", f"in {place} we met {person}", f"{person} said that {place} is far"]
    return forms[number // 36 % 3]


def conll(numbers):
    """The sentences with these numbers, and their true tags."""
    tags = dict.fromkeys(PEOPLE, "B-PER") | dict.fromkeys(PLACES, "B-LOC")
    rows = ([f"{word}\t{tags.get(word, 'O')}\n" for word in sentence(number).split()] for number in numbers)
    return "".join("".join(sentence_rows) + "\n" for sentence_rows in rows)


def write_names(folder):
    rows = [f"{name}\tPER\t" for name in PEOPLE] + [f"{name}\tLOC\tplace-{name}" for name in PLACES]
    (folder / "names.tsv").write_text("\n".join(["surface\ttype\tid", *rows, ""]), encoding="utf-8")


def validator(name):
    schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def blocks(language, page):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def errors(dead_letter):
    """Its `__connect.errors.*` headers, without that prefix."""
    prefix = "__connect.errors."
    return {name[len(prefix) :]: value.decode() for name, value in dead_letter.headers() if name.startswith(prefix)}


class Bucket(ArrowFSWrapper):
    """Stands in for DuckDB's own S3 client."""

    protocol = "s3"


class Process:
    def __init__(self, arguments, folder, variables):
        self.log_path = folder / f"{uuid.uuid4().hex[:6]}.log"
        with self.log_path.open("w") as log:
            self.popen = subprocess.Popen(arguments, cwd=folder, stderr=log, env=environment(**variables))

    @property
    def log(self):
        return self.log_path.read_text(encoding="utf-8", errors="replace")

    def peak_megabytes(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.popen.pid}/status").read_text())[1]) // 1024

    def wait_for_log(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times or self.popen.poll() is not None, repr(text))
        assert self.log.count(text) >= times, f"it ended without logging {text!r}"

    def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(how)
        assert self.popen.wait(TIMEOUT) == 0
        assert "did not finish" not in self.log

    @contextmanager
    def frozen(self):
        self.popen.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.popen.send_signal(signal.SIGCONT)

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Pipeline:
    """Topics, a group and a folder of its own. Change `settings` before `start`."""

    def __init__(self, folder, encoder, brokers=None):
        self.folder = folder
        self.brokers = brokers or required("SPANSTREAM_TEST_BROKERS")
        self.group = f"test-{uuid.uuid4().hex[:12]}"
        self.topics = {key: f"{self.group}.{key}" for key in TOPICS}
        self.client = {"bootstrap.servers": self.brokers, "allow.auto.create.topics": False, "log_level": 3}
        # Or after an outage librdkafka may wait for a coordinator that it has dropped.
        self.client["metadata.recovery.strategy"] = "none"
        self.admin = AdminClient(self.client)
        patient = {"enable.idempotence": True, "message.max.bytes": 10_000_000, "message.timeout.ms": 0}
        self.producer = Producer(self.client | patient)
        self.processes = []
        self.readers = {}
        self.sent = 0
        self.variables = {}
        # Where the two stores lie.
        self.filesystem, self.root = pyarrow.fs.LocalFileSystem(), str(folder / "data")
        write_names(folder)
        self.settings = {
            "kafka": {"brokers": self.brokers, "group": self.group},
            "kafka.properties": {"session.timeout.ms": 3000, "transaction.timeout.ms": 5000},
            "topics": self.topics,
            "input": {},
            "kb": {"files": ["names.tsv"]},
            "archive": {"flush_seconds": 0.3},
            "feedback": {},
            "http": {"listen": ""},
            "tagger": {},
            "trainer": {"encoder": str(encoder)},
        }

    def create(self, key, partitions=1, **config):
        # Some tests send old timestamps, and the broker would delete those records at its next check.
        config = {"retention_ms": "-1"} | config
        topic = NewTopic(self.topics[key], partitions, config={k.replace("_", "."): v for k, v in config.items()})
        self.admin.create_topics([topic])[topic.topic].result(TIMEOUT)
        wait_until(lambda: self.partitions(key) == partitions, f"the topic {key}")

    def delete(self, key):
        self.admin.delete_topics([self.topics[key]])[self.topics[key]].result(TIMEOUT)
        wait_until(lambda: not self.partitions(key), f"the end of the topic {key}")
        if key in self.readers:
            self.readers.pop(key)[0].close()

    def add_partitions(self, key, total):
        self.admin.create_partitions([NewPartitions(self.topics[key], total)])[self.topics[key]].result(TIMEOUT)
        wait_until(lambda: self.partitions(key) == total and self.producer.list_topics(self.topics[key]), "partitions")
        if key in self.readers:
            self.readers.pop(key)[0].close()

    def expire(self, key, offset):
        """Removes partition 0's records before `offset`, as retention does."""
        [removal] = self.admin.delete_records([TopicPartition(self.topics[key], 0, offset)]).values()
        removal.result(TIMEOUT)

    def partitions(self, key):
        return len(self.admin.list_topics(self.topics[key], TIMEOUT).topics[self.topics[key]].partitions)

    def write_settings(self):
        lines = []
        for section, keys in self.settings.items():
            lines += [f"[{section}]", *(f"{json.dumps(key)} = {json.dumps(value)}" for key, value in keys.items())]
        path = self.folder / f"settings-{len(self.processes)}.toml"
        path.write_text("\n".join(lines))
        return path

    def start(self, roles=None, **variables):
        arguments = command("run", "--config", self.write_settings(), *(["--role", roles] if roles else []))
        self.processes.append(Process(arguments, self.folder, self.variables | variables))
        return self.processes[-1]

    def launch(self, *arguments):
        """Starts a command with the pipeline's settings."""
        arguments = command(*arguments, "--config", self.write_settings())
        self.processes.append(Process(arguments, self.folder, self.variables))
        return self.processes[-1]

    def run(self, *arguments, status=0):
        """Runs a command with the pipeline's settings to its end."""
        arguments, variables = command(*arguments, "--config", self.write_settings()), environment(**self.variables)
        done = subprocess.run(
            arguments, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=TIMEOUT
        )
        assert done.returncode == status, done.stderr
        return done

    def import_model(self, source):
        self.run("model", "import", source)

    def send(self, topic, value, **fields):
        value = json.dumps(value) if isinstance(value, dict) else value
        self.producer.produce(self.topics[topic], value, on_delivery=self.check_delivery, **fields)

    @staticmethod
    def check_delivery(error, _):
        assert error is None

    def flush(self):
        assert self.producer.flush(TIMEOUT) == 0

    def send_texts(self, count):
        """Their own ids count up from 0."""
        for number in range(self.sent, self.sent + count):
            self.send("input", {"id": number, "text": sentence(number)}, key=f"key-{number}")
        self.sent += count
        self.flush()

    def answer(self, result, /, **answer):
        self.send("feedback", answer, key=result["id"])
        self.flush()

    def read(self, key):
        """All records that a `read_committed` consumer has seen so far."""
        if key not in self.readers:
            count = wait_until(lambda: self.partitions(key), f"the topic {key}")
            config = {"group.id": "unused", "isolation.level": "read_committed", "enable.auto.commit": False}
            consumer = Consumer(self.client | config | {"enable.partition.eof": True, "fetch.wait.max.ms": 20})
            consumer.assign([TopicPartition(self.topics[key], n, OFFSET_BEGINNING) for n in range(count)])
            self.readers[key] = consumer, [], {}
        consumer, records, reached = self.readers[key]
        for record in consumer.consume(100_000, 0.05):
            if record.error() is None:
                records.append(record)
            elif record.error().code() == KafkaError._PARTITION_EOF:
                reached[record.partition()] = record.offset()
        return records

    def wait_for(self, key, count):
        wait_until(lambda: len(self.read(key)) >= count, f"{count} records in {key}")
        return self.read(key)

    def read_to_end(self, key):
        """Waits out open transactions too, so that no double can hide behind one."""
        self.read(key)
        consumer, records, reached = self.readers[key]
        uncommitted = Consumer(self.client | {"group.id": "unused", "isolation.level": "read_uncommitted"})
        ends = {p.partition: uncommitted.get_watermark_offsets(p, TIMEOUT)[1] for p in consumer.assignment()}
        uncommitted.close()
        wait_until(lambda: self.read(key) is not None and all(reached.get(n, 0) >= ends[n] for n in ends), key)
        return records

    def results(self, count):
        return [json.loads(record.value()) for record in self.wait_for("entities", count)]

    def tag(self, text, **fields):
        """The result for one more message."""
        self.sent += 1
        self.send("input", {"id": f"probe-{self.sent}", "text": text}, **fields)
        self.flush()
        [result] = [r for r in self.results(self.sent) if r["source"]["id"] == f"probe-{self.sent}"]
        return result

    def offsets(self, role, key):
        consumer = Consumer(self.client | {"group.id": f"{self.group}.{role}"})
        partitions = [TopicPartition(self.topics[key], n) for n in range(self.partitions(key))]
        offsets = consumer.committed(partitions, TIMEOUT) if partitions else []
        consumer.close()
        return offsets

    def committed(self, role, key):
        """The sum of the role's group's offsets."""
        return sum(max(entry.offset, 0) for entry in self.offsets(role, key))

    def commit(self, role, offsets):
        consumer = Consumer(self.client | {"group.id": f"{self.group}.{role}"})
        consumer.commit(offsets=offsets, asynchronous=False)
        consumer.close()

    def delete_group(self, role):
        """As Kafka does when its offsets expire. It waits until the group has no members."""
        group = f"{self.group}.{role}"

        def is_gone():
            # A new client, since the coordinator may have moved.
            admin = AdminClient(self.client)
            error = admin.delete_consumer_groups([group], request_timeout=5)[group].exception(TIMEOUT)
            return error is None or error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND or time.sleep(0.3)

        wait_until(is_gone, f"the end of {group}")

    def stored(self, folder):
        """The files at any depth of a folder such as `models/versions`."""
        selector = pyarrow.fs.FileSelector(f"{self.root}/{folder}", recursive=True, allow_not_found=True)
        try:
            return sorted(entry.path for entry in self.filesystem.get_file_info(selector) if entry.is_file)
        except NotADirectoryError:
            return []

    def content(self, path):
        with self.filesystem.open_input_stream(f"{self.root}/{path}") as file:
            return file.read()

    def saved_answers(self):
        """Those of the last checkpoint of a trainer that has stopped."""
        generation = json.loads(self.content("models/trainer/state.json"))["answers"]["generation"]
        return json.loads(self.content(f"models/trainer/answers-{generation}.json"))

    def trainer_files(self):
        """The text of `state.json` and of every file of answers beside it."""
        names = {path.rsplit("/", 1)[1] for path in self.stored("models/trainer")}
        kept = [name for name in names if name == "state.json" or name.startswith("answers-")]
        try:
            return "".join(self.content(f"models/trainer/{name}").decode() for name in kept)
        except FileNotFoundError:
            # A checkpoint has replaced one.
            return self.trainer_files()

    def files(self, table):
        return [path for path in self.stored(f"archive/{table}") if path.endswith(".parquet")]

    def query(self, table, select, rest=""):
        if not (files := self.files(table)):
            return []
        with duckdb.connect() as database:
            if self.filesystem.type_name == "local":
                glob = f"{self.root}/archive/{table}/**/*.parquet"
                return database.execute(f"SELECT {select} FROM read_parquet(?) {rest}", [glob]).fetchall()
            # DuckDB's own S3 client is a download.
            database.register("fetched", pyarrow.dataset.dataset(files, filesystem=self.filesystem).to_table())
            return database.execute(f"SELECT {select} FROM fetched {rest}").fetchall()

    def views(self):
        """DuckDB, with what `archive views` prints now."""
        database = duckdb.connect()
        if self.filesystem.type_name != "local":
            database.register_filesystem(Bucket(self.filesystem))
        database.execute(self.run("archive", "views").stdout)
        return database

    def wait_for_rows(self, table, count, where=""):
        wait_until(lambda: len(self.query(table, "1", where)) >= count, f"{count} rows in {table}")

    def close(self):
        for process in self.processes:
            process.kill()
            print(f"--- {process.log_path.name}\n{process.log}")
        for consumer, _, _ in self.readers.values():
            consumer.close()
        if self.brokers != os.environ.get("SPANSTREAM_TEST_BROKERS"):
            return
        for deletion in self.admin.delete_topics(list(self.topics.values())).values():
            deletion.exception(TIMEOUT)
