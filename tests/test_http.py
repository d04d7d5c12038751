"""The HTTP API and its guards. `web.Server` also holds every reply against the OpenAPI file."""

import base64
import json
import re
import subprocess

import openapi_spec_validator
import pytest
from harness import ROOT, TIMEOUT, Pipeline, environment, wait_until
from web import OPENAPI, SCHEMAS, Server

TOKEN = "hunter2:with-a-colon"
OPEN = ["/healthz", "/readyz", "/metrics"]
GUARDED = [(method.upper(), path) for path, item in OPENAPI["paths"].items() for method in item if path not in OPEN]
GUARDED += [("GET", "/console/main.js"), ("GET", "/openapi.json"), ("GET", "/nowhere")]
MOST_BYTES = 20_000


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_encoder):
    """Shared, so each test uses names and texts of its own."""
    pipeline = Pipeline(tmp_path_factory.mktemp("http"), tiny_encoder)
    pipeline.settings["input"]["max_bytes"] = 1000
    try:
        yield Server(pipeline, "tagger,archiver", max_body_bytes=MOST_BYTES)
    finally:
        pipeline.close()


def basic(pair):
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


def guarded_statuses(server, **headers):
    """Each body is one that its route refuses, so 400 shows that a request got that far."""
    headers["content_type"] = "application/json"
    return {server.request(method, path, "{}" * (method == "POST"), **headers).status for method, path in GUARDED}


def found(server, text):
    return [(e["text"], e["type"]) for e in server.post("/v1/tag", {"text": text}).json["entities"]]


def test_the_openapi_file_is_valid_and_is_served_with_all_that_it_refers_to(server):
    openapi_spec_validator.validate(OPENAPI, base_uri=(ROOT / "schemas" / "openapi.json").as_uri())
    served = server.get("/openapi.json")
    assert served.json == OPENAPI
    referred = set(re.findall(r'"\$ref": "([^#"]+)', served.text))
    assert referred and all(server.get(f"/{name}").json == SCHEMAS.contents(name) for name in referred)


def test_on_loopback_no_token_is_needed_but_the_host_must_be_this_machine(server):
    for host in [f"127.0.0.1:{server.port}", "LocalHost", "[::1]:80"]:
        assert guarded_statuses(server, host=host) == {200, 400, 404}, host
    for host in ["example.test", "localhost.example.test", f"127.0.0.1.example.test:{server.port}", ""]:
        assert guarded_statuses(server, host=host) == {403}, host
    assert {server.get(path, host="example.test").status for path in OPEN} == {200}


def test_another_address_without_a_token_serves_only_health_and_metrics(pipeline):
    server = Server(pipeline, "tagger", host="0.0.0.0")
    assert "need http.token" in server.process.log
    assert {server.get(path).status for path in OPEN} == {200}
    for headers in [{}, {"authorization": "Bearer "}, {"authorization": basic("ann:")}]:
        assert guarded_statuses(server, **headers) == {401}, headers
    assert "www-authenticate" not in server.get("/").headers, "no password could help"


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_once_there_is_a_token_all_but_health_and_metrics_needs_it(pipeline, host):
    (pipeline.folder / "token").write_text(f"{TOKEN}\n")
    pipeline.variables["RUST_LOG"] = "debug"
    server = Server(pipeline, "tagger", host=host, token_file="token")
    assert {server.get(path).status for path in OPEN} == {200}
    assert guarded_statuses(server) == {401}
    for wrong in [f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", TOKEN, basic(TOKEN), "Basic !", "Bearer é"]:
        assert guarded_statuses(server, authorization=wrong) == {401}, wrong
    for right in [f"Bearer {TOKEN}", f"bearer {TOKEN}", basic(f"ann:{TOKEN}"), basic(f":{TOKEN}")]:
        assert guarded_statuses(server, authorization=right, host="example.test") == {200, 400, 404}, right

    # A browser sends a password that it knows along with another site's request.
    assert server.post("/v1/tag", {"text": ""}, authorization=right, sec_fetch_site="cross-site").status == 403
    refused = server.get("/")
    assert refused.headers["www-authenticate"].startswith("Basic ")
    assert "hunter2" not in refused.text + server.get("/metrics").text + server.process.log


def test_posts_from_other_sites_are_refused(server):
    cases = [
        ({"sec_fetch_site": "cross-site"}, 403),
        ({"sec_fetch_site": "same-site", "origin": "http://127.0.0.1"}, 403),
        ({"origin": "http://example.test"}, 403),
        ({"origin": "http://127.0.0.1"}, 403),
        ({"origin": "null"}, 403),
        ({"content_type": "text/plain; application/json"}, 415),
        ({"content_type": "application/x-www-form-urlencoded"}, 415),
        ({"origin": server.origin}, 202),
        ({"sec_fetch_site": "same-origin", "origin": "https://proxy.test"}, 202),
        ({"content_type": "Application/JSON; charset=utf-8"}, 202),
    ]
    for number, (headers, status) in enumerate(cases):
        assert server.post("/v1/kb", {"surface": f"site {number}", "type": "X"}, **headers).status == status, headers
    assert [key for key in server.names_added() if "site" in key] == ["X:site 7", "X:site 8", "X:site 9"]

    asked = server.request("OPTIONS", "/v1/kb", origin="http://example.test", access_control_request_method="POST")
    for reply in [asked, server.get("/v1/results", origin="http://example.test"), server.get("/")]:
        assert "access-control-allow-origin" not in reply.headers
        assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]


def test_bodies_are_limited_and_the_refusal_names_the_limit(server):
    def padded(length):
        return b'{"text": "Ada"}'.ljust(length)

    assert server.post("/v1/tag", padded(MOST_BYTES)).status == 200
    assert server.post("/v1/tag", {"text": "é" * 500}).status == 200
    cases = [
        ("/v1/tag", padded(MOST_BYTES + 1), "http.max_body_bytes"),
        ("/v1/tag", padded(10_000_000), "http.max_body_bytes"),
        # In chunks, with no length stated.
        ("/v1/tag", iter([padded(MOST_BYTES), b" "]), "http.max_body_bytes"),
        ("/v1/tag", {"text": "é" * 501}, "input.max_bytes"),
        ("/v1/feedback", padded(16_385), "16384"),
        ("/v1/kb", padded(16_385), "16384"),
    ]
    for path, body, limit in cases:
        reply = server.post(path, body)
        assert reply.status == 413 and limit in reply.json["error"], (path, reply)


def test_a_client_over_its_rate_is_told_to_wait_and_probes_still_pass(pipeline):
    server = Server(pipeline, "tagger", requests_per_second=2)
    assert [server.get("/v1/status").status for _ in range(4)] == [200] * 4
    refused = wait_until(lambda: (reply := server.get("/v1/status")).status == 429 and reply, "a refusal")
    assert refused.headers["retry-after"] == "1" and "http.requests_per_second" in refused.json["error"]
    assert {server.get(path).status for path in OPEN * 5} == {200}
    wait_until(lambda: server.get("/v1/status").status == 200, "the next turn")


def test_a_bad_request_is_told_its_cause_in_json(server):
    cases = [
        (path, body, cause)
        for path in ["/v1/tag", "/v1/feedback", "/v1/kb"]
        for body, cause in [
            (b"", "JSON"),
            (b"{", "JSON"),
            (b'"\xff"', "JSON"),
            (b"[" * 9000, "JSON"),
            (b"[]", "object"),
        ]
    ]
    cases += [
        ("/v1/tag", {}, "`text`"),
        ("/v1/tag", {"text": 7}, "text: "),
        ("/v1/feedback", {"entity": "nonsense", "answer": "none"}, "not the id of an entity"),
        ("/v1/kb", {"surface": "Petra"}, "type"),
        ("/v1/kb", {"surface": " ", "type": "LOC"}, "surface"),
        ("/v1/kb", {"surface": "", "type": ""}, "surface"),
    ]
    for path, body, cause in cases:
        reply = server.post(path, body)
        assert reply.status == 400 and cause in reply.json["error"], (path, body, reply)
    for path, status, cause in [("/v1/results?after=x", 400, "after"), ("/v2", 404, "route"), ("/v1/tag", 405, "GET")]:
        reply = server.get(path)
        assert reply.status == status and cause in reply.json["error"], (path, reply)


def test_a_tagged_text_is_not_recorded_and_cannot_be_answered(server):
    result = server.post("/v1/tag", {"text": "🙂 Ada keeps a secret", "id": 7}).json
    [ada] = result["entities"]
    assert (result["source"]["id"], ada["start"], ada["utf16"], ada["type"]) == ("7", 2, [3, 6], "PER")
    missed = {"result": result["id"], "answer": "missed", "start": 0, "end": 1, "type": "FACE"}
    for answer in [{"entity": ada["id"], "answer": "none"}, missed]:
        reply = server.post("/v1/feedback", answer)
        assert reply.status == 400 and "not recorded" in reply.json["error"]

    later = server.show("Boris tells all")
    server.pipeline.wait_for_rows("messages", 1, f"WHERE id = '{later['id']}'")
    records = [record.value() for key in server.pipeline.topics for record in server.pipeline.read_to_end(key)]
    seen = [records, server.pipeline.query("messages", "text"), server.get("/v1/results").text, server.process.log]
    assert "a secret" not in str(seen) and "unrecorded" not in str(seen)


def test_answers_reach_their_topic_under_the_results_id_and_then_the_figures(server):
    result = server.show("🙂 Zed met Ada")
    answers = [
        {"entity": result["entities"][0]["id"], "answer": "pick", "type": "PER", "user": "ann", "app": "mine"},
        {"result": result["id"], "answer": "missed", "start": 2, "end": 5, "type": "ROBOT"},
    ]
    for answer in answers:
        reply = server.post("/v1/feedback", answer)
        assert (reply.status, reply.json) == (202, {"topic": server.pipeline.topics["feedback"], "key": result["id"]})
    records = server.pipeline.read_to_end("feedback")
    assert [(r.key().decode(), json.loads(r.value())) for r in records] == [(result["id"], one) for one in answers]

    [name] = wait_until(lambda: server.get("/v1/kb/suggestions").json["names"], "a suggestion")
    assert (name["surface"], name["type"], name["confirmed"]) == ("Zed", "ROBOT", 1)
    accepted = [{"model_version": None, "answers": 1, "accepted": 1}]
    wait_until(lambda: server.get("/v1/models").json == {"models": [], "acceptance": accepted}, "the acceptance")


def test_a_name_reaches_its_topic_and_then_the_tagger(server):
    row = {"surface": "São Tomé", "type": "ISLE", "aliases": ["S. Tomé"]}
    assert server.post("/v1/kb", row).json == {"topic": server.pipeline.topics["kb"], "key": "ISLE:São Tomé"}
    record = server.pipeline.read_to_end("kb")[-1]
    assert (record.key().decode(), json.loads(record.value())) == ("ISLE:São Tomé", row)
    wait_until(lambda: found(server, "off to S. Tomé") == [("S. Tomé", "ISLE")], "the new name")
    assert "ISLE" in server.get("/v1/status").json["types"]


def test_any_process_follows_all_results_but_only_a_tagger_tags(pipeline):
    pipeline.create("input", 3)
    pipeline.start("tagger")
    server = Server(pipeline, "archiver")
    reply = server.post("/v1/tag", {"text": "Ada"})
    assert reply.status == 503 and "tagger role" in reply.json["error"]

    def follow():
        nonlocal cursor
        page = server.get(f"/v1/results?after={cursor}").json
        cursor = page["next"]
        seen.extend(page["results"])
        return len(seen) >= pipeline.sent

    seen, cursor = [], 0
    for _ in range(3):
        pipeline.send_texts(5)
        wait_until(follow, "the results")
    assert sorted(seen, key=lambda one: one["id"]) == sorted(pipeline.results(15), key=lambda one: one["id"])
    assert server.get(f"/v1/results?after={cursor + 1}").json["results"] == seen, "an earlier process's cursor"


def test_the_manuals_examples_run_as_written(server):
    [script] = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8"), re.DOTALL)
    replies = []
    for line in script.replace("127.0.0.1:8080", f"127.0.0.1:{server.port}").splitlines():
        assert server.origin in line
        variables = environment(no_proxy="127.0.0.1")
        replies.append(json.loads(subprocess.check_output(["bash", "-c", line], env=variables, timeout=TIMEOUT)))
    tagged, added = replies
    assert (tagged["text"], added["key"]) == ("Flights to Jordan resume.", "LOC:Petra")
    assert "LOC:Petra" in server.names_added()


def test_half_a_surrogate_pair_is_tagged_as_on_kafka(server):
    assert server.post("/v1/tag", {"text": "Oslo \ud83d"}).json["text"] == "Oslo \ufffd"
