"""Input that is far larger than it looks. Past a limit it is refused, and below it memory stays in bounds."""

import gzip
import json
import resource
import socket
import subprocess
import sys
import zipfile
from contextlib import ExitStack

import duckdb
import openpyxl
import pytest
from folders import found
from harness import TIMEOUT, command, environment, errors, wait_until
from web import Server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory as Linux reports it")
MOST_MEGABYTES = 600
# In a process of its own, since a child's peak starts at its parent's size.
MEASURE = """import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL).returncode
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"""


def outcome(folder, *arguments):
    """The exit status and the log, of a command that has stayed within the memory."""
    line = [sys.executable, "-c", MEASURE, *command(*arguments)]
    done = subprocess.run(line, cwd=folder.path, env=environment(), capture_output=True, text=True, timeout=TIMEOUT)
    status, megabytes = map(int, done.stdout.split())
    assert megabytes < MOST_MEGABYTES
    return status, done.stderr


def assert_refused(folder, cause, *arguments):
    status, log = outcome(folder, *arguments)
    assert status == 1 and cause in log, log


def workbook(path, rows):
    """With these pieces of XML after its header."""
    book = openpyxl.Workbook()
    book.active.append(["name", "type"])
    book.save(path.with_name("plain.xlsx"))
    with (
        zipfile.ZipFile(path.with_name("plain.xlsx")) as plain,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as out,
    ):
        for name in plain.namelist():
            before, end, after = plain.read(name).partition(b"</sheetData>")
            with out.open(name, "w") as part:
                part.writelines([before, *(rows if end else []), end, after])


def cell(place, text):
    return f'<c r="{place}" t="inlineStr"><is><t>{text}</t></is></c>'


def test_a_sheet_with_a_note_in_its_last_column_is_read_and_one_with_a_huge_cell_is_refused(folder):
    cells = (cell(f"A{n}", f"Zed{n}") + cell(f"B{n}", "PER") + cell(f"XFD{n}", "x") for n in range(2, 20_000))
    workbook(folder.path / "wide.xlsx", [f'<row r="{n}">{row}</row>'.encode() for n, row in enumerate(cells, 2)])
    assert outcome(folder, "tag", "--kb", "wide.xlsx") == (0, "")
    assert found(folder.records("tag", "--kb", "wide.xlsx", stdin="Zed19999")[0]) == [("Zed19999", "PER", [])]
    start, end = cell("A2", "|").encode().split(b"|")
    workbook(folder.path / "cell.xlsx", [b'<row r="2">', start, *[b"a" * (1 << 20)] * 100, end, b"</row>"])
    assert_refused(folder, "a cell has over 1 MiB", "tag", "--kb", "cell.xlsx")


def test_a_small_list_that_unpacks_to_a_huge_one_is_refused(folder):
    for name, cells, count in [("rows", "'Ada'", 60_000_000), ("cells", "repeat('Ada ', 25000)", 5000)]:
        query = f"SELECT {cells} AS name, 'PER' AS type FROM range({count})"
        duckdb.execute(f"COPY ({query}) TO '{folder.path}/{name}.parquet' (ROW_GROUP_SIZE 10000000, COMPRESSION zstd)")
    folder.write("rows.csv.gz", gzip.compress(b"name,type\n") + gzip.compress(b"Ada,PER\n" * (1 << 20)) * 100)
    folder.write("names.txt.gz", gzip.compress(b"Ada\n" * (1 << 20)) * 30)
    for name in ["rows.parquet", "cells.parquet", "rows.csv.gz", "names.txt.gz"]:
        assert_refused(folder, "the list unpacks to over", "tag", "--kb", name, "--type", "PER")


def test_a_list_with_too_many_types_is_refused(folder):
    folder.write("types.csv", "name,type\n" + "".join(f"Ada,T{number}\n" for number in range(10_000)))
    assert_refused(folder, "over 1000 types", "tag", "--kb", "types.csv")


def test_a_text_or_a_line_past_its_limit_is_refused_with_its_place(folder):
    folder.write("long.txt", "Malmö\n" + "Malmö a " * 2_500_000)
    folder.write("long.jsonl", json.dumps({"text": "a " * 10_000_000, "entities": []}))
    folder.write("endless.txt.gz", gzip.compress(b"a " * (1 << 20)) * 500)
    cause = "long.txt, line 2: the text has 22500000 bytes"
    assert_refused(folder, cause, "tag", "--kb", "names.tsv", "long.txt")
    assert_refused(folder, cause, "train", "--out", "model", "--kb", "names.tsv", "--text", "long.txt")
    assert_refused(folder, "text 1: the text has", "eval", "--kb", "names.tsv", "long.jsonl")
    assert_refused(folder, "line 1 is over 128 MiB", "tag", "--kb", "names.tsv", "endless.txt.gz")


MANY_IDS = "name,type,id\n" + "".join(f"Zed,PER,id-{number}\n" for number in range(10_000))


def test_a_name_with_many_ids_is_tagged_in_files_until_one_text_has_too_much_of_it(folder):
    folder.write("ids.csv", MANY_IDS)
    assert len(found(folder.records("tag", "--kb", "ids.csv", stdin="Zed")[0])[0][2]) == 10_000
    assert outcome(folder, "tag", "--kb", "ids.csv", folder.write("many.txt", "Zed and Zed\n" * 600)) == (0, "")
    assert outcome(folder, "bench", "--kb", "ids.csv", "many.txt") == (0, "")
    folder.write("dense.txt", "Zed\n" + "Zed " * 60_000)
    cause = "dense.txt, text 2: the names in the text have over"
    assert_refused(folder, cause, "tag", "--kb", "ids.csv", "dense.txt")
    assert_refused(folder, cause, "train", "--out", "model", "--kb", "ids.csv", "--text", "dense.txt")


def test_huge_results_leave_a_tagger_small_and_its_partition_moving(pipeline):
    (pipeline.folder / "ids.csv").write_text(MANY_IDS)
    pipeline.settings["kb"]["files"].append("ids.csv")
    pipeline.create("input")
    pipeline.create("entities", max_message_bytes="50000000")
    texts = ["Zed " * 64_000, *["Zed and Zed"] * 600, *["Chen, " * 43_000] * 20]
    for text in texts:
        pipeline.send("input", {"text": text})
    pipeline.flush()
    server = Server(pipeline, "tagger")
    wait_until(lambda: server.get("/v1/results") and pipeline.committed("tagger", "input") == len(texts), "all")
    [letter] = pipeline.read_to_end("dead_letters")
    assert (errors(letter)["offset"], errors(letter)["exception.class.name"]) == ("0", "result_too_large")
    assert server.post("/v1/tag", {"text": texts[0]}).status == 413
    assert server.process.peak_megabytes() < MOST_MEGABYTES


def test_a_long_text_holds_up_no_other_partition_and_punctuation_is_not_read(pipeline, trained_model, folder):
    pipeline.settings["input"]["max_bytes"] = 8 << 20
    pipeline.create("input", 2, max_message_bytes="9000000")
    pipeline.import_model(trained_model)
    process = pipeline.start("tagger")
    pipeline.tag("Ada", partition=1)
    idle = process.peak_megabytes()
    pipeline.send("input", {"id": "long", "text": "far " * 1_500_000}, partition=0)
    pipeline.flush()
    wait_until(lambda: process.peak_megabytes() > idle + 40, "work on the long text")
    pipeline.tag("Ada", partition=1)
    assert pipeline.offsets("tagger", "input")[0].offset == 0

    [speed] = folder.records("bench", "--model", trained_model, "--json", folder.write("marks.txt", "!?" * 100_000))
    assert speed["tokens"] == 0


def test_idle_connections_take_neither_the_descriptors_nor_the_probes(pipeline):
    server = Server(pipeline, "tagger,archiver")
    resource.prlimit(server.process.popen.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as held:
        idle = [held.enter_context(socket.create_connection(("127.0.0.1", server.port))) for _ in range(1100)]
        idle[-1].sendall(b"GET /healthz HTTP/1.1\r\n")
        assert [server.get(path).status for path in ["/healthz", "/readyz"]] == [200, 200]
        pipeline.tag("Ada")
        pipeline.wait_for_rows("messages", 1)
        idle[-1].settimeout(TIMEOUT)
        while idle[-1].recv(4096):
            pass
    assert "starting again" not in server.process.log
