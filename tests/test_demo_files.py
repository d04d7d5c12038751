"""The demo on the user's own lists and texts."""

import json
import random
import re
import urllib.request

import pytest
from harness import TIMEOUT, sentence, wait_until
from test_demo import demo, finish, press_ctrl_c, select  # noqa: F401

# ruff: noqa: F811


class Console:
    def __init__(self, process):
        self.origin = next(match[0] for line in process.stdout if (match := re.search(r"http://\S+/", line)))

    def __call__(self, path, body=None):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(self.origin + path, data, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=TIMEOUT) as reply:
            return json.load(reply)

    def results(self):
        return self("v1/results")["results"]


def test_the_console_outlasts_a_short_file_and_shows_edits_answers_and_models(demo, tmp_path):
    names, rows = tmp_path / "names.csv", "Town,Code\nOslo,1\nLima,2\n"
    names.write_text(rows)
    texts = [sentence(number) for number in range(40)]
    (tmp_path / "posts.csv").write_text("\n".join(["body", *texts]))
    lists = ["--kb", names, "--name-column", "Town", "--type", "LOC"]
    # So few texts need many passes to get a model through its warm-up.
    running = demo(*lists, "--text", "posts.csv", "--text-column", "body", SPANSTREAM__TRAINER__REPLAY_PASSES="12")
    console = Console(running)

    shown = wait_until(lambda: [one for one in console.results() if one["entities"]], "results")[0]
    assert shown["text"] in texts
    console("v1/feedback", {"entity": shown["entities"][0]["id"], "answer": "pick", "type": "LOC"})
    console("v1/kb", {"surface": "Kiln", "type": "LOC"})
    wait_until(lambda: any(one["model_version"] for one in console.results()), "a model's results")
    assert names.read_text() == rows
    names.write_text(rows + "Ostrava,3\n")
    wait_until(lambda: console("v1/status")["kb_names"] == 4, "the edit and the added name")

    press_ctrl_c(running)
    output = finish(running)
    assert "you gave 1 answers" in output and not re.search(r"\bF1\b|\bfit\b|accura", output)
    folder = tmp_path / "spanstream-demo"
    assert {text for (text,) in select(folder / "archive", "messages", "text")} == set(texts)
    assert select(folder / "archive", "feedback", "answer") == [("pick",)]
    assert json.loads((folder / "added-1.jsonl").read_text())["surface"] == "Kiln"


def test_more_than_the_broker_holds_is_archived_once_and_what_is_too_long_is_named(demo, tmp_path):
    generator = random.Random(0)
    texts = [f"Oslo {generator.randbytes(50_000).hex()}" for _ in range(130)]
    (tmp_path / "long.txt").write_text("\n".join(["x" * 300_000, *texts]))
    (tmp_path / "names.csv").write_text("name,type\nEly,LOC\n")
    running = demo("--kb", "names.csv", "--text", "long.txt", "--seconds", 10)
    output, errors = running.communicate(timeout=2 * TIMEOUT)
    assert running.returncode == 0, errors
    assert "text 1 of long.txt is left out" in errors and "1 texts were left out" in output

    # A busy machine may not get through the file.
    ended = re.search(r"ended after (\d+) of the 131 texts", output)
    sent = texts[: int(ended[1]) - 1] if ended else texts
    archived = select(tmp_path / "spanstream-demo" / "archive", "messages", "text")
    assert sorted(text for (text,) in archived) == sorted(sent)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--kb table.csv", "--name-column"),
        ("--kb absent.csv", "cannot read absent.csv"),
        ("--text empty.txt", "empty.txt has no texts"),
        ("--text broken.jsonl", "line 2"),
    ],
)
def test_a_mistake_in_a_file_shows_before_anything_starts(demo, tmp_path, flags, cause):
    for name, content in [("table.csv", "A,B\nx,y\n"), ("empty.txt", "\n"), ("broken.jsonl", '{"text": "a"}\n{"te\n')]:
        (tmp_path / name).write_text(content)
    assert cause in finish(demo(*flags.split()), status=1)
    assert not (tmp_path / "spanstream-demo").exists()


def test_a_list_in_the_demos_folder_stays_where_it_is(demo, tmp_path):
    finish(demo("--seconds", 1))
    places = tmp_path / "spanstream-demo" / "lists" / "places.tsv"
    assert "you gave 0 answers" in finish(demo("--seconds", 1, "--kb", places))
    assert "would move" in finish(demo("--text", places, "--format", "lines"), status=2)
    assert places.exists()
