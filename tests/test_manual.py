"""The manual's examples, run as they are written but for addresses and topics."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import urllib.request
from collections import Counter
from pathlib import Path

import duckdb
import openpyxl
import pytest
from articles import article, change, serialiser
from folders import found
from harness import (
    PEOPLE,
    PLACES,
    ROOT,
    TIMEOUT,
    Process,
    blocks,
    command,
    environment,
    sentence,
    validator,
    wait_until,
)
from registry import Registry

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
OTHER_PAGES = [str(path.relative_to(ROOT)) for path in ROOT.glob("*.md") if path.name != "README.md"]
OTHER_PAGES += ["kb/README.md", "sample/README.md", "tests/fixtures/README.md"]


def examples(page):
    """The arguments of each call of spanstream."""
    lines = "".join(blocks("sh", page)).splitlines()
    calls = [re.search(r"(?:^|\| |=\w+ )spanstream ([^>#]*)", line) for line in lines]
    return [shlex.split(call[1]) for call in calls if call]


def own_topics(pipeline, encoder):
    """Variables that keep a command with default settings apart from other tests, and offline."""
    variables = {f"SPANSTREAM__TOPICS__{key.upper()}": name for key, name in pipeline.topics.items() if key != "input"}
    variables |= {"SPANSTREAM__KAFKA__GROUP": pipeline.group, "SPANSTREAM__TRAINER__ENCODER": str(encoder)}
    return variables | {"SPANSTREAM__HTTP__LISTEN": "127.0.0.1:0"}


def test_the_readme_gets_from_a_spreadsheet_to_results_and_answers(pipeline, tiny_encoder):
    book = openpyxl.Workbook()
    for row in [["name", "type"], ["Jordan", "LOC"]]:
        book.active.append(row)
    book.save(pipeline.folder / "names.xlsx")
    pipeline.create("input")
    pipeline.send("input", re.search(r'`(\{"text".*?\})`', (ROOT / "README.md").read_text())[1])
    pipeline.flush()

    ours = {"localhost:9092": pipeline.brokers, "articles": pipeline.topics["input"]}
    variables = own_topics(pipeline, tiny_encoder)
    *checks, run = [command(*(ours.get(word, word) for word in words)) for words in examples("README.md")[:3]]
    for check in checks:
        subprocess.run(check, cwd=pipeline.folder, env=environment(**variables), check=True, timeout=TIMEOUT)
    pipeline.processes.append(Process(run, pipeline.folder, variables))
    [result] = pipeline.results(1)
    assert found(result) == [("Jordan", "LOC", [])]

    [consumer] = blocks("python", "docs/kafka.md")
    consumer = consumer.replace("localhost:9092", pipeline.brokers).replace("spanstream.", f"{pipeline.group}.")
    consumer = consumer.replace('"group.id": "example"', f'"group.id": "{pipeline.group}"')
    pipeline.processes.append(Process([sys.executable, "-c", consumer], pipeline.folder, {}))
    validator("feedback").validate(json.loads(pipeline.wait_for("feedback", 1)[0].value()))
    pipeline.sent = 1
    wait_until(lambda: found(pipeline.tag(result["text"]))[0][1] == "PER", "the correction")


@pytest.mark.parametrize("forms", [["debezium"], ["json", "avro", "protobuf"]], ids="-".join)
def test_the_readme_and_check_get_from_a_topic_to_counts_by_day(pipeline, tiny_encoder, forms):
    variables, registry, truth, sent = own_topics(pipeline, tiny_encoder), Registry(), Counter(), 0
    for form in forms:
        pipeline.topics[form] = f"{pipeline.group}.{form}"
        pipeline.create(form, 2)
        headlines = ["Oslo in the news", None] * 15
        rows = [
            article(n, f"The report says that {sentence(n)}.", headlines[n], f"2019-05-0{1 + n % 3}") for n in range(30)
        ]
        if form == "debezium":
            updates = [row | {"body": "We have since heard only from Ada."} for row in rows[:6]]
            events = [
                (row, change(op, row)) for op, some in [("c", rows), ("u", updates), ("d", rows[20:])] for row in some
            ]
            events += [(row, None) for row in rows[20:]]
            rows = updates + rows[6:20]
        else:
            write = serialiser(form, registry.url, pipeline.topics[form])
            events = [(row, write(row, [])) for row in rows]
        for row, value in events:
            pipeline.send(form, value, key=str(row["id"]))
        sent += len(events)
        for row in rows:
            words = re.findall(r"\w+", f"{row['headline']} {row['body']}")
            truth.update(
                (row["published_at"][:10], "PER" if word in PEOPLE else "LOC")
                for word in words
                if word in PEOPLE + PLACES
            )
    pipeline.flush()

    inputs = " --input ".join(pipeline.topics[form] for form in forms)
    ours = {"localhost:9092": pipeline.brokers, "articles": inputs, "names.xlsx": "names.tsv"}
    ours["http://localhost:8081"] = registry.url
    check, run, views = (
        command(*" ".join(ours.get(word, word) for word in words).split()) for words in examples("README.md")[3:]
    )

    def printed(arguments, status):
        done = subprocess.run(
            arguments,
            cwd=pipeline.folder,
            env=environment(**variables),
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    report = printed(check, 1)
    assert report.count("; in English") == len(forms), report
    (pipeline.folder / "spanstream.toml").write_text(report[report.index("# Suggested") : report.index("# End")])
    assert "[kafka]\nbrokers = " in report
    assert "# Suggested" not in printed([*check, "--config", "spanstream.toml"], 0)
    pipeline.processes.append(Process(run, pipeline.folder, variables))
    pipeline.wait_for("entities", sent)
    pipeline.processes[-1].stop(signal.SIGINT)
    registry.close()
    [query] = re.findall(r'^duckdb -init views.sql -c "(.*)"', (ROOT / "README.md").read_text(), re.MULTILINE)
    with duckdb.connect() as database:
        counts = database.execute(printed(views, 0)).execute(query).fetchall()
    assert {(str(day), kind): count for day, kind, count in counts} == truth


def test_the_tour_runs(pipeline, tiny_encoder):
    """The tests' own broker and Python stand in for those that the tour sets up."""
    folder = pipeline.folder
    for name in ["kb", "sample"]:
        shutil.copytree(ROOT / name, folder / name)
    variables = own_topics(pipeline, tiny_encoder)
    variables["PATH"] = f"{Path(command()[0]).parent}:{os.environ['PATH']}"
    ours = {"localhost:9092": pipeline.brokers, "articles": pipeline.topics["input"]}
    ours |= {"data/venv/bin/python": sys.executable, "spanstream run": "exec spanstream run"}
    tour = "".join(blocks("sh", "docs/tour.md"))
    tour = re.sub(r"^(deploy/local-kafka (start|stop)|python3 -m venv .*)\n", "", tour, flags=re.MULTILINE)
    for theirs, replacement in ours.items():
        tour = tour.replace(theirs, replacement)
    before, run, after = re.split(r"^(exec spanstream run.*)$", tour, flags=re.MULTILINE)

    def shell(script):
        env = environment(**variables)
        return subprocess.check_output(["bash", "-ec", script], cwd=folder, env=env, text=True, timeout=3 * TIMEOUT)

    def results(name):
        return [json.loads(line) for line in (folder / "data" / name).read_text().splitlines()]

    shell(before)
    texts = (folder / "data/texts.txt").read_text().splitlines()
    listed, learned = results("listed.jsonl"), results("learned.jsonl")
    assert [result["text"] for result in listed] == [result["text"] for result in learned] == texts
    assert "Mombasa" in texts[0] and found(listed[0]) == [("Nairobi", "LOC", ["place:nairobi"])]
    assert not any("|" in text for text in texts)

    process = Process(["bash", "-c", run], folder, variables)
    pipeline.processes.append(process)
    assert pipeline.results(len(texts))[0]["model_version"] == learned[0]["model_version"] is not None
    origin = re.search(r"listening on (http://\S+:\d+)", process.log)[1]

    def console(path, body=None):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(origin + path, data, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=TIMEOUT) as reply:
            return json.load(reply)

    shown = wait_until(lambda: [one for one in console("/v1/results")["results"] if one["entities"]], "Review")[0]
    console("/v1/feedback", {"entity": shown["entities"][0]["id"], "answer": "pick", "type": "EVENT"})
    wait_until(lambda: console("/v1/tag", {"text": shown["text"]})["entities"][0]["origin"] == "feedback", "Try")
    process.stop(signal.SIGINT)
    assert learned[0]["model_version"] in shell(after)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_commands_and_flags_exist(folder, page):
    for words in examples(page):
        done = folder.run(*words, "--help")
        assert (done.returncode, b"Examples:" in done.stdout) == (0, True), words


@pytest.mark.parametrize("page", [page for page in PAGES if blocks("toml", page)])
def test_settings_are_accepted(folder, page):
    folder.write("secret", "hunter2")
    for block in blocks("toml", page):
        settings = folder.write("settings.toml", re.sub(r"/run/secrets/[\w-]+", "secret", block))
        assert folder.records("tag", "--config", settings, "--no-model", "--kb", "names.tsv", stdin="Malmö"), block


def test_the_file_commands_run(folder, trained_model):
    shutil.copytree(ROOT / "kb", folder.path / "kb")
    shutil.copytree(trained_model, folder.path / "data/models")
    folder.write("posts.jsonl", '{"text": "Ada flew to Oslo today"}\n')
    folder.write("test.conll", "Ada B-PER\nflew O\nto O\nOslo B-LOC\ntoday O\n")
    demo, *others = examples("docs/commands.md")
    assert demo[0] == "demo"
    listed, tagged, scores, speed = (folder.records(*words, stdin="Flights to Jordan resume.")[0] for words in others)
    assert [[text for text, *_ in found(result)] for result in [listed, tagged]] == [["Jordan"], ["Ada", "Oslo"]]
    assert (scores["f1"], speed["messages"]) == (100, 1)


@pytest.mark.parametrize("page", PAGES + sorted(OTHER_PAGES))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], path


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(listed) == PAGES[1:]


def test_pages_that_the_code_names_exist():
    folders = ["src", "deploy", "schemas", "console", "benchmarks", "scripts", "tests"]
    for path in (path for name in folders for path in (ROOT / name).rglob("*")):
        if path.is_file() and path.suffix != ".pyc":
            for page in re.findall(rb"\bdocs/[\w-]+\.md", path.read_bytes()):
                assert page.decode() in PAGES, path


def test_bash_completes_commands_and_flags(folder):
    script = folder.run("completions", "bash").stdout.decode()

    def complete(*words):
        line = f"COMP_WORDS=(spanstream {' '.join(words)}); COMP_CWORD={len(words)}"
        call = f'_spanstream spanstream {words[-1]} {words[-2]}; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash"], input=f"{script}\n{line}\n{call}", text=True).split()

    assert (complete("kb", "su"), complete("run", "--bro")) == (["suggest"], ["--brokers"])
