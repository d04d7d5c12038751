"""Ids, from the list's columns to the archive."""

import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import errors, validator, wait_until
from traffic import ROLES

CITIES = [
    {"name": "Salem", "type": "LOC", "id": "or", "population": 175_000, "state": "Oregon"},
    {"name": "Salem", "type": "LOC", "id": "tn", "population": 830_000, "state": "Tamil Nadu"},
    {"name": "Eugene", "type": "LOC", "id": "eu", "population": None, "state": "Oregon"},
]
TABLE = "name\ttype\tid\taliases\nSalem\tLOC\tor\nSalem\tLOC\ttn\nItaly\tLOC\tIT\tItalia\nGartner\tORG\tIT\n"


def links(result):
    return [(entity["text"], entity["kb_id"], entity["link_method"]) for entity in result["entities"]]


def as_parquet(rows):
    file = io.BytesIO()
    table = pa.Table.from_pylist([row | {"notes": "A long story. " * 5000 + row["id"]} for row in rows])
    pq.write_table(table.set_column(3, "population", table["population"].cast(pa.float32())), file)
    return file.getvalue()


def as_xlsx(rows):
    file, book = io.BytesIO(), openpyxl.Workbook()
    for row in [rows[0].keys(), *(row.values() for row in rows)]:
        book.active.append(list(row))
    book.save(file)
    return file.getvalue()


def test_weights_and_other_columns_choose_an_id_in_every_format(folder):
    lists = {
        "plain.csv": "name,type,id,population,state\nSalem,LOC,or,175000,Oregon\nSalem,LOC,tn,830000,Tamil Nadu\n"
        "Eugene,LOC,eu,NA,Oregon\n",
        "grouped.csv": "name;type;id;Population;state\nSalem;LOC;or;175 000,0;Oregon\nSalem;LOC;tn;830,000;Tamil Nadu\n"
        "Eugene;LOC;eu;;Oregon\n",
        "points.csv": "name;type;id;weight;state\nSalem;LOC;or;175.000;Oregon\nSalem;LOC;tn;830.000,0;Tamil Nadu\n"
        "Eugene;LOC;eu;;Oregon\n",
        "rows.json": json.dumps(CITIES),
        "rows.parquet": as_parquet(CITIES),
        "rows.xlsx": as_xlsx(CITIES),
    }
    texts = "Salem\nSalem, Oregon\n"
    first, *others = (folder.records("tag", "--kb", folder.write(*file), stdin=texts) for file in lists.items())
    assert [links(result) for result in first] == [[("Salem", "tn", "chosen")], [("Salem", "or", "chosen")]]
    assert first[0]["entities"][0]["link_score"] == pytest.approx(830 / 1005)
    assert others == [first] * 5


def test_only_a_chosen_column_of_weights_must_hold_numbers(folder):
    folder.write("parts.csv", "name,type,id,weight,sold\nBolt,PART,1,5 g,2\nBolt,PART,2,8 g,9\n")
    [unweighted] = folder.records("tag", "--kb", "parts.csv", stdin="Bolt")
    [weighted] = folder.records("tag", "--kb", "parts.csv", "--weight-column", "sold", stdin="Bolt")
    assert (links(unweighted), links(weighted)) == ([("Bolt", None, "none")], [("Bolt", "2", "chosen")])
    assert unweighted["kb_version"] != weighted["kb_version"]
    refused = folder.run("tag", "--kb", "parts.csv", "--weight-column", "weight")
    assert refused.returncode == 1 and b'line 2: the weight is "5 g"' in refused.stderr

    done = folder.run("tag", "--kb", folder.write("some.csv", "name,type,id,weight\nA,T,1,2.1M\nA,T,2,9\n"), stdin=b"A")
    assert links(json.loads(done.stdout)) == [("A", None, "none")] and b'line 2: the weight is "2.1M"' in done.stderr


def test_check_names_an_id_that_means_two_things(folder):
    folder.write("watch.tsv", TABLE + "Jordan\tLOC\tJO\nJordan\tGPE\tJO\n")
    lints = map(json.loads, folder.run("kb", "check", "--json", "watch.tsv").stdout.splitlines())
    [lint] = [lint for lint in lints if lint["kind"] == "shared_id"]
    assert lint["surface"] == "IT" and '"Italy" as LOC and of "Gartner" as ORG' in lint["message"]


def test_eval_scores_ids_where_the_gold_has_them(folder):
    text = "Italia, Gartner, Salem and Gartner Inc"
    spans = [(0, 6, "LOC", ["IT", "other"]), (8, 15, "ORG", [7]), (17, 22, "LOC", ["or"]), (27, 38, "ORG", ["IT"])]
    entities = [dict(zip(["start", "end", "type", "kb_ids"], span, strict=True)) for span in spans]
    arguments = ["eval", "--kb", folder.write("watch.tsv", TABLE), "gold.jsonl"]
    folder.write("gold.jsonl", json.dumps({"text": text, "entities": entities}))
    [scores] = folder.records(*arguments, "--json")
    assert (scores["linked_f1"], scores["link_accuracy"]) == (pytest.approx(200 / 7), 50)
    assert folder.run(*arguments).stdout.splitlines()[-1].split()[:4] == [b"linked", b"33.33", b"25.00", b"28.57"]
    folder.write("gold.jsonl", json.dumps({"text": text, "entities": [one | {"kb_ids": []} for one in entities]}))
    assert "linked_f1" not in folder.records(*arguments, "--json")[0]


@pytest.fixture
def linking(pipeline):
    """A pipeline whose trainer never trains."""
    pipeline.settings["trainer"] |= {"window_texts": 100_000, "window_seconds": 3600}
    (pipeline.folder / "names.tsv").write_text(TABLE)
    pipeline.create("input")
    return pipeline


def wait_for_links(pipeline, text, expected):
    wait_until(lambda: links(pipeline.tag(text)) == expected, expected)


def test_a_mended_link_reaches_its_text_its_name_the_keys_and_the_archive(linking):
    linking.topics["mentions"] = f"{linking.group}.mentions"
    process = linking.start()
    result = linking.tag("Salem trades with Italia")
    validator("result").validate(result)
    assert links(result) == [("Salem", None, "none"), ("Italia", "IT", "exact")]
    assert [record.key() for record in linking.wait_for("mentions", 2)] == [None, b"IT"]

    answer = {"entity": result["entities"][0]["id"], "answer": "pick", "type": "LOC", "user": "ann"}
    linking.answer(result, **answer, kb_id="tn")
    wait_for_links(linking, result["text"], [("Salem", "tn", "feedback"), ("Italia", "IT", "exact")])
    wait_for_links(linking, "Rain in Salem", [("Salem", "tn", "chosen")])
    for record in linking.read("corrections"):
        validator("corrections").validate(json.loads(record.value()))

    linking.answer(result, **answer | {"user": "bo"}, kb_id="nowhere")
    assert errors(linking.wait_for("dead_letters", 1)[0])["exception.class.name"] == "unknown_id"
    linking.wait_for_rows("feedback", 2)

    def current():
        with linking.views() as database:
            query = "SELECT kb_id, kb_name, link_score, link_method FROM current_entities WHERE message_id = ?"
            return database.execute(f"{query} ORDER BY span_start", [result["id"]]).fetchall()

    wait_until(lambda: current() == [("tn", "Salem", 1, "feedback"), ("IT", "Italy", 1, "exact")], "the view")
    exported = json.loads(linking.run("archive", "export", "--answered").stdout.splitlines()[0])
    assert [entity["kb_ids"] for entity in exported["entities"]] == [["tn"], ["IT"]]

    linking.run("users", "set-aside", "ann")
    wait_for_links(linking, "Rain in Salem", [("Salem", None, "none")])
    process.stop()


def test_a_user_who_keeps_contradicting_the_lists_ids_teaches_nothing(linking):
    names = [f"Port {letter}{other}" for letter in "ABCDEF" for other in "aeiou"]
    rows = "".join(f"{name}\tLOC\t{number}\n" for number, name in enumerate(names))
    (linking.folder / "names.tsv").write_text(TABLE + rows)
    linking.start()
    result = linking.tag(", ".join([*names, "Salem"]))
    for entity in result["entities"]:
        linking.answer(result, entity=entity["id"], answer="pick", type="LOC", kb_id="tn", user="careless")
    wait_until(lambda: links(linking.tag(result["text"]))[-1] == ("Salem", "tn", "feedback"), "the correction")
    other = linking.tag("Salem, Italy")
    linking.answer(other, entity=other["entities"][0]["id"], answer="pick", type="LOC", kb_id="or", user="ann")
    wait_for_links(linking, "Rain in Salem", [("Salem", "or", "chosen")])

    linking.wait_for_rows("feedback", len(names) + 2)
    linking.wait_for_rows("messages", 1, "WHERE text = 'Rain in Salem'")
    (linking.folder / "names.tsv").write_text(TABLE + rows + "Lima\tLOC\tpe\n")
    linking.run("backfill", "--no-model")
    assert set(linking.query("retagged_entities", "kb_id", "WHERE text = 'Salem'")) == {("or",)}


def test_links_follow_an_edit_of_the_list(linking):
    linking.start("tagger")
    assert linking.tag("Italia")["entities"][0]["kb_name"] == "Italy"
    (linking.folder / "names.tsv").write_text(TABLE.replace("Italy\tLOC\tIT\tItalia", "Italia\tLOC\tIT\tItaly"))
    wait_until(lambda: linking.tag("Italia")["entities"][0]["kb_name"] == "Italia", "the entry's new name")
    linking.send("kb", {"surface": "Salem", "type": "LOC", "id": "ma"}, key="salem")
    linking.flush()
    wait_for_links(linking, "Salem", [("Salem", "ma", "exact")])


def test_suggest_tells_aliases_from_new_entries_and_its_table_is_a_list(folder, linking):
    (linking.folder / "names.tsv").write_text(TABLE)
    process = linking.start(ROLES)
    for name in ["Gartner Ltd", "Kestrel Labs", "Kestrel Labs", "Kestrel Labs, Inc."]:
        result = linking.tag(name)
        linking.answer(result, result=result["id"], answer="missed", start=0, end=len(name), type="ORG")
    linking.wait_for_rows("feedback", 4)
    linking.wait_for_rows("messages", 4)
    process.stop()
    new, alias = map(json.loads, linking.run("kb", "suggest", "--json").stdout.splitlines())
    assert (new["surface"], new["aliases"], new["confirmed"]) == ("Kestrel Labs", ["Kestrel Labs, Inc."], 3)
    assert (new["id"], alias["surface"], alias["id"], alias["alias_of"]) == (None, "Gartner Ltd", "IT", "Gartner")
    folder.write("more.tsv", linking.run("kb", "suggest").stdout)
    [result] = folder.records("tag", "--kb", "more.tsv", stdin="Gartner Ltd bought Kestrel Labs, Inc.")
    assert links(result) == [("Gartner Ltd", "IT", "exact"), ("Kestrel Labs, Inc.", None, "none")]
