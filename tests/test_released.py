"""What a release has written opens whole. `fixtures/README.md` says what the files are."""

import json
import shutil
from pathlib import Path
from typing import Any

import pytest
from folders import Folder
from harness import ROOT, Pipeline, blocks, wait_until
from web import Server

FIXTURES = ROOT / "tests/fixtures/fe13674"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text(encoding="utf-8"))
STATE = json.loads((FIXTURES / "models/trainer/state.json").read_text(encoding="utf-8"))
MODELS = list(EXPECTED["entities"])
PINNED, NEWEST = sorted(path.name for path in (FIXTURES / "models/versions").iterdir())


@pytest.fixture
def copy(folder: Folder) -> Folder:
    shutil.copytree(FIXTURES, folder.path, dirs_exist_ok=True)
    return folder


@pytest.fixture
def upgraded(pipeline: Pipeline) -> Pipeline:
    """A pipeline on the released stores. Its topics are new, so all that it knows comes from those."""
    shutil.copytree(FIXTURES, pipeline.root)
    pipeline.settings["kb"]["files"] = ["data/names.tsv"]
    pipeline.create("input")
    return pipeline


def stored_card(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "card.json").read_text())


def figures(card: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every field that has a value, by its dotted name."""
    flat = {}
    for key, value in card.items():
        flat |= figures(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return {name: value for name, value in flat.items() if value is not None}


def check_nothing_is_lost(shown: dict[str, Any], stored: dict[str, Any]) -> None:
    """The release called every score F1. Only one on a gold file still has that name."""
    shown, stored = figures(shown), figures(stored)
    if stored["gate.evidence"] != "gold":
        stored["gate.fit"], stored["gate.rival_fit"] = stored.pop("gate.f1"), stored.pop("gate.rival_f1")
        assert not {"gate.f1", "gate.rival_f1"} & shown.keys()
    for name, value in stored.items():
        assert shown.get(name) == pytest.approx(value), name


@pytest.mark.parametrize("model", MODELS)
def test_a_model_finds_what_it_found(copy: Folder, model: str) -> None:
    def entities(precision: str) -> list[list[list[Any]]]:
        results = copy.records("tag", "--model", model, stdin="\n".join(EXPECTED["probes"]), MODEL__PRECISION=precision)
        return [[[e["start"], e["end"], e["type"], e["score"]] for e in result["entities"]] for result in results]

    recorded = EXPECTED["entities"][model]
    assert entities("f32") == [[pytest.approx(entity, abs=0.002) for entity in text] for text in recorded]
    # Scores in int8 differ from one CPU to the next.
    assert [[e[:2] for e in text] for text in entities("int8")] == [[e[:2] for e in text] for text in recorded]


@pytest.mark.parametrize("model", MODELS)
def test_a_card_has_all_of_its_figures(copy: Folder, model: str) -> None:
    store, version = model.split("/versions/")
    stored = stored_card(FIXTURES / model)
    assert stored.pop("format") == (3 if stored["encoder"] == "light" else 2)
    [shown] = copy.records("model", "show", "--json", "--store", store, version)
    check_nothing_is_lost(shown, stored)


def test_the_pin_holds_and_a_student_has_its_teacher(copy: Folder) -> None:
    listed = copy.records("model", "list", "--json", "--store", "models")
    assert [(card["version"], card["state"]) for card in listed] == [(PINNED, "pinned"), (NEWEST, "kept")]
    all_to_the_teacher = {"TAGGER__CASCADE_DOUBT": "0", "TAGGER__CASCADE_SHARE": "1"}
    [result] = copy.records("tag", "--model", "models", "--cascade", stdin="Ada flew", **all_to_the_teacher)
    assert result["model_version"] == f"{PINNED}/teacher"


def test_the_history_has_every_pruned_version_with_its_figures(upgraded: Pipeline) -> None:
    pruned = json.loads((FIXTURES / "models/history.json").read_text())["versions"]
    shown = Server(upgraded, "tagger").get("/v1/models").json["models"]
    assert [past["version"] for past in shown] == [past["version"] for past in pruned] + [PINNED, NEWEST]
    for ours, theirs in zip(shown[:-2], pruned, strict=True):
        served_fields = {key: theirs[key] for key in ["created", "answers", "gate"]}
        check_nothing_is_lost(ours, served_fields | {"texts": theirs["new_texts"]})


def corrections(pipeline: Pipeline, count: int) -> dict[str, Any]:
    """Those that stand, by their text, once there are `count`."""

    def standing(records: list[Any]) -> dict[str, Any]:
        texts = {key: text for text, key in EXPECTED["keys"].items()}
        latest = {texts[record.key().decode()]: record.value() for record in records}
        return {text: json.loads(value) for text, value in latest.items() if value}

    wait_until(lambda: len(standing(pipeline.read("corrections"))) >= count, "the corrections")
    return standing(pipeline.read_to_end("corrections"))


def test_the_trainer_resumes_with_its_steps_its_texts_and_every_answer(upgraded: Pipeline) -> None:
    # Or the answers could have come from there.
    shutil.rmtree(f"{upgraded.root}/archive")
    upgraded.settings["trainer"] |= {"window_seconds": 0.2, "publish_seconds": 0.2}
    saved = {kind: stored_card(next(FIXTURES.glob(f"models/trainer/{kind}-*"))) for kind in ["weights", "student"]}
    process = upgraded.start("tagger,trainer")
    process.wait_for_log("ready to train")
    assert f"the trainer resumes after {saved['weights']['steps']} steps" in process.log
    assert corrections(upgraded, len(EXPECTED["corrections"])) == EXPECTED["corrections"]
    wait_until(lambda: upgraded.tag("Boris flew far")["entities"][0]["type"] == "SHIP", "a correction in a result")

    upgraded.tag("Dara met Chen in Riga")
    wait_until(lambda: "Dara met Chen" in upgraded.content("models/trainer/state.json").decode(), "a checkpoint")
    process.stop()
    assert "ERROR" not in process.log
    state = upgraded.trainer_files()
    texts = [entry["example"]["text"] for entry in STATE["pool"]["reservoir"]]
    assert len(texts) > 100 and not [text for text in [*texts, "ann", "bo", "7"] if f'"{text}"' not in state]
    for kind, card in saved.items():
        [folder] = Path(upgraded.root).glob(f"models/trainer/{kind}-*")
        assert stored_card(folder)["steps"] > card["steps"] and stored_card(folder)["shape"] == card["shape"]


def test_the_trainer_still_tells_the_users_apart(upgraded: Pipeline) -> None:
    upgraded.settings["feedback"]["correction_users"] = 2
    upgraded.start("trainer").wait_for_log("ready to train")
    assert list(corrections(upgraded, 1)) == ["Ada flew far"]


def export(pipeline: Pipeline) -> list[Any]:
    """Without the ids, which the release did not export."""
    lines = list(map(json.loads, pipeline.run("archive", "export").stdout.splitlines()))
    for entity in (entity for line in lines for entity in line["entities"] if not entity["confirmed"]):
        assert entity["kb_ids"] in ([], [f"place-{entity['text']}"])
    assert sum(len(entity.pop("kb_ids")) for line in lines for entity in line["entities"]) > 0
    return sorted(lines, key=lambda line: line["id"])


def test_the_archive_is_read_exported_and_compacted_with_every_row(upgraded: Pipeline) -> None:
    def tables() -> dict[str, list[Any]]:
        columns = "* REPLACE (epoch_ms(event_time) AS event_time)"
        return {table: upgraded.query(table, columns, "ORDER BY ALL") for table in EXPECTED["rows"]}

    before, exported = tables(), sorted(EXPECTED["export"], key=lambda line: line["id"])
    assert {table: len(rows) for table, rows in before.items()} == EXPECTED["rows"]
    assert export(upgraded) == exported and len(exported) == EXPECTED["rows"]["messages"]

    upgraded.run("archive", "compact")
    assert [len(upgraded.files(table)) for table in ["messages", "entities", "training"]] == [2, 2, 2], "one a day"
    assert (tables(), export(upgraded)) == (before, exported)


def test_a_model_is_trained_from_every_message_and_answer_of_the_archive(upgraded: Pipeline) -> None:
    upgraded.run("train", "--archive", "data/archive", "--kb", "data/names.tsv", "--out", "rebuilt", "--epochs", 1)
    card = json.loads(upgraded.run("model", "show", "--json", "--store", "rebuilt").stdout)
    # Nine rows, less a retraction and the answer that it took back.
    assert card["answers"] == EXPECTED["rows"]["feedback"] - 2
    # Ten have hashes that keep them for audits.
    assert card["new_texts"] + 10 == EXPECTED["rows"]["messages"]


def test_an_archiver_reads_its_journal_and_the_request_to_forget(upgraded: Pipeline) -> None:
    # The journals go by the names of their topics, which are now empty.
    for key in ["entities", "feedback"]:
        [journal] = Path(upgraded.root).glob(f"archive/_journal/*.{key}")
        journal.rename(journal.with_name(upgraded.topics[key]))
    process = upgraded.start("tagger,archiver")
    result = upgraded.tag("Dara met Chen in Riga")
    # The request covers that user's answers up to its own time.
    answer = {"entity": result["entities"][0]["id"], "answer": "not_entity"}
    for user in ["forgotten", "remembered"]:
        upgraded.send("feedback", answer | {"user": user}, key=result["id"], timestamp=1_772_366_400_000)
    upgraded.flush()
    upgraded.wait_for_rows("feedback", 1, "WHERE user_id = 'remembered'")
    process.stop()
    assert "ERROR" not in process.log
    assert [len(upgraded.query(table, "1")) - EXPECTED["rows"][table] for table in ["messages", "feedback"]] == [1, 1]


def test_old_and_new_files_are_counted_together_by_id(upgraded: Pipeline) -> None:
    [by_id] = [query for query in blocks("sql", "docs/archive.md") if "Mentions of each entry" in query]

    def riga() -> tuple[Any, ...]:
        with upgraded.views() as database:
            [row] = [row for row in database.execute(by_id).fetchall() if row[1] == "place-Riga"]
        return tuple(row)

    before = riga()
    (upgraded.folder / "more.txt").write_text("Dara met Chen in Riga\n")
    upgraded.run("tag", "--no-model", "--out", "data/archive", "more.txt")
    assert before[:3] == ("LOC", "place-Riga", "Riga") and riga() == (*before[:3], before[3] + 1, before[4] + 1)
    upgraded.run("archive", "compact", "--keep-hours", 0)
    assert riga()[3] == before[3] + 1
