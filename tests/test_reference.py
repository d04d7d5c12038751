"""The manual's reference pages against the code, in both directions."""

import json
import re
import tomllib

import pyarrow.parquet
import pytest
import settings_source
from harness import ROOT

RECORDS = sorted(path.name.removesuffix(".schema.json") for path in ROOT.glob("schemas/*.schema.json"))

# The page names these once, as coming with --kb.
LIST_FLAGS = {"--type", "--pinned", "--ignore-case", "--pretrained", "--pretrained-type"}
LIST_FLAGS |= {f"--{key}-column" for key in ["name", "type", "id", "aliases", "weight"]}


def sections(page):
    """The text under each `##` heading."""
    _, *parts = re.split(r"^## (.*)\n", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def code(text):
    """What stands in backticks, outside the examples."""
    return re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))


def terms(text):
    """What each item of a list defines: all before its colon."""
    return re.findall(r"^- (`.*?(?:`| only\))): ", text, re.MULTILINE)


def flags(text):
    return set(re.findall(r"`(--[\w-]+)", text))


def flags_in_help(folder, *words):
    """The flags of each command that has no subcommands."""
    usage = folder.run(*words, "--help").stdout.decode()
    listed = re.findall(r"^  (\S+)", usage.partition("Commands:\n")[2].partition("\n\n")[0], re.MULTILINE)
    if not listed:
        return {" ".join(words): set(re.findall(r"^ {2,6}(?:-\w, )?(--[\w-]+)", usage, re.MULTILINE)) - {"--help"}}
    commands = {}
    for name in set(listed) - {"help"}:
        commands |= flags_in_help(folder, *words, name)
    return commands


def test_the_commands_and_their_flags_are_those_of_the_help(folder):
    page = sections("commands.md")
    explained = flags(" ".join(terms(page.pop("Shared flags"))))
    documented, used = {}, set()
    for heading, text in page.items():
        shared = flags(" ".join(re.findall(r"^Shared: .*", text, re.MULTILINE)))
        if "--kb" in shared:
            shared |= LIST_FLAGS
        if "--config" in shared:
            shared.add("--name")
        used |= shared
        documented |= {name: set(shared) for name in code(heading)}
        for term in terms(text):
            own, _, only = term.partition(" (")
            for name in code(only or heading):
                documented[name] |= flags(own)
    assert documented == flags_in_help(folder)
    assert used == explained


def documented_settings():
    """Each section's keys and defaults. A key that is shown alone is not set."""
    settings = {}
    for heading, text in sections("settings.md").items():
        if section := re.fullmatch(r"`\[(\w+)\]`", heading):
            settings[section[1]] = {}
            for entry in code(" ".join(terms(text))):
                settings[section[1]] |= tomllib.loads(entry) if " = " in entry else {entry: None}
    return settings


def test_the_settings_and_their_defaults_are_those_of_the_code(folder):
    actual = {section: settings_source.defaults(folder, section) for section in settings_source.keys(folder)}
    assert documented_settings() == actual


def test_the_documented_defaults_are_accepted(folder):
    lines = [
        f"{section}.{key} = {json.dumps(value)}"
        for section, keys in documented_settings().items()
        for key, value in keys.items()
        if value is not None
    ]
    settings = folder.write("defaults.toml", "\n".join(lines))
    assert folder.records("tag", "--config", settings, "--kb", "names.tsv", stdin="Malmö")


def test_the_parts_of_training_are_those_of_the_code(folder):
    documented = code(" ".join(terms(sections("learning.md")["Learning from the list"])))
    assert sorted(documented) == sorted(settings_source.keys(folder, "trainer.parts"))


def fields(schema):
    """The names of its properties, at any depth."""
    if isinstance(schema, list):
        return set().union(*map(fields, schema))
    if not isinstance(schema, dict):
        return set()
    return set(schema.get("properties", {})) | fields(list(schema.values()))


@pytest.mark.parametrize("record", RECORDS)
def test_every_field_of_a_record_is_described(record):
    actual = fields(json.loads((ROOT / "schemas" / f"{record}.schema.json").read_text()))
    text = sections("records.md")[{"kb-row": "List row"}.get(record, record.title())]
    assert actual and not actual - set(code(text))
    assert not set(code(" ".join(terms(text)))) - actual


def test_the_archives_columns_are_those_of_its_files(pipeline, doubtful_model):
    pipeline.settings["trainer"]["window_seconds"] = 0.2
    pipeline.settings["tagger"]["suggestions"] = 2
    pipeline.create("input")
    pipeline.import_model(doubtful_model)
    pipeline.start()
    result = pipeline.tag("Zed flew far to Oslo")
    pipeline.answer(result, entity=result["entities"][0]["id"], answer="not_entity")

    items = re.findall(r"^- (\*\*.*?): (.*?)\.\s", sections("storage.md")["Archive"], re.MULTILINE | re.DOTALL)
    documented = {table: code(re.sub(r"\(.*?\)", "", columns)) for name, columns in items for table in code(name)}
    for table, columns in documented.items():
        pipeline.wait_for_rows(table, 1)
        assert sorted(pyarrow.parquet.read_schema(pipeline.files(table)[0]).names) == sorted(columns), table
    assert set(documented) == {path.name for path in (pipeline.folder / "data/archive").glob("[!_.]*")}


def test_every_field_of_a_card_is_described(folder, trained_model):
    [card] = folder.records("model", "show", "--store", trained_model, "--json")
    described = set(code(sections("storage.md")["Model card"]))
    assert not {*card, *card["gate"], *card["authority"]} - described


def test_every_route_of_the_api_is_described():
    paths = json.loads((ROOT / "schemas/openapi.json").read_text())["paths"]
    described = {
        word.split()[-1] for word in code((ROOT / "docs/metrics.md").read_text()) if re.search(r"^\w* ?/", word)
    }
    assert described - {"/openapi.json"} == set(paths) - {"/"}
