"""Learning does no harm: bad users, a watch list, a thin signal, and the operator's say on users."""

import json
import random

import pytest
from harness import wait_until
from web import Server

SYLLABLES = ["ba", "do", "fi", "gu", "ka", "lo", "mi", "nu", "pe", "ra", "si", "tu"]
ENDINGS = {"PER": "son", "LOC": "burg", "COMPANY": ""}
FORMS = ["PER flew to LOC today", "in LOC we met PER", "PER said that LOC is far", "we like PER and LOC"]


def made_up(kind: str, count: int) -> list[str]:
    rng = random.Random(kind)
    return sorted({("".join(rng.choices(SYLLABLES, k=3)) + ENDINGS[kind]).title() for _ in range(count)})


NAMES = {kind: made_up(kind, 80) for kind in ENDINGS}


def sentences(count: int, seed: int, forms: list[str] = FORMS) -> list[list[tuple[str, str]]]:
    """Each word with its type, or with O."""
    rng = random.Random(seed)
    words = (rng.choice(forms).split() for _ in range(count))
    return [[(rng.choice(NAMES[word]), word) if word in NAMES else (word, "O") for word in one] for one in words]


def as_conll(tagged: list[list[tuple[str, str]]]) -> str:
    return "\n".join("".join(f"{word} {'O' if kind == 'O' else f'B-{kind}'}\n" for word, kind in one) for one in tagged)


def as_list(names: dict[str, list[str]]) -> str:
    return "name,type,id\n" + "".join(f"{name},{kind},id-{name}\n" for kind in names for name in names[kind])


def train(folder, *flags):
    done = folder.run(
        "train", "--out", "model", "--encoder", "light", "--kb", "list.csv", "--text", "train.conll", *flags
    )
    assert done.returncode == 0, done.stderr
    return done.stderr.decode()


@pytest.mark.parametrize("users", ["hostile", "hostile honest honest", "first-key", "random", "not-entity"])
def test_no_version_falls_for_a_bad_user(folder, users):
    folder.write("list.csv", as_list({kind: NAMES[kind][:60] for kind in ["PER", "LOC"]}))
    folder.write("train.conll", as_conll(sentences(1200, 0)))
    folder.write("dev.conll", as_conll(sentences(300, 1)))
    train(folder, "--epochs", 2)
    named = [part for user in users.split() for part in ["--user", user]]
    files = ["--train", "train.conll", "--test", "dev.conll", "--kb", "list.csv", "--model", "model"]
    done = folder.run("simulate", "--json", "--points", 99, *files, *named)
    assert done.returncode == 0, done.stderr
    first, *points, outcome = map(json.loads, done.stdout.splitlines())
    assert first["f1"] > 80 and outcome["answers"] > 1500 and outcome["versions"] > 0
    assert outcome["lowest_f1"] == min(point["f1"] for point in [first, *points])
    assert outcome["lowest_f1"] >= first["f1"] - 2
    assert all(trust == 1 for user, trust in outcome["trust"].items() if user.startswith("honest"))
    # Where the model is right, the first key is the right answer too.
    assert users == "first-key" or outcome["trust"][f"{users.split()[0]}-1"] == 0


def test_a_watch_list_keeps_its_names_and_ids_beside_common_types(folder):
    folder.write("list.csv", as_list(NAMES))
    rare = ["we like COMPANY and LOC", "in COMPANY we met PER"]
    folder.write("train.conll", as_conll(sentences(3, 2, rare) + sentences(1500, 0)))
    folder.write("dev.conll", as_conll(sentences(100, 3, rare)))
    train(folder, "--epochs", 2)

    def companies(*flags):
        results = folder.records("tag", "--model", "model", *flags, "dev.conll")
        return [(e["text"], e["kb_ids"]) for result in results for e in result["entities"] if e["type"] == "COMPANY"]

    assert len(companies()) < 50, "the model alone does not know them"
    kept = companies("--kb", "list.csv")
    assert len(kept) == 100 and all(ids == [f"id-{name}"] for name, ids in kept)
    [card] = folder.records("model", "show", "--json", "--store", "model")
    assert card["gate"]["passed"] and card["authority"]["levels"]["COMPANY"] == "add_sure"


def test_a_model_from_a_thin_signal_leaves_the_list_as_it_is_and_says_why(folder):
    folder.write("list.csv", as_list({"PER": ["Zed"]}))
    folder.write("train.conll", as_conll([[("Zed", "PER"), ("left", "O")], *sentences(400, 0)]))
    assert "too few to judge by: add names or text" in train(folder, "--epochs", 1)
    both, alone = (
        folder.records("tag", "--kb", "list.csv", *flags, "train.conll") for flags in [["--model", "model"], []]
    )
    assert [[e["text"] for e in one["entities"]] for one in both] == [
        [e["text"] for e in one["entities"]] for one in alone
    ]


def test_a_list_that_matches_nothing_is_explained(pipeline):
    pipeline.settings["trainer"] |= {"window_seconds": 0.2}
    pipeline.create("input")
    process = pipeline.start()
    pipeline.tag("nothing that is listed")
    process.wait_for_log("the list matches nothing in the texts")


def test_an_operator_sees_trust_and_sets_a_user_aside_and_back(pipeline):
    quick = {"learning_rate": 1e-3, "head_learning_rate": 1e-2, "average_steps": 2, "batch_texts": 8}
    pipeline.settings["trainer"] |= quick | {"window_texts": 64, "window_seconds": 0.2, "publish_seconds": 0.5}
    server = Server(pipeline, None)
    process = server.process
    pipeline.send_texts(108)
    process.wait_for_log("tagging with model")
    for result in pipeline.results(108)[:36]:
        for entity in result["entities"]:
            pipeline.answer(result, entity=entity["id"], answer="not_entity", user="mal")
    result = pipeline.tag("Zed flew to Oslo today")
    pipeline.answer(result, result=result["id"], answer="missed", start=0, end=3, type="SHIP", user="ann")

    def users():
        lines = pipeline.run("users", "list", "--json").stdout.splitlines()
        return {row["user"]: (row["trust"], row["answers"], row["admitted"]) for row in map(json.loads, lines)}

    def is_corrected():
        return "SHIP" in [entity["type"] for entity in pipeline.tag(result["text"])["entities"]]

    wait_until(lambda: users() == {"mal": (0, 72, 0), "ann": (1, 1, 1)}, "both users in a checkpoint")
    process.wait_for_log('answers of user "mal" are not learned')
    wait_until(lambda: 'spanstream_users{trust="none"} 1' in server.get("/metrics").text, "the metric")
    wait_until(is_corrected, "the correction")
    pipeline.run("users", "set-aside", "ann")
    wait_until(lambda: not is_corrected(), "the correction to go")
    assert users()["ann"] == (0, 1, 0)
    pipeline.run("users", "restore", "ann")
    wait_until(is_corrected, "the correction to come back")
    assert [entity["type"] for entity in pipeline.tag("Ada said that Riga is far")["entities"]] == ["PER", "LOC"]
