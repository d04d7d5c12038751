"""The archive as an analyst sees it."""

import polars
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
from confluent_kafka import TopicPartition
from harness import blocks, wait_until

LAST_MOMENT_OF_FEBRUARY = 1_772_323_199_999


def test_rows_lie_under_their_utc_day_in_typed_columns(pipeline):
    pipeline.create("input")
    for moment in [0, 1]:
        pipeline.send("input", {"text": "🙂 Ada's in Malmö"}, timestamp=LAST_MOMENT_OF_FEBRUARY + moment)
    pipeline.flush()
    process = pipeline.start("tagger,archiver", TZ="Pacific/Auckland")
    result = pipeline.results(2)[0]
    place = result["entities"][1]
    answer = {"entity": place["id"], "answer": "none", "id": 7, "shown": ["PER"], "time": "2026-03-02T00:30:00+01:00"}
    pipeline.answer(result, **answer)
    pipeline.wait_for_rows("feedback", 1)
    process.stop()

    days = pipeline.query("messages", "date::TEXT, epoch_ms(event_time), source_offset, source_id", "ORDER BY 1")
    assert days == [
        ("2026-02-28", LAST_MOMENT_OF_FEBRUARY, 0, None),
        ("2026-03-01", LAST_MOMENT_OF_FEBRUARY + 1, 1, None),
    ]
    columns = "message_id, span_start, span_end, text, type, score, origin, kb_ids, candidates, ask"
    expected = (result["id"], 11, 16, "Malmö", "LOC", 1, "kb", ["place-Malmö"], place["candidates"], place["ask"])
    assert pipeline.query("entities", columns, f"WHERE id = '{place['id']}'") == [expected]
    columns = "date::TEXT, id, message_id, entity_id, user_id, answer, type, span_start, span_end, shown"
    expected = ("2026-03-01", "7", result["id"], place["id"], None, "none", None, 11, 16, ["PER"])
    assert pipeline.query("feedback", columns) == [expected]

    for table, rows in [("messages", 2), ("entities", 4), ("feedback", 1)]:
        read = pyarrow.dataset.dataset(pipeline.folder / "data/archive" / table, partitioning="hive").to_table()
        assert (read.num_rows, read.schema.field("event_time").type) == (rows, pa.timestamp("ms", "UTC"))
        about = pyarrow.parquet.read_metadata(pipeline.files(table)[0])
        assert (about.metadata[b"spanstream.format"], about.row_group(0).column(0).compression) == (b"1", "ZSTD")


def test_a_lost_commit_is_made_up_for_on_a_quiet_topic(pipeline):
    pipeline.create("input")
    pipeline.send_texts(1)
    process = pipeline.start("tagger,archiver")
    pipeline.wait_for_rows("messages", 1)
    wait_until(lambda: pipeline.committed("archiver", "entities") == 1, "the first commit")
    process.stop()
    topic = pipeline.topics["entities"]
    pipeline.commit("archiver", [TopicPartition(topic, number, 0) for number in range(pipeline.partitions("entities"))])
    assert pipeline.committed("archiver", "entities") == 0

    process = pipeline.start("archiver")
    wait_until(lambda: pipeline.committed("archiver", "entities") == 1, "the lag to end")
    process.stop()
    assert pipeline.query("messages", "count(*)") == [(1,)]


def test_a_repeated_answer_is_archived_once_even_across_a_restart(pipeline):
    pipeline.create("input")
    pipeline.send_texts(1)
    pipeline.start("tagger")
    [result] = pipeline.results(1)
    for count, ids in [(2, ["a", "a", None]), (4, ["a", None, "b"])]:
        pipeline.send("feedback", "not JSON")
        for own_id in ids:
            pipeline.answer(result, entity=result["entities"][0]["id"], answer="none", id=own_id)
        archiver = pipeline.start("archiver")
        pipeline.wait_for_rows("feedback", count)
        archiver.stop()
    assert pipeline.query("feedback", "id", "ORDER BY source_offset") == [("a",), (None,), (None,), ("b",)]


def test_size_flushes_before_time_does(pipeline):
    pipeline.settings["archive"] = {"flush_seconds": 3600, "flush_bytes": 50_000}
    pipeline.create("input")
    pipeline.send_texts(500)
    pipeline.start("tagger,archiver")
    pipeline.wait_for_rows("messages", 400)
    assert len(pipeline.files("messages")) > 3


def test_an_archive_that_cannot_be_written_is_waited_for(pipeline):
    obstacle = pipeline.folder / "data/archive/messages"
    obstacle.parent.mkdir(parents=True)
    obstacle.write_text("a file, where a folder should be")
    pipeline.create("input")
    pipeline.send_texts(20)
    process = pipeline.start("tagger,archiver")
    process.wait_for_log("cannot publish")
    obstacle.unlink()
    pipeline.wait_for_rows("messages", 20)
    process.stop()
    assert pipeline.query("messages", "count(*)") + pipeline.query("entities", "count(*)") == [(20,), (40,)]


def test_the_manuals_queries_run(pipeline, trained_model):
    pipeline.settings["trainer"]["window_seconds"] = 0.2
    pipeline.create("input")
    pipeline.import_model(trained_model)
    # The model knows Ada, and the list no longer does.
    names = pipeline.folder / "names.tsv"
    names.write_bytes(names.read_bytes().replace(b"Ada\t", b"Adam\t"))
    pipeline.send_texts(10)
    process = pipeline.start()
    result = pipeline.results(10)[0]
    pipeline.answer(result, entity=result["entities"][0]["id"], answer="pick", type="PER")
    wait_until(lambda: pipeline.files("training") and pipeline.files("feedback"), "all tables")
    process.stop()

    queries = blocks("sql", "docs/archive.md")
    assert queries
    with pipeline.views() as database:
        for query in queries:
            assert database.execute(query).fetchall(), query


def test_three_readers_agree_on_every_table_before_and_after_compaction(pipeline, doubtful_model):
    pipeline.settings["trainer"]["window_seconds"] = 0.2
    pipeline.settings["tagger"] |= {"suggestions": 2, "suggestion_share": 1}
    pipeline.create("input", 2)
    pipeline.import_model(doubtful_model)
    process, tables = pipeline.start(), ["messages", "entities", "suggestions", "feedback", "training"]

    def has_several_files_in_each_table():
        result = pipeline.tag(f"Zed flew far {pipeline.sent} to Oslo")
        pipeline.answer(result, entity=result["entities"][0]["id"], answer="none", shown=["PER"])
        return all(len(pipeline.files(table)) > 1 for table in tables)

    wait_until(has_several_files_in_each_table, "all tables")
    process.stop()

    def read(table):
        folder = pipeline.folder / "data/archive" / table
        by_pyarrow = pyarrow.dataset.dataset(folder, partitioning="hive").to_table().drop_columns("date")
        by_polars = polars.read_parquet(folder, hive_partitioning=True).drop("date")
        assert by_polars.schema["event_time"] == polars.Datetime("ms", "UTC")
        assert pipeline.query(table, "count(*)") == [(by_pyarrow.num_rows,)] == [(by_polars.height,)]
        rows = sorted(map(str, by_pyarrow.drop_columns("event_time").to_pylist()))
        assert rows == sorted(map(str, by_polars.drop("event_time").to_dicts()))
        return rows

    before = [read(table) for table in tables]
    pipeline.run("archive", "compact")
    assert [read(table) for table in tables] == before
