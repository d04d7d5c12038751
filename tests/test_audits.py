"""Audits through the API: which texts are drawn, what they measure, and that they judge models but teach none."""

import json
import re
import shutil

from harness import PEOPLE, PLACES, wait_until
from web import Server

# The list lacks the bank, and takes Paris for a place.
TRUTH = dict.fromkeys([*PEOPLE, "Paris"], "PER") | dict.fromkeys(set(PLACES) - {"Paris"}, "LOC") | {"Tarn": "ORG"}


def text(number):
    names = [f"{PEOPLE[(number + at) % 6]} saw {PLACES[(number // 6 + at) % 6]}" for at in range(5)]
    return f"{number}: {', '.join(names)} for Tarn"


def audit_all(server, user="ana"):
    """A reviewer who knows the truth."""
    audited, request = [], {"user": user}
    while questions := server.post("/v1/audit/next", request).json["questions"]:
        result = questions[0]["result"]
        names = re.finditer("|".join(TRUTH), result["text"])
        entities = [{"start": name.start(), "end": name.end(), "type": TRUTH[name[0]]} for name in names]
        assert server.post("/v1/audit", {"user": user, "result": result["id"], "entities": entities}).status == 200
        audited.append(result)
        request = {"user": user, "answered": [questions[0]["id"]]}
    return audited


def test_audited_texts_measure_every_version_serve_the_gate_and_are_never_learned(pipeline, trained_model):
    pipeline.settings["trainer"] |= {"window_seconds": 0.5, "publish_seconds": 1, "replay_passes": 1}
    pipeline.import_model(trained_model)
    server = Server(pipeline, "tagger,archiver")
    assert "no audited text" in pipeline.run("audit", status=1).stderr
    for number in range(760):
        pipeline.send("input", {"id": f"own-{number}", "text": text(number)})
    pipeline.flush()
    results = pipeline.results(760)
    wait_until(lambda: results[-1]["id"] in server.get("/v1/results").text, "the last result")

    audited = audit_all(server)
    ids = {result["id"] for result in audited}
    assert 30 <= len(ids) == len(audited) <= 55
    other = next(result for result in results if result["id"] not in ids)
    assert server.post("/v1/audit", {"user": "ana", "result": other["id"], "entities": []}).status == 404
    past_the_end = [{"start": 0, "end": 999, "type": "PER"}]
    assert server.post("/v1/audit", {"user": "ana", "result": audited[0]["id"], "entities": past_the_end}).status == 400

    report = json.loads(pipeline.run("audit", "--json").stdout)
    assert report == server.get("/v1/audit").json and report["texts"] == len(ids)
    listed, model = report["versions"]
    assert [listed["version"], model["version"][:7]] == ["list", "000001-"]
    paris = sum(result["text"].count("Paris") for result in audited)
    assert [listed[key] for key in ["gold", "predicted", "correct"]] == [
        11 * len(ids),
        10 * len(ids),
        10 * len(ids) - paris,
    ]
    assert listed["precision"]["low"] < 100 * (1 - 5 / 60) < listed["precision"]["high"]
    assert listed["types"]["ORG"]["precision"] is None and listed["types"]["ORG"]["recall"]["value"] == 0
    assert "more texts" in pipeline.run("audit", "list", "1").stdout

    pipeline.answer(audited[0], entity=audited[0]["entities"][0]["id"], answer="pick", type="PER", user="bo")
    trainer = pipeline.start("trainer")
    wait_until(
        lambda: "F1" in trainer.log and len(pipeline.query("training", "DISTINCT message_id")) > 600, "a verdict"
    )
    trainer.stop()
    assert not ids & {row[0] for row in pipeline.query("training", "DISTINCT message_id")}

    shutil.rmtree(pipeline.folder / "data/archive/messages")
    forgotten = pipeline.run("archive", "forget", "--source-id", audited[1]["source"]["id"])
    assert "audits: 1 texts removed" in forgotten.stdout
    assert server.get("/v1/audit?versions=list").json["texts"] == len(ids) - 1
    pipeline.run("users", "set-aside", "ana")
    assert server.get("/v1/audit?versions=list").json["texts"] == 0
