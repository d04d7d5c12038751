"""Tables that were made for another purpose, as lists: their headings, their gaps, and lists that can hardly match."""

import csv
import gzip
import io
import json

import pyarrow
import pytest
from folders import found
from test_lists import parquet, tag, workbook

TEXT = "Brindle Mills (or Brindle) left Ostrava for NA, NULL and nan."
HEADINGS = ("Ticker", "Issuer", "Trades as", "Sector, broad")
ROWS = [("BRM", "Brindle Mills", "Brindle", "ORG"), ("OSR", "Ostrava", "", "LOC")]
RECORDS = [dict(zip(HEADINGS, row, strict=True)) for row in ROWS]
CHOICE = ["--name-column", "Issuer", "--id-column", "ticker", "--aliases-column", "Trades as"]
CHOICE += ["--type-column", "Sector, broad"]
EXPECTED = [("Brindle Mills", "ORG", ["BRM"]), ("Brindle", "ORG", ["BRM"]), ("Ostrava", "LOC", ["OSR"])]


def table(separator, *rows):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows(rows)
    return out.getvalue()


TABLES = {
    "a.csv": table(",", HEADINGS, *ROWS),
    "titled.csv": table(";", ["Issuer"], [], HEADINGS, *ROWS),
    "a.tsv": table("\t", HEADINGS, *ROWS),
    "a.txt": table("|", HEADINGS, *ROWS),
    "a.csv.gz": gzip.compress(table(",", HEADINGS, *ROWS).encode(), mtime=0),
    "a.tsv.zst": pyarrow.compress(table("\t", HEADINGS, *ROWS).encode(), "zstd", asbytes=True),
    "a.xlsx": workbook([["Holdings"], [], HEADINGS, *ROWS]),
    "a.parquet": parquet(**dict(zip(HEADINGS, zip(*ROWS, strict=True), strict=True))),
    "a.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "a.json": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"count": 2, "data": RECORDS}, indent=2),
}


def refusal(folder, *flags, status=1):
    done = folder.run("tag", *flags, stdin=TEXT.encode())
    assert (done.returncode, done.stdout) == (status, b"")
    return done.stderr.decode()


@pytest.mark.parametrize("name", TABLES)
def test_columns_are_chosen_by_flags_or_settings(folder, name):
    folder.write(name, TABLES[name])
    [result] = folder.records("tag", "--kb", name, *CHOICE, stdin=TEXT)
    assert found(result) == EXPECTED
    columns = '{ name = "Issuer", id = "Ticker", aliases = "Trades as", type = "Sector, broad" }'
    settings = folder.write("s.toml", f'kb.files = [{{ path = "{name}", columns = {columns} }}]')
    assert tag(folder, "--config", settings, text=TEXT) == result


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("flags", [[], ["--type", "ORG"], ["--type", "ORG", "--name-column", "Isuer"]])
def test_unknown_headings_are_listed_with_the_flag_to_choose_one(folder, name, flags):
    message = refusal(folder, "--kb", folder.write(name, TABLES[name]), *flags)
    assert all(f'"{heading}"' in message for heading in HEADINGS)
    assert "--name-column" in message and "columns = { name" in message and "quotes" not in message


def test_names_with_commas_are_no_table_but_names_with_numbers_are(folder):
    path = folder.write("a.txt", "2,4-D\n1,2-DMH\n")
    assert found(tag(folder, "--kb", path, "--type", "X", text="2,4-D")) == [("2,4-D", "X", [])]
    assert "by number" in refusal(folder, "--kb", folder.write("b.txt", "Ely,20000\nBrno,400000\n"), "--type", "X")


def test_a_column_that_is_given_once_is_for_the_lists_that_have_it(folder):
    lists = ["--kb", "names.tsv", "--kb", folder.write("a.csv", TABLES["a.csv"])]
    [result] = folder.records("tag", *lists, *CHOICE, stdin=TEXT)
    assert found(result) == [*EXPECTED, ("NA", "ORG", ["007"])]
    assert 'no list has the column "ISIN"' in refusal(folder, *lists, *CHOICE[:2], "--id-column", "ISIN", "--type", "X")

    each = ["--name-column", "", "--name-column", "Ticker", "--type", "X"]
    assert found(tag(folder, *lists, *each, text="BRM in Malmö")) == [("BRM", "X", []), ("Malmö", "LOC", ["se-1"])]
    assert "once for each list" in refusal(folder, *lists, *each, "--name-column", "Issuer", status=2)


def test_a_table_without_a_header_has_its_columns_chosen_by_number(folder):
    path = folder.write("dump.txt", table("\t", *ROWS))
    numbers = ["--id-column", "1", "--name-column", "2", "--aliases-column", "3", "--type-column", "4"]
    assert found(tag(folder, "--kb", path, *numbers, text=TEXT)) == EXPECTED


def test_rows_without_the_chosen_name_are_left_out_with_a_warning(folder):
    flags = ["--kb", folder.write("a.csv", TABLES["a.csv"]), "--name-column", "Trades as", "--type", "ORG"]
    done = folder.run("tag", *flags, stdin=b"Brindle")
    assert found(json.loads(done.stdout)) == [("Brindle", "ORG", [])]
    assert b"a.csv, line 3: the row has no name" in done.stderr


def test_an_archive_that_is_cut_short_is_refused(folder):
    for name in ["a.csv.gz", "a.tsv.zst"]:
        assert f"cannot read {name}" in refusal(folder, "--kb", folder.write(name, TABLES[name][:-5]), *CHOICE)


def literal(value):
    return {"type": "literal", "xml:lang": "en", "value": value}


BINDINGS = [
    {"item": {"type": "uri", "value": "urn:1"}, "itemLabel": literal("AT&T: East"), "itemAltLabel": literal("A, B")},
    {"item": {"type": "uri", "value": "urn:2"}, "itemLabel": literal('The "Kiln"')},
]
EXPORTS = {
    "gate.lst": 'AT&T: East\tid=urn:1\nThe "Kiln"&kind=pub&id=urn:2\n',
    "gate.txt": 'AT&T: East;since=1984;id=urn:1\nThe "Kiln";id=urn:2\n',
    "sparql.tsv": '?id\t?name\n<urn:1>\t"AT&T: East"@en-GB\n<urn:2>\t"The \\"Kiln\\""\n',
    "sparql.csv": table(",", ["id", "name"], ["urn:1", '"AT&T: East"^^xsd:string'], ["urn:2", '"The \\"Kiln\\""@en']),
    "sparql.srj": json.dumps({"head": {"vars": ["item"]}, "results": {"bindings": BINDINGS}}, indent=1),
    "wikidata.csv": 'item,itemLabel,town,townLabel\nurn:1,AT&T: East,urn:9,Ely\nurn:2,"The ""Kiln""",urn:9,Ely\n',
}


@pytest.mark.parametrize("name", EXPORTS)
def test_gate_lists_and_sparql_results_give_their_names_and_ids(folder, name):
    flags = ["--kb", folder.write(name, EXPORTS[name]), "--type", "ORG"]
    [result] = folder.records("tag", *flags, stdin='AT&T: East bought The "Kiln" in Ely')
    assert found(result) == [("AT&T: East", "ORG", ["urn:1"]), ('The "Kiln"', "ORG", ["urn:2"])]


@pytest.mark.parametrize(
    "content",
    ['pub,pubLabel,pubAltLabel\n1,Kiln,"Oast, Old Oast"\n', "name,id,aliases\nKiln,1,\"['Oast', 'Old Oast']\"\n"],
)
def test_aliases_as_wikidata_and_pandas_write_them(folder, content):
    result = tag(folder, "--kb", folder.write("a.csv", content), "--type", "ORG", text="Old Oast, Oast")
    assert found(result) == [("Old Oast", "ORG", ["1"]), ("Oast", "ORG", ["1"])]


@pytest.mark.parametrize("marker", ["NA", "NULL", "\\N", "nan", "<NA>", "None", "#N/A"])
def test_a_missing_value_is_no_type_id_alias_or_flag(folder, marker):
    rows = f"name,type,id,aliases,pinned\nOstrava{f',{marker}' * 4}\nNULL,LOC,x1,Brindle Mills,no\n"
    result = tag(folder, "--kb", folder.write("a.csv", rows), "--type", "X", text=f"Ostrava NULL and {marker} too")
    assert found(result) == [("Ostrava", "X", [])] + [("NULL", "LOC", ["x1"])] * (2 if marker == "NULL" else 1)
    assert 'line 2: "Ostrava" has no type' in refusal(folder, "--kb", "a.csv")


@pytest.mark.parametrize("write", [json.dumps, lambda rows: "\n".join(map(json.dumps, rows))])
def test_json_from_pandas_has_nan_for_gaps_and_floats_for_ids(folder, write):
    rows = [{"name": "Ely", "id": 17.0}, {"name": "Brno", "id": float("nan")}]
    result = tag(folder, "--kb", folder.write("a.json", write(rows)), "--type", "X", text="Ely, Brno")
    assert found(result) == [("Ely", "X", ["17"]), ("Brno", "X", [])]


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("name,id\nNamibia,NA\nNorway,NO\n", ["NA"]),
        ("name,id\nNamibia,NA\nBrindle,BRM\n", ["NA"]),
        ("name,id\nNamibia,NA\nKiln,NA\nBrindle,BRM\n", []),
        ('"name","id"\n"Namibia","NA"\n"Kiln",NA\n"Ely","x1"\n', ["NA"]),
        ('"name","id"\n"Namibia",NA\n"Norway","NO"\n', []),
    ],
)
def test_na_stays_where_it_is_a_code(folder, content, ids):
    result = tag(folder, "--kb", folder.write("a.csv", content), "--type", "X", text="Namibia")
    assert found(result) == [("Namibia", "X", ids)]


def remarks(folder, *flags):
    done = folder.run("kb", "check", "--json", "--strict", *flags)
    lints = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == bool(lints), done.stderr
    return lints


UNMATCHABLE = {
    "a URL or an id": ["http://example.org/Ely", "Q64", "MESH:D003920"],
    "only a number": ["1042", "77.5"],
    "quotes": ["'Ely'", '"Old Oast"'],
    "a sentence": ["A small city that lies in the fens.", "The inn where the two roads meet."],
    "whole line of a table": ["Ely, England, 20000", "Brno, Czechia, 400000"],
    "a bullet": ["1. Ely", "2. Brno"],
    "underscores": ["Old_Oast", "Ely", "Brindle_Mills", "Brno"],
    "Surname, First": ["Bull, Ole", "Ibsen, Henrik"],
    "in brackets": ["Ely (city)", "Kiln (pub)"],
    "encoding": ["MalmÃ¶", "Ely", "Brno"],
}


@pytest.mark.parametrize("cause", UNMATCHABLE)
def test_a_list_that_can_hardly_match_is_said_to_be_so(folder, cause):
    flags = ["--kb", folder.write("a.txt", "\n".join(UNMATCHABLE[cause])), "--type", "X"]
    [lint] = remarks(folder, *flags)
    assert (lint["kind"], lint["places"]) == ("unmatchable", ["a.txt, line 1"]) and cause in lint["message"]
    done = folder.run("tag", *flags, stdin=b"Ely")
    assert done.returncode == 0 and lint["message"] in done.stderr.decode()


def test_swapped_columns_are_noticed_and_good_aliases_make_up_for_a_name(folder):
    lints = remarks(folder, folder.write("a.csv", "name,type\nLOC,Ely\nORG,Kiln\n"))
    assert ["swapped" in lint["message"] for lint in lints] == [True]
    people = "name;type;aliases\nBull, Ole;PER;Ole Bull\nIbsen, Henrik;PER;Ibsen\n"
    firms = "name;type\nKiln, Inc.;ORG\nBrindle, Ltd;ORG\n"
    assert remarks(folder, folder.write("b.csv", people), folder.write("c.csv", firms)) == []


def test_a_sample_shows_that_nothing_matches_or_that_exact_case_is_the_cause(folder):
    flags = [folder.write("a.csv", "name,type\nHeart Failure,Disease\n"), "--text", "sample.txt"]
    folder.write("sample.txt", "She had heart failure.\n")
    [lint] = remarks(folder, *flags, "--ignore-case=false")
    assert "letter case" in lint["message"]
    folder.write("sample.txt", "She is well.\n")
    [lint] = remarks(folder, *flags)
    assert "match nowhere" in lint["message"]


@pytest.mark.parametrize(
    ("one", "other", "is_alike"),
    [("ORG", "org", True), ("PER", "Person", True), ("Work of art", "WORK_OF_ART", True), ("City", "Cities", True)]
    + [("Country", "County", False), ("C++", "C#", False)],
)
def test_types_that_look_like_one_are_remarked_on(folder, one, other, is_alike):
    lints = remarks(folder, folder.write("a.csv", f"name,type\nEly,{one}\nBrno,{one}\nKiln,{other}\n"))
    expected = [("type_spelling", one, ["a.csv, line 2", "a.csv, line 4"])] if is_alike else []
    assert [(lint["kind"], lint["surface"], lint["places"]) for lint in lints] == expected
    assert (b"look like one type" in folder.run("tag", "--kb", "a.csv").stderr) == is_alike


def test_a_type_is_the_same_however_its_accents_are_stored(folder):
    path = folder.write("a.csv", "name,type\nKiln,Caf\u00e9\nOast,Cafe\u0301\n")
    assert [kind for _, kind, _ in found(tag(folder, "--kb", path, text="Kiln, Oast"))] == ["Caf\u00e9"] * 2


def test_kb_check_reads_texts_and_lists_as_the_pipeline_does(folder):
    folder.write("a.csv", "Given\nWill\n")
    folder.write("posts.jsonl", '{"post": {"body": "Will it rain? It will."}, "text": "Nothing"}\n')
    files = '[{ path = "a.csv", type = "PER", columns = { name = "Given" } }]'
    settings = folder.write("s.toml", f'input.text = "/post/body"\nkb.files = {files}')
    [lint] = remarks(folder, "--config", settings, "--text", "posts.jsonl")
    assert (lint["kind"], lint["surface"]) == ("everyday_word", "Will")
