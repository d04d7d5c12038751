"""The knowledge base of a running pipeline: edits to its files and its topic, and the names that it lacks."""

import json
import re
import resource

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


def test_a_half_written_file_loses_no_name_and_adds_no_type_even_across_a_restart(pipeline):
    names = pipeline.folder / "names.tsv"
    whole = names.read_text().replace("id\n", "id\nZed\tPER\t\n", 1)
    pipeline.create("input")
    tagger = pipeline.start("tagger")
    wait_for_names(pipeline, OSLO)
    names.write_text(whole[: whole.index("Lima\tL") + 6])
    both = wait_for_names(pipeline, ("Zed", "PER", []), OSLO)
    assert found(pipeline.tag("Lima")) == [("Lima", "LOC", ["place-Lima"])]
    names.write_text(whole)
    wait_until(
        lambda: any(b"Zed" in path.read_bytes() for path in pipeline.folder.glob("data/models/lists/1/[!.]*")), "it"
    )
    for content in [whole[: whole.index("Lima\tL") + 6], "name,type\nZed\n"]:
        tagger.stop()
        names.write_text(content)
        tagger = pipeline.start("tagger")
        assert pipeline.tag(TEXT)["kb_version"] == both["kb_version"]


def test_a_great_loss_of_rows_is_believed_in_the_end(pipeline):
    pipeline.create("input")
    tagger = pipeline.start("tagger")
    wait_for_names(pipeline, OSLO)
    (pipeline.folder / "names.tsv").write_text("name,type\nZed,PER\n")
    wait_for_names(pipeline, ("Zed", "PER", []), OSLO)
    wait_until(lambda: "has 1 names" in tagger.log, "the end of the doubt")
    assert found(pipeline.tag(TEXT)) == [("Zed", "PER", [])]


def test_a_list_that_is_past_a_limit_is_not_taken_for_the_last_good_one(pipeline):
    pipeline.create("input")
    tagger = pipeline.start("tagger")
    wait_for_names(pipeline, OSLO)
    wait_until(lambda: list(pipeline.folder.glob("data/models/lists/1/[!.]*")), "the copy")
    with (pipeline.folder / "names.tsv").open("a") as names:
        names.write("".join(f"Zed\tT{number}\t\n" for number in range(2000)))
    tagger.wait_for_log("over 1000 types")
    pipeline.send("kb", {"surface": "Zed", "type": "PER"}, key="z")
    wait_for_names(pipeline, ("Zed", "PER", []), OSLO)
    tagger.stop()
    pipeline.start("tagger").wait_for_log("over 1000 types")
    wait_for_names(pipeline, ("Zed", "PER", []), OSLO)


def test_a_read_that_fails_is_tried_again(pipeline):
    pipeline.create("input")
    tagger = pipeline.start("tagger")
    wait_for_names(pipeline, OSLO)
    usual = resource.prlimit(tagger.popen.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(tagger.popen.pid, resource.RLIMIT_NOFILE, (1, usual[1]))
    with (pipeline.folder / "names.tsv").open("a") as names:
        names.write("Zed\tPER\t\n")
    tagger.wait_for_log("cannot read names.tsv")
    resource.prlimit(tagger.popen.pid, resource.RLIMIT_NOFILE, usual)
    wait_for_names(pipeline, ("Zed", "PER", []), OSLO)


def test_a_good_row_outlives_its_record_under_a_broken_one(pipeline):
    pipeline.create("input")
    pipeline.create("kb")
    pipeline.send("kb", {"surface": "Zed", "type": "PER"}, key="z")
    tagger = pipeline.start("tagger")
    wait_for_names(pipeline, ("Zed", "PER", []), OSLO)
    wait_until(lambda: len(list(pipeline.folder.glob("data/models/lists/1/[!.]*"))) == 2, "the copies")
    tagger.stop()
    pipeline.send("kb", {"surface": "Zed"}, key="z")
    pipeline.flush()
    # As compaction does.
    pipeline.expire("kb", 1)
    pipeline.start("tagger")
    assert found(pipeline.tag(TEXT)) == [("Zed", "PER", []), OSLO]


def test_suggested_names_stay_text_in_a_spreadsheet_and_read_back_as_they_were(pipeline):
    names = ['=HYPERLINK("http://x")', "+Ann", "@bo", "-Cy", '"=Zed"', "'=Zed", "-Zed", "'t Zand"]
    pipeline.create("input")
    process = pipeline.start("tagger,archiver")
    for name in names:
        result = pipeline.tag(name)
        pipeline.answer(result, result=result["id"], answer="missed", start=0, end=len(name), type="=T")
    pipeline.wait_for_rows("feedback", len(names))
    process.stop()
    table = pipeline.run("kb", "suggest").stdout
    assert len(table.splitlines()) == 1 + len(names) - 2, "two are aliases"
    assert not re.search(r'(^|\t)[=+@"-]', table, re.MULTILINE)
    (pipeline.folder / "found.tsv").write_text(table)
    (pipeline.folder / "same.json").write_text(json.dumps([{"name": name, "type": "=T"} for name in names]))
    (pipeline.folder / "texts.txt").write_text("\n".join(names))
    from_table, from_json = (pipeline.run("tag", "--kb", kb, "texts.txt").stdout for kb in ["found.tsv", "same.json"])
    assert from_table == from_json
    assert [found(json.loads(line)) for line in from_table.splitlines()] == [[(name, "=T", [])] for name in names]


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
