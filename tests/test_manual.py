"""The manual's examples, run as they are written but for addresses and topics."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import openpyxl
import pytest
from folders import found
from harness import ROOT, TIMEOUT, Process, blocks, command, environment, validator, wait_until

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]


def examples(page):
    """The arguments of each call of spanstream."""
    lines = "".join(blocks("sh", page)).splitlines()
    calls = [re.search(r"(?:^|\| |=\w+ )spanstream ([^>#]*)", line) for line in lines]
    return [shlex.split(call[1]) for call in calls if call]


def test_the_readme_gets_from_a_spreadsheet_to_results_and_answers(pipeline, tiny_encoder):
    book = openpyxl.Workbook()
    for row in [["name", "type"], ["Jordan", "LOC"]]:
        book.active.append(row)
    book.save(pipeline.folder / "names.xlsx")
    pipeline.create("input")
    pipeline.send("input", re.search(r'`(\{"text".*?\})`', (ROOT / "README.md").read_text())[1])
    pipeline.flush()

    ours = {"localhost:9092": pipeline.brokers, "articles": pipeline.topics["input"]}
    variables = {f"SPANSTREAM__TOPICS__{key.upper()}": name for key, name in pipeline.topics.items() if key != "input"}
    variables |= {"SPANSTREAM__KAFKA__GROUP": pipeline.group, "SPANSTREAM__TRAINER__ENCODER": str(tiny_encoder)}
    variables |= {"SPANSTREAM__HTTP__LISTEN": "127.0.0.1:0"}
    _, *checks, run = [command(*(ours.get(word, word) for word in words)) for words in examples("README.md")]
    for check in checks:
        subprocess.run(check, cwd=pipeline.folder, env=environment(**variables), check=True, timeout=TIMEOUT)
    pipeline.processes.append(Process(run, pipeline.folder, variables))
    [result] = pipeline.results(1)
    assert found(result) == [("Jordan", "LOC", [])]

    [consumer] = blocks("python", "docs/records.md")
    consumer = consumer.replace("localhost:9092", pipeline.brokers).replace("spanstream.", f"{pipeline.group}.")
    consumer = consumer.replace('"group.id": "example"', f'"group.id": "{pipeline.group}"')
    pipeline.processes.append(Process([sys.executable, "-c", consumer], pipeline.folder, {}))
    validator("feedback").validate(json.loads(pipeline.wait_for("feedback", 1)[0].value()))
    pipeline.sent = 1
    wait_until(lambda: found(pipeline.tag(result["text"]))[0][1] == "PER", "the correction")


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
        assert folder.records("tag", "--config", settings, "--kb", "names.tsv", stdin="Malmö"), block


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


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], path


def test_bash_completes_commands_and_flags(folder):
    script = folder.run("completions", "bash").stdout.decode()

    def complete(*words):
        line = f"COMP_WORDS=(spanstream {' '.join(words)}); COMP_CWORD={len(words)}"
        call = f'_spanstream spanstream {words[-1]} {words[-2]}; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash"], input=f"{script}\n{line}\n{call}", text=True).split()

    assert (complete("kb", "su"), complete("run", "--bro")) == (["suggest"], ["--brokers"])
