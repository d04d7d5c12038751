"""Events as producers have them: several fields, their own times, topics that differ, updates and deletes."""

import json
import random
import shutil
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet
from articles import Event, article, change
from folders import Folder
from harness import PEOPLE, PLACES, Pipeline, validator, wait_until

UNAVAILABLE = "__debezium_unavailable_value"
NOON = int(datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp() * 1000)


def add_input(pipeline: Pipeline, key: str, **settings: object) -> None:
    pipeline.topics[key] = f"{pipeline.group}.{key}"
    pipeline.create(key)
    topics = pipeline.settings["topics"]
    inputs = [*topics["input"], pipeline.topics[key]] if isinstance(topics["input"], list) else [pipeline.topics[key]]
    pipeline.settings["topics"] = {name: topics[name] for name in topics if name != key} | {"input": inputs}
    pipeline.settings[f'input.topics."{pipeline.topics[key]}"'] = settings


def rows(pipeline: Pipeline, query: str) -> list[tuple[object, ...]]:
    with pipeline.views() as database:
        return database.execute(query).fetchall()


def test_fields_times_and_topics(pipeline: Pipeline) -> None:
    add_input(pipeline, "news", text=["/headline", "/body"], time="/published_at")
    add_input(pipeline, "lines", format="text")
    with (pipeline.folder / "names.tsv").open("a") as names:
        names.write("San Ada\tLOC\t\n")
    events = [
        article(0, "🙂 Ada left Malmö", headline="é🙂 Oslo, San"),
        article(1, "Ada stays", headline="Back in San", day="1969-07-20"),
        article(2, "Riga") | {"published_at": 1556703000_000_000},
        article(3, "Lima") | {"published_at": None},
    ]
    for event in events:
        pipeline.send("news", event, key="the same", timestamp=NOON)
    pipeline.send("lines", '{"Quito"}', timestamp=NOON)
    pipeline.flush()
    process = pipeline.start("tagger,archiver")
    results = [result for result in pipeline.results(5) if result["source"]["id"]]
    for event, result in zip(events, results, strict=True):
        validator("result").validate(result)
        assert result["arrival_time"] == "2026-03-01T12:00:00.000Z"
        for entity in result["entities"]:
            place = entity["field"]
            own = event[place["pointer"][1:]]
            assert (
                result["text"][entity["start"] : entity["end"]] == own[place["start"] : place["end"]] == entity["text"]
            )
            assert own.encode()[slice(*place["utf8"])].decode() == entity["text"]
            assert (
                own.encode("utf-16-le")[slice(*(2 * n for n in place["utf16"]))].decode("utf-16-le") == entity["text"]
            )
    pipeline.wait_for_rows("messages", 5)
    query = "SELECT date::TEXT, text, field, field_start, epoch_ms(arrival_time) FROM current_entities ORDER BY ALL"
    assert rows(pipeline, query) == [
        ("1969-07-20", "Ada", "/body", 0, NOON),
        ("2019-05-01", "Ada", "/body", 2, NOON),
        ("2019-05-01", "Malmö", "/body", 11, NOON),
        ("2019-05-01", "Oslo", "/headline", 3, NOON),
        ("2019-05-01", "Riga", "/body", 0, NOON),
        ("2026-03-01", "Lima", "/body", 0, NOON),
        ("2026-03-01", "Quito", None, 2, NOON),
    ]

    # Results with their own times, and a tombstone's, still show how far the tagger had come.
    pipeline.send("lines", None, key="gone")
    pipeline.flush()
    pipeline.wait_for("entities", 6)
    process.stop()
    pipeline.delete_group("tagger")
    pipeline.send("news", article(4, "Paris"))
    pipeline.send("lines", "Paris")
    pipeline.flush()
    pipeline.start("tagger")
    assert [result["text"] for result in pipeline.results(8)[6:]] == ["Paris"] * 2


def test_files_get_the_same_text_from_several_fields(folder: Folder) -> None:
    settings = folder.write("settings.toml", '[input]\ntext = ["/title", "/body"]')
    table = pyarrow.table({"body": ["Oslo", "Lima", None], "title": ["Ada", None, "Chen"]})
    pyarrow.parquet.write_table(table, folder.path / "texts.parquet")
    folder.write("texts.csv", "body,title\nOslo,Ada\nLima,\n,Chen\n")
    folder.write("texts.jsonl", '{"body": "Oslo", "title": "Ada"}\n{"body": "Lima"}\n{"title": "Chen"}\n')
    flags = ["--config", settings, "--no-model", "--kb", "names.tsv"]
    results = folder.records("tag", *flags, "texts.parquet", "texts.csv", "texts.jsonl")
    assert [result["text"] for result in results] == ["Ada\n\nOslo", "Lima", "Chen"] * 3


def test_the_model_reads_and_learns_only_what_passes_the_filter(pipeline: Pipeline, trained_model: Path) -> None:
    pipeline.settings["input.model_filter"] = {"/lang": "en"}
    pipeline.settings["trainer"] |= {"window_texts": 4, "window_seconds": 0.2}
    pipeline.create("input")
    pipeline.import_model(trained_model)
    for number, lang in enumerate(["fi", "en"] * 6):
        pipeline.send("input", {"text": f"Ada flew to Oslo {number}", "lang": lang})
    pipeline.flush()
    process = pipeline.start()
    results = pipeline.results(12)
    assert [result["text"].split()[-1] for result in results] == [str(number) for number in range(12)]
    assert [(one["model_version"] is None, one.get("list_only")) for one in results] == [
        (True, True),
        (False, None),
    ] * 6
    assert all([entity["origin"] for entity in result["entities"]] == ["kb", "kb"] for result in results[::2])
    pipeline.wait_for_rows("training", 1)
    pipeline.wait_for_rows("messages", 12)
    process.stop()
    assert {learned for (learned,) in pipeline.query("training", "message_id")} <= {one["id"] for one in results[1::2]}

    with (pipeline.folder / "names.tsv").open("a") as names:
        names.write("Bern\tLOC\t\n")
    pipeline.run("backfill")
    query = (
        "SELECT list_only, count(*), count(r.model_version) FROM retags r JOIN messages ON id = message_id GROUP BY 1"
    )
    assert sorted(rows(pipeline, query)) == [(False, 6, 6), (True, 6, 0)]


def test_the_current_entities_follow_updates_and_deletes(pipeline: Pipeline) -> None:
    add_input(pipeline, "table", text=["/after/headline", "/after/body"], id="/after/id", time="/after/published_at")
    add_input(pipeline, "bodies", text="/after/body", id="/after/id")
    add_input(pipeline, "compacted", upsert=True)
    add_input(pipeline, "posts")
    dice, table, sent = random.Random(0), dict[int, Event](), Counter[str]()

    def send(topic: str, value: Event | None, key: object) -> None:
        # Only the offsets say which is later.
        pipeline.send(topic, value, key=key and json.dumps({"id": key}), timestamp=NOON - dice.randrange(1000))
        sent[topic] += 1

    for _ in range(150):
        number = dice.randint(1, 25)
        row = article(number, dice.choice(PLACES), dice.choice([None, *PEOPLE]), f"2019-05-0{dice.randint(1, 3)}")
        written, op = dict(row), dice.choice("uuud" if number in table else "cr")
        for field in dice.sample(["headline", "body"], dice.randint(0, 2) if op == "u" else 0):
            row[field], written[field] = table[number][field], UNAVAILABLE
        table[number] = row
        for topic in ["table", "bodies"]:
            send(topic, change(op, written), number)
            if op == "d" and number % 2:
                send(topic, None, number)
        if op == "d":
            del table[number]
    for topic in ["compacted", "posts"]:
        for key, text in [(1, "Ada"), (1, "Boris"), (2, "Chen"), (2, None), (3, None), (3, "Dara"), (None, "Emil")]:
            send(topic, text and {"text": text}, key)
    pipeline.flush()
    pipeline.start("tagger,archiver")
    pipeline.wait_for_rows("messages", sent.total())

    results = pipeline.results(sent.total())
    assert pipeline.read_to_end("dead_letters") == []
    assert Counter(result["source"]["topic"].rpartition(".")[2] for result in results) == sent
    deletes = [result for result in results if result.get("op") == "delete"]
    assert deletes and all((result["text"], result["entities"]) == ("", []) for result in deletes)
    for result in deletes:
        validator("result").validate(result)

    def current(topic: str, columns: str, view: str = "current_entities") -> list[tuple[object, ...]]:
        query = f"SELECT {columns} FROM {view} WHERE source_topic = ?"
        return sorted(database.execute(query, [pipeline.topics[topic]]).fetchall())

    database = pipeline.views()
    truth = [(n, row["published_at"][:10], row[field]) for n, row in table.items() for field in ["headline", "body"]]
    assert current("table", "source_id::INT, date::TEXT, text") == sorted(one for one in truth if one[2])
    bodies = sorted((json.dumps({"id": number}), row["body"]) for number, row in table.items())
    assert current("bodies", "source_key, text") == bodies
    assert current("table", "source_id::INT", "current_messages") == sorted((number,) for number in table)
    assert current("compacted", "text") == [("Boris",), ("Dara",), ("Emil",)]
    # A key alone says nothing: it may be the author's.
    assert current("posts", "text") == [("Ada",), ("Boris",), ("Dara",), ("Emil",)]

    send("bodies", {"op": "t"}, None)
    send("bodies", change("c", article(1, "Farah")), 1)
    pipeline.delete("compacted")
    time.sleep(2)
    pipeline.create("compacted")
    send("compacted", {"text": "Quito"}, 2)
    pipeline.flush()
    pipeline.wait_for_rows("messages", sent.total())
    database = pipeline.views()
    assert current("bodies", "text") == [("Farah",)]
    assert current("compacted", "text") == [("Boris",), ("Dara",), ("Emil",), ("Quito",)]
    assert all(json.loads(line)["text"] for line in pipeline.run("archive", "export").stdout.splitlines())


def test_a_change_replaces_a_row_from_before_keys_were_archived(pipeline: Pipeline) -> None:
    pipeline.settings["input"] = {"text": "/after/body", "id": "/after/id"}
    pipeline.create("input")
    for number, body in enumerate(["Ada", "Boris", "Chen"]):
        pipeline.send("input", {"after": article(number, body)}, key=str(number))
    pipeline.flush()
    pipeline.start("tagger,archiver")
    pipeline.wait_for_rows("messages", 3)
    for path in pipeline.files("messages"):
        table = pyarrow.parquet.read_table(path, partitioning=None)
        older = table.select(table.column_names[: table.column_names.index("arrival_time")])
        pyarrow.parquet.write_table(older, f"{path}.new")
        shutil.move(f"{path}.new", path)
    pipeline.send("input", change("u", article(0, "Dara")), key="0")
    pipeline.send("input", change("d", article(1, "")), key="1")
    pipeline.flush()
    query = "SELECT text, source_key, arrival_time = event_time FROM current_entities ORDER BY text"
    wait_until(lambda: rows(pipeline, query) == [("Chen", None, True), ("Dara", "0", True)], "the changes")


def test_a_replay_undoes_no_later_change_and_forgetting_revives_no_earlier_text(pipeline: Pipeline) -> None:
    pipeline.settings["input"] = {"upsert": True, "max_bytes": 5}
    pipeline.create("input")
    sent = {1: ["Ada", "Boris flew", None], 2: ["Chen", "Dara flew"], 3: ["Emil", "Oslo", "Riga"], 4: ["Lima", None]}
    for key, texts in sent.items():
        for text in texts:
            pipeline.send("input", text and {"id": key, "text": text}, key=f"key-{key}", partition=0)
    pipeline.flush()
    process = pipeline.start("tagger,archiver")
    pipeline.wait_for_rows("messages", 8)
    process.stop()
    del pipeline.settings["input"]["max_bytes"]
    pipeline.run("dead-letters", "replay")
    process = pipeline.start("tagger,archiver")
    pipeline.wait_for_rows("messages", 10)
    process.stop()
    current = "SELECT text FROM current_entities ORDER BY text"
    assert rows(pipeline, current) == [("Dara",), ("Riga",)]

    ids = dict(pipeline.query("messages", "source_key || ' ' || text, id"))
    pipeline.run("archive", "forget", *(f"--message={ids[one]}" for one in ["key-1 ", "key-2 Dara flew", "key-3 Oslo"]))
    assert rows(pipeline, current) == [("Riga",)]
    pipeline.run("archive", "forget", "--source-id", "4")
    assert pipeline.query("messages", "source_key, text") == [("key-3", "Riga")]
