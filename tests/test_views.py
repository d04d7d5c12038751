"""`archive views` and `backfill`."""

import json
import time
from pathlib import Path

import duckdb
import polars
import pytest
from folders import Folder
from harness import wait_until
from traffic import ROLES

NOON, DAY = 1_772_366_400_000, 86_400_000
TABLES = ["messages", "entities", "suggestions", "feedback", "training", "retags", "retagged_entities"]


def rows(pipeline, query):
    with pipeline.views() as database:
        return database.execute(query).fetchall()


def archive_two_files(pipeline):
    pipeline.create("input")
    process = pipeline.start(ROLES)
    for count in [1, 2]:
        pipeline.tag("Ada flew", timestamp=NOON)
        pipeline.wait_for_rows("messages", count)
    process.stop()


def test_the_views_work_before_the_first_row_with_the_same_columns_as_after(pipeline):
    pipeline.settings["store"] = {"archive": "it's [a] *folder?"}
    pipeline.root = str(pipeline.folder)

    def columns():
        views = ["messages", "entities", "feedback", "current_entities"]
        return [[column[:2] for column in rows(pipeline, f"DESCRIBE {view}")] for view in views]

    empty = columns()
    for view in [*TABLES, "current_entities"]:
        assert rows(pipeline, f"SELECT count(*) FROM {view}") == [(0,)]
    pipeline.create("input")
    process = pipeline.start(ROLES)
    result = pipeline.tag("Ada flew")
    pipeline.answer(result, entity=result["entities"][0]["id"], answer="pick", type="SHIP")
    wait_until(lambda: rows(pipeline, "SELECT text, type FROM current_entities") == [("Ada", "SHIP")], "the row")
    process.stop()
    assert columns() == empty


def test_counts_are_right_all_through_a_compaction(anywhere):
    pipeline = anywhere
    pipeline.settings["archive"]["flush_bytes"] = 20_000
    pipeline.create("input", 2)
    pipeline.send_texts(600)
    process = pipeline.start(ROLES)
    pipeline.wait_for_rows("messages", 600)
    process.stop()
    assert len(pipeline.files("messages")) > 10
    counts = "SELECT (SELECT count(id) FROM messages), (SELECT count(id) FROM entities)"
    for _ in ["merge", "replace", "tidy"]:
        with pipeline.views() as earlier:
            compaction = pipeline.launch("archive", "compact", "--keep-hours", 0)
            while compaction.popen.poll() is None:
                assert earlier.execute(counts).fetchall() == [(600, 1200)]
            assert earlier.execute(counts).fetchall() == rows(pipeline, counts) == [(600, 1200)]
        assert compaction.popen.returncode == 0 and pipeline.query("messages", "count(*)") == [(600,)]
    assert len(pipeline.files("messages")) <= 2 and len(pipeline.stored("archive/_merging")) == 1


def test_small_files_stay_for_as_long_as_views_are_good_and_other_readers_get_a_list(pipeline):
    archive_two_files(pipeline)
    listed = pipeline.run("archive", "views", "--files", "entities").stdout.splitlines()
    for _ in range(3):
        pipeline.run("archive", "compact")
    [merged] = pipeline.run("archive", "views", "--files", "entities").stdout.splitlines()
    assert polars.read_parquet(listed).height == polars.read_parquet(merged).height == len(listed) == 2


def test_the_current_entities_are_those_of_the_export(pipeline):
    pipeline.create("input")
    process = pipeline.start(ROLES)
    result = pipeline.tag("🙂 Zed met Ada Chen in Oslo, Riga, Lima, Paris and Quito")
    ada, _, oslo, riga, lima, paris, quito = (entity["id"] for entity in result["entities"])
    answers = [
        {"result": result["id"], "answer": "missed", "start": 2, "end": 5, "type": "PER"},
        {"entity": ada, "answer": "pick", "type": "SHIP"},
        {"result": result["id"], "answer": "missed", "start": 10, "end": 18, "type": "PER"},
        {"result": result["id"], "answer": "missed", "start": 50, "end": 500, "type": "PER"},
        {"entity": oslo, "answer": "pick", "type": "BOAT"},
        {"entity": oslo, "answer": "pick", "type": "SHIP", "time": "2020-01-01T00:00:00Z"},
        {"entity": riga, "answer": "not_entity"},
        {"entity": lima, "answer": "not_entity"},
        {"entity": lima, "answer": "retract"},
        *[
            {"entity": paris, "answer": "pick", "type": name, "user": user}
            for user, name in zip("abc", "XXY", strict=True)
        ],
        {"entity": quito, "answer": "not_entity", "user": "it's\nZoë"},
    ]
    for answer in answers:
        time.sleep(0.002)
        pipeline.answer(result, **answer)
    pipeline.wait_for_rows("feedback", len(answers))
    process.stop()
    (pipeline.folder / "data/models").mkdir(exist_ok=True)
    pipeline.run("users", "set-aside", "it's\nZoë")

    current = rows(pipeline, "SELECT text, type, kb_ids FROM current_entities ORDER BY span_start")
    assert current == [
        ("Zed", "PER", []),
        ("Ada Chen", "PER", []),
        ("Oslo", "SHIP", []),
        ("Lima", "LOC", ["place-Lima"]),
        ("Paris", "X", []),
        ("Quito", "LOC", ["place-Quito"]),
    ]
    exported = json.loads(pipeline.run("archive", "export").stdout)["entities"]
    assert [(entity["text"], entity["type"]) for entity in exported] == [row[:2] for row in current]
    about = rows(pipeline, "SELECT DISTINCT source_topic, source_id, model_version, kb_version FROM current_entities")
    assert about == [(pipeline.topics["input"], "probe-1", None, result["kb_version"])]


def test_an_answer_holds_for_every_message_with_that_text(pipeline):
    pipeline.create("input")
    process = pipeline.start(ROLES)
    result, *_ = (pipeline.tag(text) for text in ["Ada flew", "Ada flew", "Ada sang"])
    pipeline.answer(result, entity=result["entities"][0]["id"], answer="pick", type="SHIP")
    pipeline.wait_for_rows("feedback", 1)
    process.stop()
    assert rows(pipeline, "SELECT type, count(*) FROM current_entities GROUP BY 1 ORDER BY 1") == [
        ("PER", 1),
        ("SHIP", 2),
    ]


def test_a_merged_file_that_is_damaged_while_it_waits_replaces_nothing(pipeline):
    archive_two_files(pipeline)
    pipeline.views()
    pipeline.run("archive", "compact", "--keep-hours", 0)
    [cut], [lost] = (pipeline.folder.glob(f"data/archive/_merging/{table}/*/*.parquet") for table in TABLES[:2])
    cut.write_bytes(cut.read_bytes()[:100])
    lost.unlink()
    pipeline.run("archive", "compact", "--keep-hours", 0)
    assert rows(pipeline, "SELECT count(*) FROM current_entities") == pipeline.query("messages", "count(*)") == [(2,)]

    for file in pipeline.files("messages"):
        Path(file).unlink()
    assert rows(pipeline, "SELECT count(*) FROM messages") == [(0,)]


def test_a_backfill_supersedes_the_days_asked_for_and_touches_nothing_else(anywhere, trained_model):
    pipeline = anywhere
    pipeline.topics["mentions"] = f"{pipeline.group}.mentions"
    pipeline.settings["input"]["carry"] = ["/id"]
    pipeline.create("input")
    process = pipeline.start(ROLES)
    results = [pipeline.tag(f"Zed met Ada in Oslo {day}", timestamp=NOON + day * DAY) for day in range(3)]
    pipeline.answer(results[1], entity=results[1]["entities"][0]["id"], answer="pick", type="SHIP")
    pipeline.wait_for_rows("feedback", 1)
    process.stop()
    shown = [pipeline.query(table, "* EXCLUDE event_time", "ORDER BY id") for table in ["messages", "entities"]]
    pipeline.send("kb", {"surface": "Zed", "type": "PER", "id": "z"}, key="z")
    pipeline.send("kb", {"surface": "Oslo", "type": "LOC", "blocked": True}, key="o")
    pipeline.flush()

    def current():
        found = "string_agg(text || ':' || type, ' ' ORDER BY span_start)"
        return rows(pipeline, f"SELECT message_id, fields, {found} FROM current_entities GROUP BY ALL ORDER BY 1")

    assert "tagged 2 texts again" in pipeline.run("backfill", "--from", "2026-03-02").stderr
    assert "tagged 0 texts again" in pipeline.run("backfill", "--from", "2026-03-02").stderr
    expected = ["Ada:PER Oslo:LOC", "Zed:PER Ada:SHIP", "Zed:PER Ada:PER"]
    fields = [json.dumps(result["fields"], separators=(",", ":")) for result in results]
    assert current() == list(zip([result["id"] for result in results], fields, expected, strict=True))
    exported = [json.loads(line)["entities"] for line in pipeline.run("archive", "export").stdout.splitlines()]
    assert [" ".join(f"{one['text']}:{one['type']}" for one in entities) for entities in exported] == expected

    process = pipeline.start("archiver")
    pipeline.answer(results[1], entity=results[1]["entities"][0]["id"], answer="retract")
    pipeline.wait_for_rows("feedback", 2)
    process.stop()
    assert current()[1][2] == "Zed:PER Ada:PER"

    pipeline.import_model(trained_model)
    pipeline.run("backfill")
    assert rows(pipeline, "SELECT count(*), count(model_version) FROM current_entities WHERE text = 'Zed'") == [(3, 3)]
    assert [pipeline.query(table, "* EXCLUDE event_time", "ORDER BY id") for table in ["messages", "entities"]] == shown
    assert [len(pipeline.read_to_end(key)) for key in ["entities", "mentions"]] == [3, 6]
    pipeline.run("archive", "forget", "--message", results[1]["id"])
    assert not [
        table for table in TABLES if results[1]["id"] in str(rows(pipeline, f"SELECT {table}::TEXT FROM {table}"))
    ]


def test_a_backfill_that_is_killed_carries_on(folder):
    folder.write("texts.txt", "".join(f"Malmö and Zed {number}\n" for number in range(20_000)))
    assert folder.run("tag", "--kb", "names.tsv", "--out", "archive", "texts.txt").returncode == 0
    folder.write("more.csv", "name,type\nZed,PER\n")
    folder.write("small.toml", "topics.kb = ''\narchive.flush_bytes = 100_000")
    backfill = ["backfill", "--archive", "archive", "--kb", "more.csv", "--config", "small.toml"]
    with folder.start(*backfill) as killed:
        wait_until(lambda: list(folder.path.glob("archive/retags/*/*.parquet")), "a flush")
        killed.kill()
    rerun = folder.run(*backfill)
    assert rerun.returncode == 0 and b"tagged 0 " not in rerun.stderr and b"tagged 20000 " not in rerun.stderr
    with duckdb.connect() as database:
        database.execute(folder.run("archive", "views", "--archive", "archive").stdout.decode())
        assert database.execute("SELECT text, count(*) FROM current_entities GROUP BY ALL").fetchall() == [
            ("Zed", 20_000)
        ]
        assert database.execute("SELECT count(*), count(DISTINCT message_id) FROM retags").fetchall() == [(20_000,) * 2]


def views_with(folder: Folder, messages: list[dict[str, object]]) -> duckdb.DuckDBPyConnection:
    """The views, over tables that hold these upserts of one key and that a test may add to."""
    folder.write("texts.txt", "Malmö\n")
    assert folder.run("tag", "--kb", "names.tsv", "--out", "archive", "texts.txt").returncode == 0
    database = duckdb.connect()
    database.execute(folder.run("archive", "views", "--archive", "archive").stdout.decode())
    for table in TABLES:
        database.execute(f"CREATE TABLE empty AS FROM {table} LIMIT 0; DROP VIEW {table}")
        database.execute(f"ALTER TABLE empty RENAME TO {table}")
    for message in messages:
        row = {"source_topic": "t", "source_key": "k", "source_partition": 0, "op": "upsert"} | message
        database.execute(
            f"INSERT INTO messages ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()]
        )
    return database


def version(name: str, offset: int, arrived: int, tagged: int, **more: object) -> dict[str, object]:
    times = {"arrival_time": f"2026-03-01 12:{arrived:02}:00Z", "tagged_at": f"2026-03-01 13:{tagged:02}:00Z"}
    return {"id": name, "source_offset": offset} | times | more


TRUNCATE = version("t", 5, 5, 5, op="truncate", source_key=None)


@pytest.mark.parametrize(
    ("messages", "current"),
    [
        pytest.param([version("a", 0, 0, 0), version("a", 0, 0, 1)], {"a"}, id="repeated"),
        pytest.param([version("a", 0, 0, 0), version("b", 1, 1, 0), version("a", 0, 0, 1)], {"b"}, id="older repeated"),
        pytest.param([TRUNCATE, version("a", 9, 4, 9, source_partition=1)], set(), id="truncated while behind"),
        pytest.param([TRUNCATE, version("a", 0, 6, 1, source_partition=1)], {"a"}, id="after the truncate"),
        pytest.param([TRUNCATE, version("a", 6, 4, 9, original_offset=4)], set(), id="replayed after the truncate"),
        pytest.param([TRUNCATE, version("a", 0, 9, 9)], {"a"}, id="topic created again"),
    ],
)
def test_which_version_is_current(folder: Folder, messages: list[dict[str, object]], current: set[str]) -> None:
    assert {
        name for (name,) in views_with(folder, messages).execute("SELECT id FROM current_messages").fetchall()
    } == current


def test_a_backfilled_span_that_crosses_fields_is_not_current(folder: Folder) -> None:
    fields = [{"pointer": "/a", "span_start": 0, "span_end": 3}, {"pointer": "/b", "span_start": 5, "span_end": 12}]
    database = views_with(folder, [version("a", 0, 0, 0, text="San\n\nAda Lee", text_fields=fields)])
    database.execute("INSERT INTO retags (message_id, retagged_at) VALUES ('a', '2026-03-02')")
    database.execute(
        "INSERT INTO retagged_entities (message_id, retagged_at, span_start, span_end)"
        " VALUES ('a', '2026-03-02', 0, 8), ('a', '2026-03-02', 9, 12)"
    )
    assert database.execute("SELECT field, field_start, field_end FROM current_entities").fetchall() == [("/b", 4, 7)]
