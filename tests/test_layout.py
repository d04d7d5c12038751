"""The folders of `src` are those of the architecture page, and each imports only from those listed above it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "src"


def code_map() -> list[str]:
    """The folders, in the page's order."""
    page = (ROOT / "docs/architecture.md").read_text()
    return re.findall(r"^\| `(\w+)` \|", page.split("## Code map")[1].split("\n#")[0], re.MULTILINE)


def first_names(paths: str) -> list[str]:
    """The first name of the path at the start of `paths`, or of each path in its braces."""
    if not paths.startswith("{"):
        return re.findall(r"^\w+", paths)
    names, depth, is_first = [], 0, True
    for token in re.findall(r"\w+|[{},]", paths):
        depth += {"{": 1, "}": -1}.get(token, 0)
        if depth == 0:
            break
        if depth == 1 and is_first and token.isidentifier():
            names.append(token)
        is_first = depth == 1 and token in "{,"
    return names


def imported(code: str, depth: int) -> set[str]:
    """The top-level names that a module `depth` levels below the crate's root refers to."""
    code = re.sub(r"^\s*//.*", "", code, flags=re.MULTILINE)
    roots = re.finditer(rf"\bcrate::|(?<!super::)(?:super::){{{depth},}}", code)
    return {name for root in roots for name in first_names(code[root.end() :])}


def imports_by_file(folder: str) -> dict[Path, set[str]]:
    found = {}
    for file in (SOURCE / folder).rglob("*.rs"):
        path = file.relative_to(SOURCE)
        depth = len(path.parts) - (file.name == "mod.rs")
        found[path] = imported(file.read_text(), depth) & set(code_map()) - {folder}
    return found


def test_the_page_lists_every_folder() -> None:
    assert {path.name for path in SOURCE.iterdir()} == {*code_map(), "lib.rs", "main.rs"}


@pytest.mark.parametrize("folder", code_map())
def test_imports_go_one_way(folder: str) -> None:
    order = code_map()
    above = set(order[: order.index(folder)])
    assert {str(file): names - above for file, names in imports_by_file(folder).items() if names - above} == {}


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("use crate::learn::Trainer;", {"learn"}),
        ("use crate::{kb::{self, Match}, learn};\nuse std::{fs, io};", {"kb", "learn"}),
        ("let role = crate::pipeline::Role::Tagger;", {"pipeline"}),
        ("use super::super::settings::Settings;", {"settings"}),
        ("use super::model;", set()),
        ("/// See [`crate::learn`].", set()),
    ],
)
def test_every_form_of_import_is_seen(code: str, names: set[str]) -> None:
    assert imported(code, depth=2) == names


def test_the_files_and_modules_that_the_page_names_exist() -> None:
    page = (ROOT / "docs/architecture.md").read_text()
    names = re.findall(rf"`((?:{'|'.join(code_map())})(?:/|::)[\w/:.]+)`", page)
    assert len(names) > 20
    for name in names:
        path = SOURCE / name.replace("::", "/")
        is_exported = "::" in name and re.search(rf"\b{path.name}\b", (path.parent / "mod.rs").read_text())
        assert path.exists() or is_exported, name


def test_the_kafka_clients_know_nothing_of_the_product() -> None:
    assert set().union(*imports_by_file("kafka").values()) == {"runtime"}
