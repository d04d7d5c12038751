"""Metrics, probes and logs, and the files in deploy/ that rest on them."""

import json
import re
import shutil
import signal
import socket
import subprocess
import time
import tomllib
import urllib.error
import urllib.request
from datetime import datetime

import kubernetes_validate
import pytest
import yaml
from harness import ROOT, TIMEOUT, Process, command, sentence, wait_until
from registry import Registry

MONITORING, KUBERNETES = ROOT / "deploy/monitoring", ROOT / "deploy/kubernetes"
UNKNOWN_RESULT = f"19ca9473200-{'0' * 32}"
QUICK = {"learning_rate": 1e-3, "head_learning_rate": 1e-2, "average_steps": 2, "batch_texts": 8, "window_seconds": 0.2}


def promtool(*arguments, given=None):
    if not shutil.which("promtool"):
        pytest.skip("promtool, which comes with Prometheus, is not on PATH; scripts/test can fetch it only with apt")
    done = subprocess.run(["promtool", *arguments], input=given, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stdout + done.stderr


class Watched:
    """A process, as Prometheus and the kubelet see it."""

    def __init__(self, process):
        self.process = process
        self.process.wait_for_log("listening on")
        self.address = re.search(r"listening on (http://[\d.:]+)", self.process.log)[1]

    def get(self, path):
        try:
            reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                self.address + path, None, TIMEOUT
            )
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.read().decode().strip()

    def wait_for(self, path, status, body):
        wait_until(lambda: self.get(path) == (status, body), f"{path} to say {body!r}")

    def metrics(self):
        """By name and labels, as in `ready{part=tagger}`."""
        lines = re.findall(r"^spanstream_(\S+) (\S+)$", self.get("/metrics")[1], re.MULTILINE)
        return {series.replace('"', ""): float(value) for series, value in lines}

    def wait_for_metrics(self, expected):
        """`None` stands for a series that is absent."""

        def now():
            metrics = self.metrics()
            return {series: metrics.get(series) for series in expected}

        try:
            wait_until(lambda: now() == expected, "the metrics")
        except AssertionError:
            assert now() == expected


def watch(pipeline, roles=None):
    pipeline.settings["http"]["listen"] = "127.0.0.1:0"
    return Watched(pipeline.start(roles))


def documented():
    """Each metric's labels."""
    table = (ROOT / "docs/metrics.md").read_text().partition("## Metrics")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|(.*?)\|", table, re.MULTILINE)
    return {name: set(re.findall(r"\w+", labels)) for name, labels in rows}


def exported(watched):
    names = {}
    for series in watched.metrics():
        name = re.sub(r"_seconds_(bucket|sum|count)$", "_seconds", series.partition("{")[0])
        names.setdefault(name, set()).update(set(re.findall(r"[{,](\w+)=", series)) - {"le"})
    return names


def test_the_metrics_count_known_traffic(pipeline):
    pipeline.settings["trainer"] |= {"window_texts": 100_000, "window_seconds": 3600}
    pipeline.settings["feedback"]["wait_seconds"] = 0.5
    pipeline.create("input", 2)
    pipeline.send_texts(10)
    pipeline.send("input", {"text": "an hour old"}, timestamp=int(1000 * (time.time() - 3600)))
    for value in ["not JSON", "nor this", {"body": "no text"}]:
        pipeline.send("input", value)
    pipeline.flush()
    watched = watch(pipeline)
    results = [result for result in pipeline.results(11) if result["entities"]]
    first, second = results[:2]
    for result in results[2:5]:
        pipeline.answer(result, entity=result["entities"][0]["id"], answer="pick", type=result["entities"][0]["type"])
    pipeline.answer(first, entity=first["entities"][0]["id"], answer="not_entity")
    pipeline.answer(first, entity=first["entities"][1]["id"], answer="pick", type="SHIP")
    pipeline.answer(first, entity=first["entities"][1]["id"], answer="retract")
    pipeline.answer(second, entity=second["entities"][0]["id"], answer="none", shown=["SHIP"])
    flew = second["text"].index("flew")
    pipeline.answer(second, result=second["id"], answer="missed", start=flew, end=flew + 4, type="VERB")
    pipeline.answer(second, result=UNKNOWN_RESULT, answer="missed", start=0, end=1, type="VERB")
    assert [watched.get(path)[0] for path in ["/v1/status", "/v1/status", "/nothing"]] == [200, 200, 404]
    outcomes = {"accepted": 3, "rejected": 2, "retracted": 1, "explored": 1, "missed": 1}
    topics = pipeline.topics
    watched.wait_for_metrics(
        {
            "results_total": 11,
            "entities_total{origin=kb}": 20,
            "result_delay_seconds_bucket{le=1800}": 10,
            "result_delay_seconds_count": 11,
            "dead_letters_total{reason=invalid_json,role=tagger}": 2,
            "dead_letters_total{reason=missing_field,role=tagger}": 1,
            "dead_letters_total{reason=unknown_result,role=trainer}": 1,
            f"list_info{{version={first['kb_version']}}}": 1,
            "list_names": 12,
            f"archived_total{{topic={topics['entities']}}}": 11,
            f"archived_total{{topic={topics['feedback']}}}": 9,
            f"lag_records{{role=tagger,topic={topics['input']}}}": 0,
            f"lag_records{{role=archiver,topic={topics['feedback']}}}": 0,
            "trainer_active": 1,
            "windows_total": 0,
            "rollbacks_total": 0,
            "answers_waiting": 0,
            "joins_missed_total": 1,
            "http_requests_total{status=200}": 2,
            "http_requests_total{status=404}": 1,
        }
        | {f"answers_total{{outcome={outcome}}}": count for outcome, count in outcomes.items()}
        | {f"ready{{part={part}}}": 1 for part in ["brokers", "tagger", "trainer", "archiver"]}
        | {f"restarts_total{{role={role}}}": 0 for role in ["tagger", "trainer", "archiver"]}
    )
    assert watched.metrics()["batch_seconds_count"] >= 1
    page = watched.get("/metrics")[1]
    with_a_model = ["model_info", "model_acceptance_ratio"]
    assert exported(watched) == {name: labels for name, labels in documented().items() if name not in with_a_model}

    names = pipeline.folder / "names.tsv"
    names.write_text(names.read_text() + "Zed\tPER\t\n")
    watched.wait_for_metrics({"list_names": 13, f"list_info{{version={first['kb_version']}}}": None})
    names.unlink()
    pipeline.send("kb", "no row", key="broken")
    pipeline.flush()
    watched.wait_for_metrics({"list_names": 13, "list_broken{source=files}": 1, "list_broken{source=topic}": 1})
    promtool("check", "metrics", given=page + "\n")


def test_the_metrics_follow_training_and_the_model_that_serves(pipeline):
    pipeline.settings["trainer"] |= QUICK | {"publish_seconds": 3600}
    pipeline.create("input")
    pipeline.send_texts(216)
    watched = watch(pipeline, "tagger,trainer")
    version = wait_until(lambda: pipeline.send_texts(4) or pipeline.tag("Ada")["model_version"], "a model")
    watched.wait_for_metrics({f"model_info{{version={version}}}": 1, "models_published_total": 1})

    def agrees_with_the_log():
        metrics, losses = watched.metrics(), re.findall(r"window .* loss ([\d.]+)", watched.process.log)
        return metrics["windows_total"] == len(losses) and abs(metrics["window_loss"] - float(losses[-1])) < 1e-4

    wait_until(agrees_with_the_log, "the windows' count and loss")

    standby = watch(pipeline, "trainer")
    standby.process.wait_for_log("standing by")
    standby.wait_for("/readyz", 200, "ready")
    assert [one.metrics()["trainer_active"] for one in [watched, standby]] == [1, 0]

    with watched.process.frozen():
        broken = pipeline.run("model", "import", f"data/models/versions/{version}").stdout.strip()
        for weights in (pipeline.folder / "data/models/versions" / broken).glob("*.safetensors"):
            weights.write_bytes(b"damaged")
    wait_until(lambda: watched.metrics()["model_load_failures_total"], "the failure")
    assert [series for series in watched.metrics() if "model_info" in series] == [f"model_info{{version={version}}}"]


def test_the_acceptance_is_that_of_a_published_card(pipeline):
    pipeline.settings["trainer"] |= QUICK | {"publish_seconds": 2}
    pipeline.create("input")
    watched = watch(pipeline, "tagger,trainer")

    def estimate():
        for number in range(pipeline.sent, pipeline.sent + 200):
            pipeline.send("input", {"text": f"{sentence(number)} {number}"})
        pipeline.sent += 200
        for result in pipeline.results(pipeline.sent)[-200:]:
            for entity in result["entities"][:1]:
                answer = {"entity": entity["id"], "answer": "pick", "type": entity["type"], "user": result["id"]}
                pipeline.send("feedback", answer, key=result["id"])
        pipeline.flush()
        wait_until(lambda: pipeline.committed("trainer", "entities") >= pipeline.sent, "a checkpoint")
        metrics = watched.metrics()
        shares = {key: metrics.get(f"model_acceptance_ratio{{estimate={key}}}") for key in ["value", "low", "high"]}
        return None not in shares.values() and {key: 100 * share for key, share in shares.items()}

    percent = wait_until(estimate, "a model that answers have judged")
    gates = [json.loads(path.read_text())["gate"] for path in pipeline.folder.glob("data/models/versions/*/card.json")]
    assert pytest.approx(percent) in [gate["acceptance"]["doubly_robust"] for gate in gates if gate["acceptance"]]


@pytest.fixture
def registry(pipeline):
    """The simplest thing that a tagger needs and a test can take away."""
    registry = Registry()
    pipeline.settings |= {"registry": {"url": registry.url}, "output": {"format": "avro"}}
    pipeline.create("input", 2)
    yield registry
    registry.close()


def test_a_role_between_two_tries_is_alive_but_not_ready_and_its_lag_shows(pipeline, registry):
    pipeline.settings["http"]["stuck_seconds"] = 1
    registry.fault = "closed"
    pipeline.send_texts(7)
    watched, lag = watch(pipeline, "tagger"), f"lag_records{{role=tagger,topic={pipeline.topics['input']}}}"
    watched.process.wait_for_log("starting again", times=2)
    watched.wait_for_metrics({lag: 7, "ready{part=tagger}": 0, "ready{part=brokers}": 1})
    assert watched.metrics()["restarts_total{role=tagger}"] >= 2
    assert watched.get("/readyz") == (503, "waiting for: tagger")
    watched.wait_for("/healthz", 200, "ok")
    registry.fault = None
    watched.wait_for("/readyz", 200, "ready")
    watched.wait_for_metrics({lag: 0, "results_total": 7})


def test_a_batch_that_hangs_fails_liveness_and_a_process_that_stops_is_not_ready(pipeline, registry):
    pipeline.settings["http"]["stuck_seconds"] = 1
    pipeline.settings["input"]["format"] = "avro"
    pipeline.settings["input"]["text"] = ""
    watched = watch(pipeline, "tagger")
    watched.wait_for("/readyz", 200, "ready")
    for is_last in [False, True]:
        watched.wait_for("/healthz", 200, "ok")
        registry.awake.clear()
        pipeline.send("input", registry.write(registry.add("lines", "string"), "Ada"))
        pipeline.flush()
        watched.wait_for("/healthz", 503, "stuck: a batch")
        if is_last:
            watched.process.popen.send_signal(signal.SIGTERM)
            watched.wait_for("/readyz", 503, "waiting for: shutdown")
        registry.awake.set()
    assert watched.process.popen.wait(TIMEOUT) == 0
    assert len(pipeline.read_to_end("entities")) == 2


def test_a_broker_that_goes_away_fails_readiness_and_not_liveness(isolated, broker):
    isolated.settings["http"]["stuck_seconds"] = 4
    isolated.create("input")
    watched, lag = watch(isolated, "tagger"), f"lag_records{{role=tagger,topic={isolated.topics['input']}}}"
    watched.wait_for("/readyz", 200, "ready")
    watched.wait_for_metrics({lag: 0})
    broker.send_signal(signal.SIGSTOP)
    watched.wait_for_metrics({lag: None, "ready{part=brokers}": 0})
    status, body = watched.get("/readyz")
    assert status == 503
    assert "brokers" in body
    watched.wait_for("/healthz", 200, "ok")
    broker.send_signal(signal.SIGCONT)
    watched.wait_for("/readyz", 200, "ready")
    watched.wait_for_metrics({lag: 0})


def lines(log):
    def once_each(pairs):
        assert len(dict(pairs)) == len(pairs), pairs
        return dict(pairs)

    parsed = [json.loads(line, object_pairs_hook=once_each) for line in log.splitlines()]
    for line in parsed:
        assert line.keys() - {"role"} == {"timestamp", "level", "target", "message"}
        assert datetime.fromisoformat(line["timestamp"]).tzinfo
    return parsed


def test_every_line_of_a_json_log_is_an_object(pipeline):
    pipeline.create("input")
    pipeline.send("input", 'not "JSON"\n')
    pipeline.send_texts(1)
    pipeline.settings["log"] = {"format": "json"}
    pipeline.settings["kafka.properties"]["debug"] = "broker"
    process = pipeline.start(RUST_LOG="debug,rdkafka=trace")
    for said in ["dead letter for", "ready to train", "archived"]:
        process.wait_for_log(said)
    process.stop()
    logged = lines(process.log)
    assert {line.get("role") for line in logged} == {None, "tagger", "trainer", "archiver"}
    [letter] = [line for line in logged if "dead letter for" in line["message"]]
    assert (letter["level"], letter["role"]) == ("WARN", "tagger")
    assert {"librdkafka", "spanstream", "rdkafka"} <= {line["target"].partition(":")[0] for line in logged}


@pytest.mark.parametrize("chosen", ["info", "off"])
def test_the_error_that_ends_a_process_is_json_too(pipeline, chosen):
    pipeline.settings["tagger"]["top_kk"] = 1
    pipeline.variables["RUST_LOG"] = chosen
    [line] = lines(pipeline.run("run", "--log-format", "json", status=2).stderr)
    assert line["level"] == "ERROR"
    assert "top_kk" in line["message"]


def test_the_alerts_pass_their_tests():
    promtool("check", "rules", "--lint-fatal", MONITORING / "alerts.yml")
    promtool("test", "rules", MONITORING / "alerts.test.yml")


def test_the_queries_parse_and_use_only_documented_metrics_and_labels(tmp_path):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    [alerts] = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    metrics = documented()
    for query in queries + [rule["expr"] for rule in alerts["rules"]]:
        known = {"job", "namespace", "instance", "le"}
        selectors = re.findall(r"spanstream_(\w+?)(?:_bucket)?\b(?:\{(.*?)\})?", query)
        assert selectors
        for name, matchers in selectors:
            assert set(re.findall(r"(\w+)[=!]", matchers)) - {"job"} <= metrics[name], query
            known |= metrics[name]
        assert set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))) <= known, query

    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")


def patched(base, patch):
    """As much of a strategic merge as pod.patch.yaml needs."""
    if isinstance(base, dict):
        return base | {key: patched(base.get(key), value) for key, value in patch.items()}
    return patch if base is None else [patched(*pair) for pair in zip(base, patch, strict=True)]


def manifests():
    kustomization = yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())
    patch = {"spec": yaml.safe_load((KUBERNETES / "pod.patch.yaml").read_text())["spec"]}
    patch["spec"]["template"]["spec"]["containers"][0].pop("name")
    files = [yaml.safe_load_all((KUBERNETES / name).read_text()) for name in kustomization["resources"]]
    return [patched(one, patch) if one["kind"] == "Deployment" else one for file in files for one in file]


def test_the_manifests_are_valid_and_fit_together():
    for manifest in manifests():
        if not manifest["apiVersion"].startswith("keda.sh/"):
            kubernetes_validate.validate(manifest, "1.37", strict=True)
    named = {(one["kind"], one["metadata"]["name"]): one["spec"] for one in manifests()}
    scaler = named["ScaledObject", "spanstream-tagger"]
    trigger, on_cores = scaler["triggers"]
    assert set(re.findall(r"spanstream_(\w+)", on_cores["metadata"]["query"])) <= documented().keys()
    assert ("TriggerAuthentication", trigger["authenticationRef"]["name"]) in named
    kafka = tomllib.loads((KUBERNETES / "spanstream.toml").read_text())["kafka"]
    assert trigger["metadata"]["bootstrapServers"] == kafka["brokers"]
    assert ".svc." in kafka["brokers"], "KEDA looks it up from another namespace"
    assert trigger["metadata"]["consumerGroup"] == f"{kafka.get('group', 'spanstream')}.tagger"
    taggers = named["Deployment", scaler["scaleTargetRef"]["name"]]["template"]
    assert named["Service", "spanstream"]["selector"] == taggers["metadata"]["labels"]
    assert on_cores["metadata"]["threshold"] == taggers["spec"]["containers"][0]["resources"]["limits"]["cpu"]


@pytest.mark.parametrize("role", ["tagger", "trainer", "archiver"])
def test_a_pod_starts_with_its_arguments_and_mounts_and_answers_its_probes(pipeline, role):
    [deployment] = [
        m for m in manifests() if (m["kind"], m["metadata"]["name"]) == ("Deployment", f"spanstream-{role}")
    ]
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}

    def here(text):
        return re.sub("|".join(mounts[name] for name in contents), r"root\g<0>", text)

    contents = {
        "settings": {"spanstream.toml": (KUBERNETES / "spanstream.toml").read_text()},
        "lists": {"names.csv": (KUBERNETES / "names.csv").read_text()},
        "secrets": {"kafka-password": "hunter2", "http-token": "hunter2-hunter2-hunter2"},
    }
    for mount, files in contents.items():
        (folder := pipeline.folder / here(mounts[mount])).mkdir(parents=True)
        for name, content in files.items():
            (folder / name).write_text(here(content))
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        # The example's brokers and bucket must not be asked.
        elsewhere = {
            "SPANSTREAM__KAFKA__BROKERS": f"127.0.0.1:{nobody.getsockname()[1]}",
            "SPANSTREAM__STORE__MODELS": "models",
            "SPANSTREAM__STORE__ARCHIVE": "archive",
            "SPANSTREAM__HTTP__LISTEN": "127.0.0.1:0",
        }
        pipeline.processes.append(Process(command(*map(here, container["args"])), pipeline.folder, elsewhere))
        pod = Watched(pipeline.processes[-1])
        for probe in ["startupProbe", "livenessProbe"]:
            assert pod.get(container[probe]["httpGet"]["path"]) == (200, "ok")
        status, body = pod.get(container["readinessProbe"]["httpGet"]["path"])
        assert (status, role in body) == (503, True)
        assert [pod.get(path)[0] for path in ["/metrics", "/v1/status"]] == [200, 401]
        pod.process.wait_for_log("Connection refused")
        pod.process.kill()
    assert lines(pod.process.log)
    assert "hunter2" not in pod.process.log
