"""`tag --out`: from files to the archive's tables, read back with DuckDB."""

import datetime
import json
import random

import duckdb
import pytest
from folders import Folder
from harness import TIMEOUT, wait_until

TAG = ["tag", "--kb", "names.tsv", "--out", "archive"]
DATED = [*TAG, "--time-column", "day"]
POSTS = "id,day,text\n1,2024-03-01,Malmö and Georgia\n2,1969-07-20,nothing\n3,2024-03-01,Malmö\n3,2024-03-01,Malmö\n"


def query(folder, select, table="messages"):
    return duckdb.sql(f"SELECT {select} FROM '{folder.path}/archive/{table}/**/*.parquet' ORDER BY ALL").fetchall()


def run(folder, *args, status=0, **settings):
    done = folder.run(*args, **settings)
    assert done.returncode == status, done.stderr
    return (done.stdout + done.stderr).decode()


def test_the_tables_hold_what_would_have_been_printed(folder):
    posts = folder.write("posts.csv", POSTS)
    assert "added 4 texts with 4 entities" in run(folder, *DATED, posts)
    printed = folder.records("tag", "--kb", "names.tsv", "--time-column", "day", posts)
    expected = [
        (one["time"][:10], "posts.csv", *map(one["source"].get, ["offset", "id"]), one["text"]) for one in printed
    ]
    assert query(folder, "date::text, source_topic, source_offset, source_id, text") == sorted(expected)
    spans = [(entity["start"], entity["text"], entity["type"]) for one in printed for entity in one["entities"]]
    assert query(folder, "span_start, text, type", "entities") == sorted(spans)


def test_the_other_commands_read_the_tables(folder):
    run(folder, *DATED, folder.write("posts.csv", POSTS))
    run(folder, "archive", "export", "--archive", "archive", "--out", "gold.jsonl")
    assert folder.records("eval", "--kb", "names.tsv", "--json", "gold.jsonl")[0]["f1"] == 100
    run(folder, "kb", "suggest", "--archive", "archive")
    run(folder, "train", "--archive", "archive", "--encoder", "light", "--epochs", "1", "--out", "model")
    run(folder, "archive", "forget", "--archive", "archive", "--store", "modle", "--source-id", "1", status=1)
    run(folder, "archive", "forget", "--archive", "archive", "--source-id", "1")
    run(folder, *DATED, folder.write("posts.csv", POSTS.replace("text\n", "text\n0,2024-03-02,new\n")))
    assert query(folder, "source_id") == [("0",), ("2",), ("3",), ("3",)]


@pytest.mark.parametrize("include_text", ["true", "false"])
def test_a_second_run_adds_only_what_is_new(folder, include_text):
    settings = {"ARCHIVE__INCLUDE_TEXT": include_text}
    run(folder, *DATED, folder.write("posts.csv", POSTS), "./posts.csv", **settings)
    folder.write("posts.csv", POSTS + "4,2024-03-01,Malmö\n")
    run(folder, *DATED, str(folder.path / "posts.csv"), folder.write("more.csv", POSTS), **settings)
    run(folder, "archive", "compact", "--archive", "archive")
    assert "added 0 texts" in run(folder, *DATED, "more.csv", "posts.csv", **settings)
    assert query(folder, "count(*), count(DISTINCT id), count(text) > 0") == [(9, 9, include_text == "true")]
    assert query(folder, "count(*)", "entities") == [(9,)]


@pytest.mark.parametrize("include_text", ["true", "false"])
def test_rows_with_ids_may_move_in_their_file(folder, include_text):
    for posts in [POSTS, POSTS.replace("text\n", "text\n3,2024-03-02,Malmö\n")]:
        run(folder, *DATED, folder.write("posts.csv", posts), ARCHIVE__INCLUDE_TEXT=include_text)
    assert query(folder, "source_id") == [("1",), ("2",), ("3",), ("3",), ("3",)]
    assert query(folder, "count(DISTINCT id)") == [(5,)]


def test_other_inputs_of_the_same_name_lose_no_row(folder):
    for day in ["a", "b", "b"]:
        (folder.path / day).mkdir(exist_ok=True)
        within = Folder(folder.path / day)
        run(within, "tag", "--kb", "names.tsv", "--out", "../archive", within.write("posts.txt", "ok\n"))
        run(folder, *TAG, stdin=f"{day}\nfine\n".encode())
    assert query(folder, "text") == [("a",), ("b",), ("fine",), ("fine",), ("ok",), ("ok",)]


def test_an_idle_pipe_is_flushed_in_time_and_when_it_is_stopped(folder):
    for seconds, text in [(0.2, "soon"), (900, "late")]:
        with folder.start(
            *TAG, "--config", folder.write("settings.toml", f"archive.flush_seconds = {seconds}")
        ) as process:
            # More than a pipe holds, so that the first has been read once this returns.
            process.stdin.write(f"{text}\n".encode())
            for _ in range(2000):
                process.stdin.write(b"x" * 99 + b"\n")
            if text == "soon":
                wait_until(lambda: any(folder.path.glob("archive/messages/*/*.parquet")), "the first file")
            process.terminate()
            assert process.wait(TIMEOUT) == 1
        assert (text,) in query(folder, "text")


def test_old_rows_stay_under_another_list_and_another_time_column_is_refused(folder):
    run(folder, *TAG, folder.write("posts.csv", POSTS))
    assert "another --time-column" in run(folder, *DATED, "posts.csv", status=1)
    more = folder.write("more.csv", "name,type\nnothing,X\n")
    assert "other lists or another model" in run(folder, *TAG, "--kb", more, "posts.csv")
    assert query(folder, "date::text") == [("1970-01-01",)] * 4


def test_a_mistake_in_the_command_creates_nothing(folder):
    run(folder, *TAG, "--time-column", "dya", folder.write("posts.csv", POSTS), status=1)
    run(folder, "tag", "--kb", "names.tsv", "--out", "results.jsonl", "posts.csv", status=2)
    assert sorted(path.name for path in folder.path.iterdir()) == ["names.tsv", "posts.csv"]


def test_a_run_goes_on_after_a_bad_row(folder):
    assert "line 6" in run(folder, *DATED, folder.write("posts.csv", POSTS + "4,soon,Malmö\n"), status=1)
    assert "added 1 texts" in run(folder, *DATED, folder.write("posts.csv", POSTS + "4,2024-03-02,Malmö\n"))


@pytest.mark.parametrize("span", [4, 20])
def test_a_killed_run_and_a_rival_neither_lose_nor_double_a_row(folder, span):
    count, rng, first = 20_000, random.Random(0), datetime.date(2023, 12, 20)
    days = [first + datetime.timedelta(rng.randrange(span)) for _ in range(count)]
    posts = folder.write("posts.jsonl", "\n".join(json.dumps({"day": str(day), "text": "Malmö"}) for day in days))
    args = [*DATED, "--config", folder.write("settings.toml", "archive.flush_bytes = 1_000_000"), posts]
    with folder.start(*args) as process:
        wait_until(lambda: any(folder.path.glob("archive/entities/*/*.parquet")), "the first file")
        process.kill()
    with folder.start(*args) as one, folder.start(*args) as other:
        assert (one.wait(TIMEOUT), other.wait(TIMEOUT)) == (0, 0)
    assert query(folder, "source_offset, date") == list(enumerate(days))
    assert query(folder, "count(*), count(DISTINCT message_id)", "entities") == [(count, count)]
    assert len(list(folder.path.glob("archive/messages/*/*.parquet"))) <= 3 * span


def test_a_live_pipeline_shares_its_archive(pipeline, anywhere):
    pipeline.create("input")
    pipeline.start("tagger,archiver")
    pipeline.tag("before")
    (pipeline.folder / "old.txt").write_text("one\ntwo\n")
    tag = ["tag", "--no-model", "--out", pipeline.settings.get("store", {}).get("archive", "data/archive"), "old.txt"]
    assert "added 2 texts" in pipeline.run(*tag).stderr
    assert "added 0 texts" in pipeline.run(*tag).stderr
    pipeline.tag("after")
    pipeline.wait_for_rows("messages", 4)
