"""Files of texts as people have them, and the flags and settings that say how to read them."""

import datetime
import gzip
import json
import os
import subprocess
import uuid

import pyarrow
import pyarrow.parquet
import pytest
from folders import environment, found
from harness import TIMEOUT, command

TAG = ["tag", "--kb", "names.tsv"]
QUOTED = 'She said "go", then\nleft Malmö; twice'


def rows(folder, *args, stdin=""):
    return [(result["source"]["id"], result["text"]) for result in folder.records(*TAG, *args, stdin=stdin)]


def failure(folder, *args, status=1):
    done = folder.run(*args)
    assert done.returncode == status, done.stderr
    return done.stderr.decode()


def write_parquet(folder, name, **columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), folder.path / name, row_group_size=300)
    return name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,text,city\n007,"She said ""go"", then\nleft Malmö; twice",Lund\n8,NA,\n'),
        ("a.CSV", '\ufeffText;ID\r\n"She said ""go"", then\r\nleft Malmö; twice";007\r\n;\r\n\r\nNA;8'),
        ("a.csv", 'sep=|\nPosts, "all\n\n id | text \n007|"She said ""go"", then\nleft Malmö; twice"\n8|NA\n'),
        ("a.csv", 'id,text\n007,"She said ""go"", then\nleft Malmö; twice"\n\ufeff"id","text"\n8,NA,,\n'),
        ("a.tsv", 'id\ttext\n007\t"She said ""go"", then\nleft Malmö; twice"\n8\tNA\n'),
        ("a.json", json.dumps([{"id": "007", "text": QUOTED}, {"id": 8, "text": "NA", "x": ["]}"]}])),
        ("a.json", json.dumps([{"id": "007", "text": QUOTED}, {"id": 8.0, "text": "NA"}], indent=2)),
        ("a.json", json.dumps({"id": "007", "text": QUOTED}, indent=2) + '\n{"ID": 8, "Text": "NA"}'),
        ("a.log", "\n" + json.dumps({"id": "007", "text": QUOTED}) + '\n{"id": 8, "text": "NA"}'),
        ("a.csv.gz", gzip.compress('id,text\n007,"She said ""go"", then\nleft Malmö; twice"\n8,NA'.encode(), mtime=0)),
    ],
)
def test_each_row_is_one_text(folder, name, content):
    assert rows(folder, folder.write(name, content)) == [("007", QUOTED), ("8", "NA")]


def test_quotes_are_text_in_a_tsv_that_has_no_quoting(folder):
    texts = ['"Go" she said', '"Never closed', 'six feet 2"', "plain"]
    table = folder.write("a.tsv", "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts)))
    assert [text for _, text in rows(folder, table)] == texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id, text\n1, Malmö"),
        ("a.csv", "Posts, 2024\nid,text\n1,Malmö"),
        ("a.csv", "```csv\nid,text\n1,Malmö\n```"),
        ("a.jsonl", '```json\n# one post\n{"id": 1, "text": "Malmö"} // it\n```'),
    ],
)
def test_what_surrounds_a_table_is_no_text(folder, name, content):
    assert rows(folder, folder.write(name, content)) == [("1", "Malmö")]


def test_a_file_without_texts_is_remarked_on(folder):
    done = folder.run(*TAG, folder.write("a.csv", "id,text\n"), folder.write("b.csv", ""))
    assert (done.returncode, done.stdout, done.stderr.count(b"holds no texts")) == (0, b"", 2)


def test_a_single_column_may_hold_bare_commas(folder):
    assert rows(folder, folder.write("a.csv", 'text\nLund, Malmö\n"a, ""b"""\n')) == [
        (None, "Lund, Malmö"),
        (None, 'a, "b"'),
    ]


def test_parquet_gives_ids_times_and_nested_texts(folder):
    count, noon = 700, datetime.datetime(2024, 3, 1, 12, tzinfo=datetime.UTC)
    table = write_parquet(
        folder,
        "a.parquet",
        id=[float(n) for n in range(count)],
        key=pyarrow.array([uuid.UUID(int=n).bytes for n in range(count)], pyarrow.binary(16)),
        text=pyarrow.array([f"Malmö {n}" for n in range(count)], pyarrow.large_string()),
        kind=pyarrow.array(["Georgia"] * count).dictionary_encode(),
        post=[{"body": "Lund"}] * count,
        nanos=pyarrow.array([noon] * count, pyarrow.timestamp("ns", "Europe/Oslo")),
        day=[noon.date()] * count,
    )
    expected = [(str(n), f"Malmö {n}") for n in range(count)]
    assert rows(folder, table) == expected
    assert rows(folder, folder.write("b.parquet.gz", gzip.compress((folder.path / table).read_bytes()))) == expected
    assert rows(folder, table, "--text-column", "kind")[0] == ("0", "Georgia")
    nested = rows(folder, table, "--text-column", "/post/body", "--source-id-column", "key")
    assert nested[1] == (str(uuid.UUID(int=1)), "Lund")
    assert folder.records(*TAG, table, "--time-column", "nanos")[0]["time"] == "2024-03-01T12:00:00.000Z"
    assert folder.records(*TAG, table, "--time-column", "day")[0]["time"] == "2024-03-01T00:00:00.000Z"
    assert '"kind", "post"' in failure(folder, *TAG, table, "--text-column", "body")


def test_rows_without_a_text_keep_their_place_and_are_counted(folder):
    files = [
        folder.write("a.csv", "id,text\n1,\n2,Malmö\n"),
        folder.write("a.jsonl", '{"id": 1, "text": NaN}\n{"id": 2, "text": "Malmö"}'),
        write_parquet(folder, "a.parquet", id=[1, 2], text=[None, "Malmö"]),
    ]
    for name in files:
        done = folder.run(*TAG, name)
        assert [json.loads(line)["text"] for line in done.stdout.splitlines()] == ["", "Malmö"]
        assert done.returncode == 0 and b"1 rows have no text" in done.stderr


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "id,body,kind\n1,hi,text\n2,ho,text\n", '["id", "body", "kind"]; choose one with --text-column'),
        ("a.tsv", "Posts, 2024\nid\tbody\n1\ta,b,c,d\n", 'line 2: there is no column `text` among ["id", "body"]'),
        ("a.jsonl", '{"body": "hi"}', '["body"]; choose one with --text-column'),
        ("a.csv", "id,text\n1,Lund, Malmö\n", "line 2: the row has 3 cells"),
        ("a.csv", 'id,text\n1,"Lund\n2,Malmö\n', "line 2: a quote is not closed"),
        ("a.csv", 'id,text\n1,"Go" she said\n', "line 2: a quote is not closed"),
        ("a.csv", "text,text\na,b\n", "two columns"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}', "the file ends before its array does"),
        ("a.json", '[{"text": "a"}, {"text": b}]', "line 1, item 2: not valid JSON"),
        ("a.parquet", "text\n", "as Parquet"),
        ("a.xlsx", "PK", "save its texts as CSV"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(folder, name, content, cause):
    assert cause in failure(folder, *TAG, folder.write(name, content))


LENIENT = r'{"id": 4.0, "text": "NaN \\ud83d \ud83d\ude00 Malmö \ud83d", "a": NaN, "b": [-Infinity, 1.10]}'
LENIENT_TEXT = "NaN \\ud83d 😀 Malmö \ufffd"


def test_json_as_python_and_javascript_write_it(folder):
    config = folder.write("settings.toml", 'input.carry = ["/a", "/b"]')
    [result] = folder.records(*TAG, "--config", config, folder.write("a.jsonl", LENIENT))
    assert (result["source"]["id"], result["text"]) == ("4", LENIENT_TEXT)
    assert result["fields"] == {"a": None, "b": [None, 1.1]}


def test_the_same_json_on_kafka(pipeline):
    pipeline.create("input")
    pipeline.start("tagger")
    pipeline.send("input", LENIENT.encode())
    pipeline.flush()
    [result] = pipeline.results(1)
    assert (result["source"]["id"], result["text"]) == ("4", LENIENT_TEXT)


def test_standard_input_is_not_taken_for_plain_text_in_silence(folder):
    record = '{"id": 1, "text": "Malmö"}'
    assert rows(folder, stdin=record) == [("1", "Malmö")]
    assert rows(folder, "--format", "lines", stdin=record) == [(None, record)]
    assert rows(folder, "--text-column", "body", stdin="id,body\n1,Malmö") == [("1", "Malmö")]
    assert rows(folder, stdin="[1] Malmö\n{so} on") == [(None, "[1] Malmö"), (None, "{so} on")]
    assert b"--format jsonl" in folder.run(*TAG, stdin=f"starting\n{record}".encode()).stderr
    assert b"--format csv" in folder.run(*TAG, stdin=b"id,text\n1,a").stderr


def test_several_files_come_in_order(folder):
    files = [folder.write("a.txt", "one\ntwo"), "-", folder.write("b.jsonl.gz", gzip.compress(b'{"text": "four"}'))]
    results = folder.records(*TAG, *files, stdin="three")
    places = [(result["source"]["topic"], result["source"]["offset"], result["text"]) for result in results]
    assert places == [("a.txt", 0, "one"), ("a.txt", 1, "two"), ("-", 0, "three"), ("b.jsonl.gz", 0, "four")]
    assert folder.run(*TAG, "a.txt", "absent.txt").stdout == b""


def times(folder, values, *flags):
    table = folder.write("a.tsv", "text\twhen\n" + "".join(f"a\t{value}\n" for value in values))
    return [result["time"] for result in folder.records(*TAG, table, "--time-column", "when", *flags)]


def test_the_usual_forms_of_a_time(folder):
    forms = ["2024-03-13T14:30:00Z", "2024-03-13 14:30", "2024-03-13 15:30:00+01", "2024-03-13T09:00:00.0-0530"]
    forms += ["2024-03-13 14:30:00 UTC", "2024/3/13 2:30 PM", "13.03.2024 14:30", "March 13th, 2024 at 2:30pm"]
    forms += ["Wed, 13 Mar 2024 14:30:00 GMT", "Wed Mar 13 14:30:00 +0000 2024", "13-Mar-24 14:30", "20240313143000"]
    forms += ["1710340200", "1710340200.0", "1710340200000", "1710340200000000", "1710340200000000000"]
    assert times(folder, forms) == ["2024-03-13T14:30:00.000Z"] * len(forms)
    assert times(folder, ["20240313", "1912-04-15"]) == ["2024-03-13T00:00:00.000Z", "1912-04-15T00:00:00.000Z"]


def test_the_order_of_day_and_month_is_never_guessed(folder):
    assert times(folder, ["01/02/2024"], "--date-order", "dmy")[0].startswith("2024-02-01")
    assert times(folder, ["1/2/24"], "--date-order", "mdy")[0].startswith("2024-01-02")
    assert times(folder, ["13/01/2024", "01/02/2024"])[1].startswith("2024-02-01")
    for values, cause in [
        ("01/02/2024", 'line 2: "01/02/2024" is ambiguous'),
        ("13/01/2024\na,01/13/2024", "line 3: "),
        ("45352", "too small"),
        ("2024-02-30", "is not a time"),
        ("2024-03-01 10:00 IST", "is not a time"),
    ]:
        assert cause in failure(folder, *TAG, folder.write("a.csv", f"text,t\na,{values}"), "--time-column", "t")


def test_settings_apply_as_in_the_pipeline(folder, trained_model):
    settings = f"""
        kb.files = ["names.tsv"]
        store.models = "{trained_model}"
        input = {{ text = "/post/body", id = "/key", carry = ["/post/lang"] }}
    """
    config = ["--config", folder.write("settings.toml", settings)]
    files = [
        folder.write("a.jsonl", '{"key": 5, "text": "no", "post": {"body": "Malmö", "lang": "sv"}}'),
        folder.write("a.csv", "key,post.body,post.lang\n5,Malmö,sv"),
        write_parquet(folder, "a.parquet", key=[5], post=[{"body": "Malmö", "lang": "sv"}]),
    ]
    for result in folder.records("tag", *config, *files):
        assert (result["source"]["id"], result["text"], result["fields"]) == ("5", "Malmö", {"lang": "sv"})
        assert result["model_version"] and result["kb_version"]
    [result] = folder.records("tag", *config, "--no-model", "a.jsonl")
    assert (result["model_version"], found(result)) == (None, [("Malmö", "LOC", ["se-1"])])
    assert folder.records("tag", *config, "--text-column", "text", "a.jsonl")[0]["text"] == "no"
    assert folder.records("bench", *config, "--json", "a.csv")[0]["messages"] == 1
    assert folder.records(*TAG, "a.jsonl", INPUT__TEXT="/post/body")[0]["text"] == "no"

    trained = folder.run("train", *config, "--text", *files, "--encoder", "light", "--epochs", "1", "--out", "m")
    assert trained.returncode == 0 and b"training on 3 texts" in trained.stderr
    assert b"no model store" in folder.run("tag", *config, "a.csv", STORE__MODELS="modles").stderr


@pytest.mark.parametrize(
    "args",
    [
        "model list --store typo",
        "model list --store .",
        "model unpin --store typo",
        "model import absent --store typo",
        "users set-aside ana --store .",
        "train --archive typo --out typo",
        "kb suggest --archive typo",
        "archive export --archive typo",
    ],
)
def test_a_mistyped_store_is_an_error_and_creates_nothing(folder, args):
    failure(folder, *args.split())
    assert os.listdir(folder.path) == ["names.tsv"]


@pytest.mark.parametrize(
    ("args", "status"),
    [
        ("kb check names.tsv", 0),
        ("eval --kb names.tsv gold.conll", 0),
        ("train --labels gold.conll --encoder light --epochs 1 --out m", 0),
        ("tag --kb absent.tsv", 1),
        ("tag --absent", 2),
    ],
)
def test_closed_pipes_are_no_panic(folder, args, status):
    folder.write("gold.conll", "in O\nMalmö B-LOC\n")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        streams = {"stdout": closed, "stderr": closed, "cwd": folder.path, "env": environment()}
        assert subprocess.run(command(*args.split()), **streams, timeout=TIMEOUT, check=False).returncode == status


def test_an_unclosed_string_full_of_nan_is_refused_at_once(folder):
    done = folder.run("tag", "--kb", "names.tsv", folder.write("cut.jsonl", '{"text":"' + '\\"NaN' * 200_000))
    assert done.returncode == 1 and b"not valid JSON" in done.stderr


def test_a_text_is_not_cut_at_a_separator_that_ends_the_header(folder):
    done = folder.run("tag", "--kb", "names.tsv", folder.write("posts.csv", "id,text,\n1,Hello, Malmö\n"))
    assert done.returncode == 1 and b"line 2: a cell after the text has no heading" in done.stderr


def test_a_time_may_be_twelve_digits_or_missing(folder):
    posts = folder.write("posts.csv", "at,text\n202403010930,a\n<NA>,b\n")
    lines = folder.run("tag", "--kb", "names.tsv", "--time-column", "at", posts).stdout.splitlines()
    assert [json.loads(line)["time"][:16] for line in lines] == ["2024-03-01T09:30", "1970-01-01T00:00"]


def test_a_mistyped_store_in_the_settings_is_an_error(folder):
    settings = folder.write("settings.toml", 'kb.files = ["names.tsv"]\nstore.models = "modles"')
    done = folder.run("tag", "--config", settings)
    assert done.returncode == 1 and b"modles" in done.stderr
    assert folder.records("tag", "--config", settings, "--no-model") == []
