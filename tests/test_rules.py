"""Answers that hold for a name in every text, from the feedback topic to the taggers, the API and the archive."""

import json
import shutil

import pytest
from harness import validator, wait_until
from web import Server


@pytest.fixture
def pipeline(pipeline):
    # No model ever comes, so the list and the rules alone decide.
    pipeline.settings["trainer"] |= {"encoder": "light", "window_seconds": 3600, "publish_seconds": 1}
    return pipeline


def found(pipeline, text):
    return [(entity["text"], entity["type"], entity["kb_id"]) for entity in pipeline.tag(text)["entities"]]


def wait_for(pipeline, text, expected):
    wait_until(lambda: found(pipeline, text) == expected, f"{expected} in {text!r}")


def rule(pipeline, result, name, user="ana", **answer):
    start = result["text"].index(name)
    entities = [entity["id"] for entity in result["entities"] if entity["text"] == name]
    place = {"entity": entities[0]} if entities else {"result": result["id"], "start": start, "end": start + len(name)}
    pipeline.answer(result, scope="name", user=user, **place, **answer)


def test_each_kind_holds_in_every_text_through_a_restart_until_it_is_taken_back(pipeline, tmp_path):
    server = Server(pipeline, None)
    first = pipeline.tag("Ada met Paris in Riga, near Tarn Bank")
    earlier = pipeline.tag("Paris and Ada, Riga")
    rule(pipeline, first, "Ada", answer="not_entity")
    rule(pipeline, first, "Paris", answer="pick", type="PER")
    rule(pipeline, first, "Riga", answer="pick", type="LOC", kb_id="place-Oslo", user="bo")
    rule(pipeline, first, "Tarn Bank", answer="missed", type="ORG")
    rule(pipeline, first, "Tarn Bank", answer="missed", type="ORG", user="bo")
    # Saying the same again takes no rule back.
    pipeline.answer(first, entity=first["entities"][0]["id"], answer="not_entity", user="ana")
    text = "🙂 Tarn Bank, tarn bank, Riga, Ada and Paris"
    ruled = [("Tarn Bank", "ORG", None), ("Riga", "LOC", "place-Oslo"), ("Paris", "PER", None)]
    wait_for(pipeline, text, ruled)
    for record in pipeline.read_to_end("corrections"):
        validator("corrections").validate(json.loads(record.value()))

    pipeline.wait_for_rows("feedback", 6)
    query = "SELECT text, type, kb_id FROM current_entities WHERE message_id = ? ORDER BY span_start"
    assert pipeline.views().execute(query, [earlier["id"]]).fetchall() == [ruled[2], ruled[1]]
    exported = [json.loads(line) for line in pipeline.run("archive", "export").stdout.splitlines()]
    assert [[e["type"] for e in row["entities"]] for row in exported if row["text"] == earlier["text"]] == [
        ["PER", "LOC"]
    ]

    assert server.post("/v1/kb", {"surface": "=Zed", "type": "per", "added": {"by": "cy"}}).status == 202
    listed = wait_until(
        lambda: (page := server.get("/v1/rules").json)["names"] and len(page["rules"]) == 4 and page, "rules"
    )
    makers = {one["name"]: [answer["user"] for answer in one["answers"]] for one in listed["rules"]}
    assert makers == {"Ada": ["ana"], "Paris": ["ana"], "Riga": ["bo"], "Tarn Bank": ["ana", "bo"]}
    assert [(name["key"], name["user"]) for name in listed["names"]] == [("PER:=Zed", "cy")]
    (tmp_path / "rules.jsonl").write_text(server.get("/v1/rules.jsonl").text)
    (tmp_path / "text.txt").write_text(f"{text} =Zed")
    tagged = json.loads(pipeline.run("tag", "--no-model", "--kb", "rules.jsonl", "text.txt").stdout)
    assert [(e["text"], e["type"], e["kb_id"]) for e in tagged["entities"]] == [*ruled, ("=Zed", "PER", None)]

    # Nothing remembers the result that they were made on, but for the trainer's answers.
    server.process.stop()
    shutil.rmtree(pipeline.folder / "data/archive/messages")
    pipeline.settings["feedback"]["recent_bytes"] = 1
    server = Server(pipeline, None)
    assert found(pipeline, text) == ruled
    for name in ["Ada", "Tarn Bank"]:
        assert server.post("/v1/rules/retract", {"name": name}).status == 202
    assert server.post("/v1/rules/retract", {"name": "Oslo"}).status == 404
    assert server.post("/v1/kb/remove", {"key": "PER:=Zed"}).status == 202
    wait_for(pipeline, f"{text} =Zed", [ruled[1], ("Ada", "PER", None), ruled[2]])

    pipeline.run("users", "set-aside", "bo")
    wait_for(pipeline, "Riga", [("Riga", "LOC", "place-Riga")])
    # From any mention of the name.
    rule(pipeline, pipeline.tag("to Paris"), "Paris", answer="retract")
    wait_for(pipeline, "Paris", [("Paris", "LOC", "place-Paris")])
    wait_until(lambda: server.get("/v1/rules").json == {"rules": [], "names": [], "all_names": 0}, "an empty page")
    assert pipeline.read_to_end("dead_letters") == []


def test_an_answer_that_the_trainer_refuses_is_not_drawn_and_settles_nothing(pipeline):
    pipeline.settings["trainer"]["only_known_types"] = True
    server = Server(pipeline, "tagger,trainer")
    result = server.show("Paris sang")
    entity = result["entities"][0]["id"]
    pipeline.answer(result, entity=entity, answer="pick", type="PRE", user="ana")
    wait_until(lambda: "unknown_type" in server.get("/v1/problems").text, "the refusal")
    url = f"/v1/review/marks?results={result['id']}"
    wait_until(lambda: server.get(url).json["results"][result["id"]]["marks"] == [], "no mark")
    assert [one["entity"] for one in server.post("/v1/review/next", {"user": "bo"}).json["questions"]] == [entity]


def test_a_rule_waits_for_enough_users_and_yields_to_a_texts_own_correction(pipeline):
    pipeline.settings["feedback"]["correction_users"] = 2
    server = Server(pipeline, "tagger,trainer")
    results = [server.show(text) for text in ["Paris sang", "Paris danced", "to Paris by train"]]
    preview = server.post("/v1/rules/preview", {"name": "Paris", "answer": "pick", "type": "per"}).json
    assert [(one["kind"], one["to"], one["mentions"]) for one in preview["changes"]] == [("retyped", "PER", 3)]

    rule(pipeline, results[0], "Paris", answer="pick", type="PER")
    [waiting] = wait_until(lambda: server.get("/v1/rules").json["rules"], "the first answer")
    assert waiting["rule"] is None and found(pipeline, "Paris")[0][1] == "LOC"
    for user in ["cy", "di"]:
        pipeline.answer(results[2], entity=results[2]["entities"][0]["id"], answer="pick", type="LOC", user=user)
    rule(pipeline, results[1], "Paris", answer="pick", type="PER", user="bo")
    wait_for(pipeline, "Paris", [("Paris", "PER", None)])
    assert found(pipeline, "to Paris by train") == [("Paris", "LOC", "place-Paris")]
