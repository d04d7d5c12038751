"""The knowledge base of a running pipeline: edits to its files and its topic, and the names that it lacks."""

import json

from folders import found
from harness import wait_until

TEXT = "Zed flew to Oslo today"
OSLO = ("Oslo", "LOC", ["place-Oslo"])


def wait_for_names(pipeline, *names):
    return wait_until(lambda: found(result := pipeline.tag(TEXT)) == list(names) and result, names)


def test_a_file_is_followed_and_a_broken_edit_keeps_the_last_good_rows(pipeline):
    more = pipeline.folder / "more.csv"
    more.write_text("name,type\nYan,PER\n")
    pipeline.settings["kb"]["files"].append("more.csv")
    pipeline.create("input")
    tagger = pipeline.start("tagger")
    first = wait_for_names(pipeline, OSLO)
    more.write_text("name,type\nZed,PER\n")
    assert wait_for_names(pipeline, ("Zed", "PER", []), OSLO)["kb_version"] != first["kb_version"]

    more.write_text("name,type\nflew,PER\nZed\n")
    tagger.wait_for_log('more.csv, line 3: "Zed" has no type')
    more.unlink()
    tagger.wait_for_log("cannot read more.csv")
    names = pipeline.folder / "names.tsv"
    whole = names.read_bytes()
    names.write_bytes(whole.replace(b"place-Oslo", b"no-03"))
    wait_for_names(pipeline, ("Zed", "PER", []), ("Oslo", "LOC", ["no-03"]))

    # As Kubernetes and many editors do it.
    names.with_name("new").write_bytes(whole)
    names.with_name("new").rename(names)
    more.write_text("name,type\nYan,PER\n")
    assert wait_for_names(pipeline, OSLO)["kb_version"] == first["kb_version"]


def test_the_topics_rows_add_to_the_files_and_win(pipeline):
    pipeline.create("input")
    tagger = pipeline.start("tagger")
    first = wait_for_names(pipeline, OSLO)
    pipeline.send("kb", {"surface": "Zedekiah", "type": "PER", "id": "z", "aliases": ["Zed"]}, key="z")
    pipeline.send("kb", {"surface": "Oslo", "type": "LOC", "id": "no-03"}, key="o")
    both = [("Zed", "PER", ["z"]), ("Oslo", "LOC", ["no-03"])]
    wait_for_names(pipeline, *both)

    pipeline.send("kb", {"surface": "Zed"}, key="z")
    pipeline.send("kb", {"surface": "Oslo", "type": "LOC", "blocked": True}, key="o")
    blocked = wait_for_names(pipeline, both[0])
    assert '"Zed" has no type' in tagger.log

    # The very first result after a start already has the topic's rows.
    tagger.stop()
    pipeline.start("tagger")
    assert pipeline.tag(TEXT)["kb_version"] == blocked["kb_version"]
    pipeline.send("kb", None, key="z")
    pipeline.send("kb", None, key="o")
    assert wait_for_names(pipeline, OSLO)["kb_version"] == first["kb_version"]


def test_the_trainer_learns_a_name_from_the_topic_in_texts_that_it_has_seen(pipeline):
    pipeline.settings["trainer"] |= {"window_texts": 16, "window_seconds": 0.1, "publish_seconds": 0.1}
    pipeline.create("input")
    pipeline.start()
    pipeline.tag(TEXT)
    pipeline.send_texts(32)
    pipeline.wait_for_rows("training", 1)
    pipeline.send("kb", {"surface": "Zed", "type": "PILOT"}, key="z")
    wait_until(lambda: pipeline.send_texts(4) or pipeline.query("training", "1", "WHERE type = 'PILOT'"), "the label")


def test_kb_suggest_ranks_what_people_confirm_and_the_model_finds(pipeline, trained_model):
    (pipeline.folder / "names.tsv").write_text("surface\ttype\nAda\tPER\n")
    pipeline.create("input")
    pipeline.import_model(trained_model)
    process = pipeline.start("tagger,archiver")
    places = ["Oslo"] * 3 + ["Lima", "Paris", "Quito"] * 2 + ["Riga"]
    results = {place: pipeline.tag(f"Ada flew to {place} today") for place in places}
    paris = results["Paris"]
    pipeline.answer(paris, entity=paris["entities"][1]["id"], answer="not_entity")
    pipeline.answer(paris, result=paris["id"], answer="missed", start=18, end=23, type="DAY")
    pipeline.send("kb", {"surface": "Quito", "type": "LOC"}, key="q")
    pipeline.flush()
    pipeline.wait_for_rows("feedback", 2)
    pipeline.wait_for_rows("messages", len(places))
    process.stop()

    names = map(json.loads, pipeline.run("kb", "suggest", "--json").stdout.splitlines())
    assert [(name["surface"], name["type"], name["mentions"], name["confirmed"]) for name in names] == [
        ("today", "DAY", 0, 1),
        ("Oslo", "LOC", 3, 0),
        ("Lima", "LOC", 2, 0),
    ]
    (pipeline.folder / "found.tsv").write_text(pipeline.run("kb", "suggest").stdout)
    pipeline.settings["kb"]["files"].append("found.tsv")
    assert pipeline.run("kb", "suggest", "--json").stdout == ""
