"""`archive compact`, `forget` and `export`, and `train --archive`."""

import json
import os
import random
import subprocess
import time
from pathlib import Path

import pyarrow.parquet
from harness import command, environment, sentence, wait_until
from traffic import ROLES, check_each_once, steady_traffic, wait_for_progress
from web import Server

DAY = 86_400_000
NOON = 1_772_366_400_000


def test_compaction_may_be_killed_and_may_run_twice_beside_the_archiver(anywhere):
    pipeline = anywhere
    pipeline.settings["archive"]["flush_seconds"] = 0.02
    pipeline.create("input", 3)
    with steady_traffic(pipeline):
        process = pipeline.start(ROLES)
        wait_for_progress(pipeline)
        began = time.monotonic()
        pipeline.run("archive", "compact")
        usual = time.monotonic() - began
        for _ in range(6):
            wait_for_progress(pipeline)
            rivals = [pipeline.launch("archive", "compact") for _ in range(2)]
            time.sleep(random.uniform(0, usual))
            for rival in rivals:
                assert rival.popen.poll() in [None, 0], rival.log
                rival.kill()
    pipeline.wait_for("entities", pipeline.sent)
    process.stop()
    pipeline.run("archive", "compact")
    check_each_once(pipeline)
    [(days,)] = pipeline.query("messages", "count(DISTINCT epoch_ms(event_time) // 86400000)")
    assert len(pipeline.files("messages")) == len(pipeline.files("entities")) == days
    assert not [path for path in pipeline.stored("archive/_upkeep") if not path.endswith(".json")]
    about = pyarrow.parquet.read_metadata(pipeline.files("messages")[0], filesystem=pipeline.filesystem)
    assert about.metadata[b"spanstream.format"] == b"1" and about.row_group(0).column(1).statistics.has_min_max
    assert pipeline.run("archive", "compact").stdout == "merged 0 files into 0\n"


def test_forgetting_reaches_the_tables_the_trainer_and_what_is_still_in_kafka(anywhere):
    pipeline = anywhere
    pipeline.settings["trainer"] |= {"window_seconds": 0.2, "publish_seconds": 0.2, "min_agreement": 100}
    pipeline.create("input", 2)
    process = pipeline.start()
    secret, other, kept = (pipeline.tag(f"Ada flew to Oslo {word}") for word in ["secretly", "covertly", "openly"])
    for result, user, entity in [(secret, "bo", 0), (kept, "ann' OR ''='", 0), (kept, "bo", 1)]:
        pipeline.answer(result, entity=result["entities"][entity]["id"], answer="pick", type="SHIP", user=user)
    answered = "WHERE label_source = 'feedback'"
    wait_until(lambda: len(pipeline.query("training", "DISTINCT message_id, span_start", answered)) == 3, "windows")
    pipeline.wait_for_rows("feedback", 3)

    memory = pipeline.trainer_files

    def everything():
        return str(
            [pipeline.query(t, "* EXCLUDE event_time") for t in ["messages", "entities", "feedback", "training"]]
        )

    def types(text):
        return [entity["type"] for entity in pipeline.tag(text)["entities"]]

    wait_until(lambda: "state.json" in str(pipeline.stored("models/trainer")) and "ann'" in memory(), "a checkpoint")
    done = pipeline.run("archive", "forget", "--message", secret["id"], "--user", "ann' OR ''='")
    assert "messages: 1 rows removed" in done.stdout and "feedback: 2 rows removed" in done.stdout
    for gone in [secret["id"], "secretly", "ann'"]:
        assert gone not in memory() + everything()
    assert pipeline.query("training", "DISTINCT message_id, span_start", answered) == [(kept["id"], 12)]
    assert "covertly" in memory() and "covertly" in everything()
    wait_until(lambda: types(kept["text"]) == ["PER", "SHIP"], "the end of one correction")
    process.stop()

    # With no trainer at work, and then with one that has lost its state and reads the topics again.
    pipeline.run("archive", "forget", "--source-id", other["source"]["id"])
    assert "covertly" not in memory() + everything()
    for folder in ["models/trainer", "archive/_journal", "archive/messages", "archive/feedback"]:
        pipeline.filesystem.delete_dir(f"{pipeline.root}/{folder}")
    process = pipeline.start()
    process.wait_for_log("ready to train")
    pipeline.answer(kept, entity=kept["entities"][0]["id"], answer="not_entity", user="ann' OR ''='")
    wait_until(lambda: types(kept["text"]) == ["SHIP"], "a later answer of the same user")
    process.stop()
    assert pipeline.query("feedback", "answer", "ORDER BY 1") == [("not_entity",), ("pick",)]
    assert not [word for word in ["secretly", "covertly"] if word in memory() + everything()]


def test_a_forgotten_answer_that_no_checkpoint_had_loses_its_correction_and_its_place_in_an_export(pipeline):
    pipeline.settings["trainer"] |= {"window_texts": 100_000, "window_seconds": 3600}
    pipeline.create("input")
    others, trainer = pipeline.start(ROLES), pipeline.start("trainer")
    for text, user in [("Ada flew", "ann"), ("Chen flew", "bo")]:
        result = pipeline.tag(text)
        pipeline.answer(result, entity=result["entities"][0]["id"], answer="pick", type="SHIP", user=user)
    wait_until(lambda: pipeline.tag("Chen flew")["entities"][0]["type"] == "SHIP", "the corrections")
    corrected = pipeline.tag("Ada flew")
    assert corrected["entities"][0]["type"] == "SHIP"
    pipeline.wait_for_rows("feedback", 2)
    trainer.kill()
    pipeline.run("archive", "forget", "--user", "ann")
    pipeline.start("trainer")
    wait_until(lambda: pipeline.tag("Ada flew")["entities"][0]["type"] == "PER", "the end of one correction")
    assert pipeline.tag("Chen flew")["entities"][0]["type"] == "SHIP"
    others.stop()
    done = pipeline.run("archive", "export")
    assert corrected["id"] not in done.stdout and "no longer stands" in done.stderr


def test_an_id_that_two_topics_have_needs_its_topic_and_a_dry_run_changes_nothing(pipeline):
    pipeline.topics["posts"] = f"{pipeline.group}.posts"
    pipeline.settings["topics"] = {key: name for key, name in pipeline.topics.items() if key != "posts"}
    pipeline.settings["topics"]["input"] = [pipeline.topics[key] for key in ["input", "posts"]]
    for key in ["input", "posts"]:
        pipeline.create(key)
        pipeline.send(key, {"id": 1, "text": f"Ada wrote to Oslo in {key}"})
    pipeline.flush()
    server = Server(pipeline, ROLES)
    pipeline.wait_for_rows("messages", 2)
    wait_until(lambda: len(server.get("/v1/results").json["results"]) == 2, "the console's texts")
    assert "--topic" in pipeline.run("archive", "forget", "--source-id", 1, status=2).stderr
    forget = ["archive", "forget", "--source-id", 1, "--topic", pipeline.topics["posts"]]
    assert "entities: 2 rows would be removed" in pipeline.run(*forget, "--dry-run").stdout
    assert len(pipeline.query("messages", "1")) == 2 and not pipeline.stored("archive/_forgotten")
    assert "entities: 2 rows removed" in pipeline.run(*forget).stdout
    assert pipeline.query("messages", "text") == [("Ada wrote to Oslo in input",)]
    wait_until(lambda: server.get("/v1/results").json["erasures"] == 1, "the console")
    restarted = Server(pipeline, "archiver")
    for console in [server, restarted]:
        shown = wait_until(lambda console=console: console.get("/v1/results").json["results"], "its texts")
        assert [result["text"] for result in shown] == ["Ada wrote to Oslo in input"]


def test_the_stores_are_closed_to_other_users_and_what_a_kill_left_goes(pipeline):
    pipeline.create("input")
    process = pipeline.start()
    process.wait_for_log("ready to train")
    pipeline.tag("Ada flew")
    process.stop()
    stored = [*(pipeline.folder / "data").rglob("*")]
    assert pipeline.folder / "data/models/trainer/state.json" in stored
    assert [path for path in stored if path.stat().st_mode & 0o007 and path.stat().st_size] == []

    old, new = (Path(pipeline.files("messages")[0]).with_name(f".unfinished-{age}") for age in ["old", "new"])
    for path in [old, new]:
        path.write_text("Ada flew")
    os.utime(old, (0, 0))
    pipeline.run("archive", "compact")
    assert (old.exists(), new.exists()) == (False, True)


def test_wrong_requests_change_nothing(pipeline):
    assert "holds no archive" in pipeline.run("archive", "compact", status=1).stderr
    pipeline.create("input")
    process = pipeline.start(ROLES)
    result = pipeline.tag("Ada")
    process.stop()
    (pipeline.folder / "ids").write_text(f"{result['id']}\n\n17\n")
    for arguments, status, complaint in [
        (["forget"], 2, "required"),
        (["forget", "--message", "17"], 2, "--source-id"),
        (["forget", "--messages-from", "ids"], 1, "3"),
        (["forget", "--source-id", "17"], 1, "nothing to forget"),
        (["export", "--from", "2026-02-02", "--to", "2026-02-01"], 2, "--from is after --to"),
    ]:
        assert complaint in pipeline.run("archive", *arguments, status=status).stderr
    assert pipeline.query("messages", "id") == [(result["id"],)] and not pipeline.stored("archive/_forgotten")

    damaged = pipeline.files("messages")[0].rsplit("/", 1)[0] + "/damaged.parquet"
    with open(damaged, "w") as file:
        file.write("not Parquet")
    for arguments in [["compact"], ["export", "--out", "out.jsonl"], ["forget", "--message", result["id"]]]:
        assert "damaged.parquet" in pipeline.run("archive", *arguments, status=1).stderr
    assert not (pipeline.folder / "out.jsonl").exists()


def test_an_export_has_the_corrections_that_still_stand(anywhere):
    pipeline = anywhere
    pipeline.create("input")
    process = pipeline.start(ROLES)
    first = pipeline.tag("🙂 Zed O'Hara met Ada\nin Oslo, Riga", timestamp=NOON)
    repeat = pipeline.tag(first["text"], timestamp=NOON + DAY)
    pipeline.tag("Chen flew", timestamp=NOON + DAY + 1)
    ada, oslo, riga = (entity["id"] for entity in first["entities"])
    for result, answer in [
        (first, {"result": first["id"], "answer": "missed", "start": 2, "end": 12, "type": "PER"}),
        (first, {"entity": ada, "answer": "not_entity"}),
        (first, {"entity": oslo, "answer": "pick", "type": "BOAT"}),
        (first, {"entity": oslo, "answer": "pick", "type": "SHIP", "time": "2020-01-01T00:00:00Z"}),
        (first, {"entity": riga, "answer": "not_entity"}),
        (repeat, {"entity": repeat["entities"][2]["id"], "answer": "retract"}),
    ]:
        time.sleep(0.002)
        pipeline.answer(result, **answer)
    pipeline.wait_for_rows("feedback", 6)
    process.stop()

    lines = [json.loads(line) for line in pipeline.run("archive", "export").stdout.splitlines()]
    assert [(line["source_id"], line["answered"]) for line in lines] == [(f"probe-{n}", n < 3) for n in [1, 2, 3]]
    found = [(lines[0]["text"][e["start"] : e["end"]], e["type"], e["confirmed"]) for e in lines[0]["entities"]]
    assert found == [("Zed O'Hara", "PER", True), ("Oslo", "SHIP", True), ("Riga", "LOC", False)]
    pipeline.run("archive", "export", "--out", "out.conll", "--answered", "--from", "2026-03-02")
    tagged = "🙂/O Zed/B-PER O/I-PER '/I-PER Hara/I-PER met/O Ada/O in/O Oslo/B-SHIP ,/O Riga/B-LOC  "
    assert (pipeline.folder / "out.conll").read_text() == tagged.replace("/", "\t").replace(" ", "\n")


def test_a_model_is_rebuilt_from_an_archive_with_its_answers(pipeline):
    pipeline.settings["trainer"] |= {"learning_rate": 1e-3, "head_learning_rate": 1e-2, "average_steps": 2}
    pipeline.create("input")
    process = pipeline.start(ROLES)
    pipeline.send_texts(108)
    for number in range(0, 108, 6):
        result = pipeline.tag(sentence(number).replace("Ada", "Zed"))
        start = result["text"].index("Zed")
        pipeline.answer(result, result=result["id"], answer="missed", start=start, end=start + 3, type="ROBOT")
    pipeline.wait_for_rows("feedback", 18)
    process.stop()
    for out, labels in [("emitted", []), ("listed", ["--kb", "names.tsv"])]:
        pipeline.run("train", "--archive", "data/archive", "--out", out, "--epochs", 12, *labels)
        arguments = command("tag", "--model", pipeline.folder / out)
        result = json.loads(subprocess.check_output(arguments, input=b"Zed flew to Riga", env=environment()))
        assert [(e["text"], e["type"]) for e in result["entities"]] == [("Zed", "ROBOT"), ("Riga", "LOC")]


def test_text_can_be_kept_out_of_the_archive_alone(pipeline):
    pipeline.settings["archive"]["include_text"] = False
    pipeline.create("input")
    process = pipeline.start(ROLES)
    assert pipeline.tag("Ada flew secretly")["text"] == "Ada flew secretly"
    process.stop()
    assert pipeline.query("messages", "text") + pipeline.query("entities", "text") == [(None,), ("Ada",)]
    assert "archive.include_text" in pipeline.run("archive", "export", status=1).stderr
