"""Servers that a test may kill: an Apache Kafka node of its own, SeaweedFS for S3, and a gate in front of that."""

import http.client
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow.fs
from harness import ROOT, TIMEOUT, wait_until

KEY, SECRET = "test-key", "test-secret-hunter2"


def free_ports(count):
    """So many in a row, below the range that outgoing connections draw from."""
    for first in random.SystemRandom().sample(range(10000, 20000, 16), 100):
        try:
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return range(first, first + count)
    raise AssertionError("found no free ports")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Broker:
    def __init__(self, folder, ports=None, settings=None):
        self.folder, self.ports = folder, ports or free_ports(2)
        port = self.ports[0]
        self.address = f"127.0.0.1:{port}"
        self.variables = os.environ | {"LOCAL_KAFKA_PORT": str(port), "LOCAL_KAFKA_DIR": str(folder)}
        if settings:
            folder.mkdir(parents=True)
            (folder / "extra.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self.start()

    def run(self, verb):
        subprocess.run([ROOT / "deploy/local-kafka", verb], env=self.variables, check=True, capture_output=True)

    def start(self):
        self.run("start")

    def stop(self):
        self.run("stop")

    def send_signal(self, how):
        os.kill(int((self.folder / "pid").read_text()), how)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        self.stop()
        (self.folder / "pid").unlink(missing_ok=True)
        # A killed process holds its ports until its last thread has ended.
        wait_until(lambda: not any(map(is_listening, self.ports)), "the broker's ports to close")

    def close(self):
        if (self.folder / "pid").exists():
            self.kill()
        shutil.rmtree(self.folder / "data", ignore_errors=True)


class Cluster:
    """Brokers that each hold a replica of every partition. A node starts only once a majority has."""

    def __init__(self, folder, size):
        ports = free_ports(2 * size)
        replicated = ["default", "offsets.topic", "transaction.state.log"]
        settings = {f"{kind}.replication.factor": size for kind in replicated} | {
            "min.insync.replicas": size // 2 + 1,
            "transaction.state.log.min.isr": size // 2 + 1,
            "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{ports[2 * n + 1]}" for n in range(size)),
            "offsets.topic.num.partitions": 2 * size,
            # So that a killed node's partitions have a new leader soon.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 3000,
        }

        def start(number):
            return Broker(folder / str(number), ports[2 * number : 2 * number + 2], settings | {"node.id": number})

        with ThreadPoolExecutor(size) as pool:
            self.brokers = list(pool.map(start, range(size)))
        self.address = ",".join(broker.address for broker in self.brokers)

    def each(self, action):
        with ThreadPoolExecutor(len(self.brokers)) as pool:
            list(pool.map(action, self.brokers))


class S3:
    """SeaweedFS, with one bucket."""

    bucket = "spanstream"

    def __init__(self, folder):
        ports = iter(free_ports(8))
        flags = {
            f"{part}.port{kind}": next(ports) for part in ["s3", "master", "volume", "filer"] for kind in ["", ".grpc"]
        }
        self.port = flags["s3.port"]
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags |= {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3": "true", "s3.config": "s3.json"}
        flags |= {"master.telemetry": "false", "s3.port.iceberg": 0, "master.volumeSizeLimitMB": 256, "volume.max": 64}
        arguments = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
        with (folder / "weed.log").open("w") as log:
            self.popen = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log)
        self.files = pyarrow.fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=f"http://127.0.0.1:{self.port}",
            allow_bucket_creation=True,
        )
        wait_until(self.accepts_writes, f"SeaweedFS, whose log is {folder / 'weed.log'}")

    def accepts_writes(self):
        assert self.popen.poll() is None, "SeaweedFS has ended"
        try:
            socket.create_connection(("127.0.0.1", self.port)).close()
            self.files.create_dir(self.bucket)
            with self.files.open_output_stream(f"{self.bucket}/probe") as probe:
                probe.write(b"probe")
        except OSError:
            return False
        return True

    def serve(self, pipeline):
        """Moves the pipeline's stores here, behind a gate of their own."""
        gate, prefix = Gate(self.port), f"{self.bucket}/{uuid.uuid4().hex[:8]}/a b"
        pipeline.settings["store"] = {name: f"s3://{prefix}/{name}" for name in ["models", "archive"]}
        pipeline.variables |= {
            "AWS_ENDPOINT": f"http://127.0.0.1:{gate.server_port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        pipeline.filesystem, pipeline.root = self.files, prefix
        return gate

    def close(self):
        self.popen.kill()
        self.popen.wait()


class Gate(ThreadingHTTPServer):
    """Passes requests on, unless there is a `fault`.

    "unreachable" and "full" refuse them. "deaf" loses some answers to writes. "hung" never answers the next request.
    "contested" answers some creations with S3's 409, and "lazy" confirms each copy before it makes it, as Azure may.
    """

    request_queue_size = 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Passage)
        self.target, self.fault, self.hits = port, None, 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def ask(self, *request):
        upstream = http.client.HTTPConnection("127.0.0.1", self.target, timeout=TIMEOUT)
        upstream.request(*request)
        answer = upstream.getresponse()
        content = answer.read()
        upstream.close()
        return answer, content

    def handle_error(self, *_):
        """Clients are killed in the middle of requests."""

    def close(self):
        self.shutdown()
        self.server_close()


class Passage(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        gate, length = self.server, int(self.headers.get("Content-Length", 0))
        body, fault = self.rfile.read(length), gate.fault
        if fault == "unreachable" or len(body) < length:
            gate.hits += 1
            self.close_connection = True
            return
        if fault == "full" and self.command in ["PUT", "POST"]:
            gate.hits += 1
            return self.reply(507, [], b"<Error><Code>StorageFull</Code><Message>The disk is full</Message></Error>")
        if fault == "hung":
            gate.fault, gate.hits = None, gate.hits + 1
            return time.sleep(TIMEOUT)
        if fault == "contested" and "If-None-Match" in self.headers and random.random() < 0.5:
            gate.hits += 1
            return self.reply(409, [], b"<Error><Code>ConditionalRequestConflict</Code></Error>")
        request = self.command, self.path, body, dict(self.headers)
        if fault == "lazy" and "x-amz-copy-source" in self.headers:
            gate.hits += 1
            threading.Timer(0.1, gate.ask, request).start()
            return self.reply(200, [], b"<CopyObjectResult><ETag>0</ETag></CopyObjectResult>")
        answer, content = gate.ask(*request)
        if fault == "deaf" and self.command == "PUT" and random.random() < 0.3:
            gate.hits += 1
            return self.reply(503, [], b"")
        self.reply(answer.status, answer.getheaders(), content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def reply(self, status, headers, content):
        headers = {name.lower(): value for name, value in headers if name.lower() != "transfer-encoding"}
        self.send_response_only(status)
        for name, value in ({"content-length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
