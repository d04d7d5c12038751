"""Lists of names as other programs write them, their rules, and `kb check`."""

import csv
import datetime
import io
import json

import openpyxl
import polars
import pyarrow
import pyarrow.parquet
import pytest
from folders import found
from harness import blocks

ROWS = [("Malmö", "LOC", "se-1"), ("NA", "ORG", "007"), ("007", "PER", ""), ("O’Hare, Inc.", "ORG", "x")]
TEXT = "007 left Malmö for NA and O'Hare, Inc."
HEADER = ("Name", "Label", "ID")


def delimited(encoding, separator, *above):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([*above, HEADER, *ROWS[:2], ["", "", ""], *ROWS[2:]])
    return out.getvalue().encode(encoding)


def workbook(*sheets, change=lambda book: None):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(out)
    return out.getvalue()


def as_a_sheet_keeps_them(book):
    book.worksheets[0]["B5"].number_format = "000"
    book.worksheets[0]["XFD1048576"] = "a stray cell"
    book.worksheets[2].sheet_state = "hidden"


def parquet(compression="snappy", **columns):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), out, compression=compression)
    return out.getvalue()


def from_polars():
    out = io.BytesIO()
    frame = polars.DataFrame(ROWS, schema=HEADER, orient="row")
    frame.with_columns(polars.col("Label").cast(polars.Categorical)).write_parquet(out)
    return out.getvalue()


COLUMNS = dict(zip(HEADER, zip(*ROWS, strict=True), strict=True))
FORMS = {
    "excel.csv": delimited("utf-8-sig", ","),
    "western.csv": delimited("cp1252", ";", ["Our names, as of May"], []),
    "unicode.txt": delimited("utf-16", "\t"),
    "plain.xlsx": workbook([HEADER, *ROWS]),
    "laid-out.xlsx": workbook(
        [["Our names"], [], [None, *HEADER], [None, *ROWS[0]], [None, 7, "PER"]],
        [HEADER, ROWS[1], [], ROWS[3]],
        [HEADER, ("left", "LOC")],
        [["Notes"], ["Ask before editing."]],
        change=as_a_sheet_keeps_them,
    ),
    "polars.parquet": from_polars(),
    "spacy.jsonl": "\n".join(json.dumps({"label": b, "pattern": a, "id": c}) for a, b, c in ROWS),
    **{
        f"{codec}.parquet": parquet(codec, added=[datetime.date(2026, 3, 1)] * 4, **COLUMNS)
        for codec in ["none", "snappy", "gzip", "lz4", "zstd"]
    },
}


def tag(folder, *flags, text=TEXT):
    done = folder.run("tag", *flags, stdin=text.encode())
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_result_of_a_clean_file(folder, name):
    clean = tag(
        folder, "--kb", folder.write("clean.tsv", "\n".join(map("\t".join, [("surface", "type", "id"), *ROWS])))
    )
    assert [text for text, *_ in found(clean)] == ["007", "Malmö", "NA", "O'Hare, Inc."]
    assert tag(folder, "--kb", folder.write(name, FORMS[name])) == clean


@pytest.mark.parametrize(
    ("encoding", "label", "names"),
    [
        ("cp1252", "windows-1252", ["Malmö", "Zürich"]),
        ("cp1250", "windows-1250", ["Łódź", "Wrocław", "Plzeň"]),
        ("cp1251", "windows-1251", ["Москва", "Казань"]),
        ("shift_jis", "Shift_JIS", ["東京", "大阪", "ソニー"]),
    ],
)
def test_a_code_page_is_guessed_with_a_warning(folder, encoding, label, names):
    rows = "".join(f"{name};LOC\r\n" for name in names)
    path = folder.write("names.csv", f"name;type\r\n{rows}".encode(encoding))
    done = folder.run("tag", "--kb", path, stdin=", ".join(names).encode())
    assert [text for text, *_ in found(json.loads(done.stdout))] == names
    assert f"line 2: not UTF-8, so the file is read as {label}" in done.stderr.decode()


def test_a_named_encoding_replaces_the_guess(folder, monkeypatch):
    path = folder.write("names.txt", "þing\r\nplain\r\n“Åre” €".encode("cp1252"))
    monkeypatch.setenv("SPANSTREAM_ENCODING", "windows-1252")
    result = tag(folder, "--kb", path, "--type", "X", text="þing, plain, “Åre” €")
    assert [text for text, *_ in found(result)] == ["þing", "plain", "“Åre” €"]
    monkeypatch.setenv("SPANSTREAM_ENCODING", "western")
    done = folder.run("kb", "check", path, "--type", "X")
    assert done.returncode == 1 and "SPANSTREAM_ENCODING" in done.stderr.decode()


def test_names_alone_take_their_types_from_flags_or_settings(folder):
    people, places = folder.write("people.txt", "007\n"), folder.write("places.xlsx", workbook([["Malmö"], ["NA"]]))
    result = tag(folder, "--kb", people, "--type", "PER", "--kb", places, "--type", "LOC")
    assert found(result) == [("007", "PER", []), ("Malmö", "LOC", []), ("NA", "LOC", [])]
    files = '[{ path = "people.txt", type = "PER" }, { path = "places.xlsx", type = "LOC" }]'
    assert tag(folder, "--config", folder.write("settings.toml", f"kb.files = {files}")) == result


UNUSABLE = {
    "date.xlsx": (workbook([HEADER, ROWS[0], (datetime.date(2026, 3, 1), "GENE")]), "row 3: `surface` is a date"),
    "error.xlsx": (workbook([HEADER, ("#N/A", "LOC")]), "row 2: `surface` is a formula's error"),
    "rounded.xlsx": (workbook([HEADER, ("Oslo", "LOC", 12345678901234567890)]), "row 2: `id` is a number that"),
    "bare.xlsx": (workbook([["Oslo"]]), "give their type with --type"),
    "cut.xlsx": (FORMS["plain.xlsx"][:900], "as xlsx"),
    "cut.parquet": (FORMS["snappy.parquet"][:200], "as Parquet"),
    "other.parquet": (parquet(town=["Oslo"]), 'has the columns ["town"]'),
    "untyped.parquet": (parquet(name=["Oslo", "Riga"], type=["LOC", None]), 'row 2: "Riga" has no type'),
    "damaged.csv": ("name,type\nМосква,LOC\n".encode() + b"\xcc,LOC\n", "line 3: byte 1 (0xCC) is not valid UTF-8"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_an_unusable_list_is_refused_with_its_place_and_cause(folder, name):
    content, cause = UNUSABLE[name]
    done = folder.run("kb", "check", folder.write(name, content))
    assert (done.returncode, done.stdout) == (1, b"")
    assert name in done.stderr.decode() and cause in done.stderr.decode()


def test_the_manuals_rows_have_aliases_and_rules(folder):
    [rows] = blocks("csv", "docs/lists.md")
    others = folder.write("others.csv", "name,type\nMay,PER\nDC Comics,ORG\n")
    result = tag(
        folder, "--kb", folder.write("rows.csv", rows), "--kb", others, text="In May, NASA met DC Comics, not dc"
    )
    assert found(result) == [("NASA", "ORG", []), ("DC", "LOC", ["Q61"])]


def test_a_model_overrules_neither_a_pin_nor_a_block(folder, trained_model):
    def typed(rows):
        flags = ["--model", trained_model, "--kb", folder.write("rules.csv", f"name,type,pinned,blocked\n{rows}")]
        [result] = folder.records("tag", *flags, stdin="Ada flew to Oslo today", TAGGER__LIST_WEIGHT="0")
        return {entity["text"]: entity["type"] for entity in result["entities"]}

    assert typed("Ada,LOC\nflew,PER\n") == {"Ada": "PER", "Oslo": "LOC"}
    assert typed("Ada,LOC,x\nflew,PER,x\nOslo,,,x\n") == {"Ada": "LOC", "flew": "PER"}


def test_a_whole_file_is_pinned_by_a_flag_or_in_the_settings(folder, trained_model):
    def tagged(*flags):
        text = "Ada flew to Oslo today"
        [result] = folder.records("tag", "--model", trained_model, *flags, stdin=text, TAGGER__LIST_WEIGHT="0")
        return found(result), result["kb_version"]

    watch = folder.write("watch.csv", "name,type,id,aliases,pinned,blocked\nA.,LOC,7,Ada,no,\nOslo,LOC,,,,x\n")
    by_row = folder.write("by-row.csv", "name,type,id,aliases,pinned,blocked\nA.,LOC,7,Ada,x,\nOslo,LOC,,,,x\n")
    other = folder.write("other.csv", "name,type\nflew,PER\n")
    settings = folder.write("s.toml", f'[kb]\nfiles = ["{other}", {{ path = "{watch}", pinned = true }}]')

    unpinned, plain_version = tagged("--kb", other, "--kb", watch)
    assert [entity[:2] for entity in unpinned] == [("Ada", "PER")]
    one, version = tagged("--kb", other, "--pinned=false", "--kb", watch, "--pinned")
    assert one == [("Ada", "LOC", ["7"])] and version != plain_version
    assert tagged("--config", settings) == tagged("--kb", other, "--kb", by_row) == (one, version)
    assert tagged("--pinned", "--kb", other, "--kb", watch)[0] == [*one, ("flew", "PER", [])]


@pytest.mark.parametrize("flags", ["--kb names.tsv --pinned --pinned", "--config s.toml --pinned"])
def test_a_pin_that_fits_no_list_is_refused(folder, flags):
    folder.write("s.toml", '[kb]\nfiles = ["names.tsv"]')
    done = folder.run("tag", *flags.split(), stdin=b"Georgia")
    assert (done.returncode, done.stdout) == (2, b"") and b"give --pinned once, or once for each list" in done.stderr


def test_kb_check_reports_conflicts_everyday_words_and_duplicates(folder):
    folder.write("more.csv", "name,type,id\nWill,PER\nMalmö,LOC,se-1\nNA,ORG,008\nOslo,LOC\n")
    folder.write("sample.txt", "Will it rain in Oslo?\nIt will.\n")
    done = folder.run("kb", "check", "names.tsv", "more.csv", "--text", "sample.txt", "--json")
    assert done.returncode == 0
    assert [[one["kind"], one["surface"], *one["places"]] for one in map(json.loads, done.stdout.splitlines())] == [
        ["conflict", "Georgia", "names.tsv, line 3", "names.tsv, line 4"],
        ["conflict", "NA", "names.tsv, line 5", "more.csv, line 4"],
        ["everyday_word", "Will", "more.csv, line 2"],
        ["duplicate", "Malmö", "names.tsv, line 2", "more.csv, line 3"],
    ]
    assert [folder.run("kb", "check", "--strict", name).returncode for name in ["more.csv", "names.tsv"]] == [0, 1]
