"""Starting up: settings, topics, probes, and a broker that is not there."""

import re
import socket
import threading
import time
import urllib.error
import urllib.request

import pytest
from confluent_kafka.admin import ConfigResource
from findings import fault
from harness import TIMEOUT, wait_until


def status(process, path):
    process.wait_for_log("listening on")
    address = re.search(r"listening on (\S+)", process.log)[1]
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address + path, timeout=10) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code


def forward(listener, broker, change=bytes):
    """Passes connections on to the broker, until the listener is closed. All data goes through `change`."""

    def copy(source, target):
        with source:
            try:
                while data := source.recv(65536):
                    target.sendall(change(data))
            except OSError:
                pass

    host, port = broker.split(",")[0].rsplit(":", 1)
    while True:
        try:
            ends = listener.accept()[0], socket.create_connection((host, int(port)))
        except OSError:
            return
        for direction in [ends, ends[::-1]]:
            threading.Thread(target=copy, args=direction, daemon=True).start()


@pytest.mark.parametrize(
    ("section", "keys", "named"),
    [
        ("kafka", {"guarantee": "mostly"}, "kafka.guarantee"),
        ("archive", {"flush_second": 1}, "archive.flush_second"),
        ("kafka.properties", {"isolation.level": "read_uncommitted"}, "isolation.level"),
        ("kafka.properties", {"security.protocol": "hunter2"}, "security.protocol"),
        ("kafka.properties", {"sasl.password": "hunter2", "max.in.flight": 50}, "max.in.flight"),
        ("http", {"listen": "8080"}, "http.listen"),
        ("trainer", {"window_texts": 0}, "trainer.window_texts"),
    ],
)
def test_wrong_settings_exit_with_2_and_name_the_key(pipeline, section, keys, named):
    pipeline.create("input")
    pipeline.settings[section] |= keys
    process = pipeline.start("tagger")
    assert process.popen.wait(TIMEOUT) == 2
    assert named in process.log
    assert "hunter2" not in process.log


def test_a_variable_overrides_the_file(pipeline):
    pipeline.create("input")
    pipeline.send("input", {"text": "Ada", "body": "Oslo"})
    pipeline.flush()
    pipeline.start("tagger", SPANSTREAM__INPUT__TEXT="/body")
    assert pipeline.results(1)[0]["text"] == "Oslo"


def test_our_topics_are_created_but_the_input_is_waited_for(pipeline):
    pipeline.settings["http"]["listen"] = "127.0.0.1:0"
    process = pipeline.start("tagger")
    process.wait_for_log(f"the topic {pipeline.topics['input']} does not exist")
    assert [key for key in pipeline.topics if not pipeline.partitions(key)] == ["input"]
    [config] = pipeline.admin.describe_configs([ConfigResource("topic", pipeline.topics["kb"])]).values()
    assert config.result(TIMEOUT)["cleanup.policy"].value == "compact"
    assert (status(process, "/healthz"), status(process, "/readyz")) == (200, 503)

    pipeline.create("input")
    wait_until(lambda: status(process, "/readyz") == 200, "readiness")
    pipeline.send_texts(1)
    assert len(pipeline.results(1)) == 1


def test_no_topic_is_created_when_told_not_to(pipeline):
    pipeline.settings["kafka"]["create_topics"] = False
    pipeline.create("input")
    process = pipeline.start()
    process.wait_for_log("does not exist", times=3)
    process.stop()
    assert [key for key in pipeline.topics if pipeline.partitions(key)] == ["input"]


def test_a_taken_port_is_only_a_warning(pipeline):
    pipeline.create("input")
    pipeline.send_texts(1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        pipeline.settings["http"]["listen"] = f"127.0.0.1:{taken.getsockname()[1]}"
        pipeline.start("tagger").wait_for_log("going on without HTTP")
        assert len(pipeline.results(1)) == 1


def test_a_broker_that_is_down_is_waited_for_and_does_not_hold_up_a_shutdown(pipeline):
    pipeline.create("input")
    pipeline.send_texts(1)
    with socket.socket() as door:
        door.bind(("127.0.0.1", 0))
        address = pipeline.settings["kafka"]["brokers"] = f"127.0.0.1:{door.getsockname()[1]}"
        patient, stopped = pipeline.start("tagger"), pipeline.start()
        patient.wait_for_log("no answer from kafka.brokers")
        assert address in patient.log
        began = time.monotonic()
        stopped.stop()
        assert time.monotonic() - began < 10

        door.listen()
        threading.Thread(target=forward, args=(door, pipeline.brokers), daemon=True).start()
        assert len(pipeline.results(1)) == 1


def test_a_broker_older_than_topic_ids_is_named(pipeline):
    def as_kafka_2_7(data):
        """In the answer to ApiVersions, Metadata (3) goes up to version 9. The entry before it is ListOffsets (2)."""
        return re.sub(rb"(\0\x02\0.\0.\0\0\x03\0.\0).", b"\\1\x09", data, count=1, flags=re.DOTALL)

    pipeline.create("input")
    with socket.create_server(("127.0.0.1", 0)) as door:
        threading.Thread(target=forward, args=(door, pipeline.brokers, as_kafka_2_7), daemon=True).start()
        pipeline.settings["kafka"]["brokers"] = f"127.0.0.1:{door.getsockname()[1]}"
        assert "older than Kafka 2.8" in fault(pipeline, "brokers", "--role", "archiver")["message"]
        pipeline.start("tagger").wait_for_log("older than Kafka 2.8")
