"""The settings as the code has them. The binary names the keys. It prints no defaults, so those are read from src/."""

import ast
import re

from harness import ROOT

SOURCES = [path.read_text() for path in ROOT.glob("src/**/*.rs")]
# What `Default::default()` gives, in TOML's terms. None is a key that is not set.
EMPTY = {"String": "", "bool": False, "Vec": [], "Carry": [], "Properties": {}, "Parts": {}}
EMPTY |= {"Option": None, "Secret": None, "ModelFilter": {}, "PerTopic": {}}


def keys(folder, section=None):
    """The binary lists them when it refuses an unknown one."""
    settings = folder.write("unknown.toml", f'[{section}]\n"?" = 0' if section else '"?" = 0')
    refusal = folder.run("tag", "--config", settings).stderr.decode()
    return refusal.strip().partition("expected one of ")[2].split(", ")


def defaults(folder, section):
    source, name, types = find_struct(section, keys(folder, section))
    written = re.search(rf"impl Default for {name} \{{\s+fn default\(\) -> Self \{{(.*?)\n\}}", source, re.DOTALL)
    if not written:
        return {key: default_of(kind) for key, kind in types.items()}
    body = written[1]
    # `let (a, b) = (x, y);` stands for `a: x, b: y`.
    for names, values in re.findall(r"let \((.*?)\) = \((.*)\);", body):
        body += "".join(f" {key}: {value}," for key, value in zip(names.split(", "), values.split(", "), strict=True))
    return {key: evaluate(re.search(rf"\b{key}: ([^,}}]+)", body)[1].strip()) for key in types}


def find_struct(section, wanted):
    """The source, the name and the fields' types of the one struct that takes these keys."""
    found = []
    for source in SOURCES:
        for name, body in re.findall(r"deny_unknown_fields\)\]\n[^\n]*struct (\w+) \{(.*?)\n\}", source, re.DOTALL):
            read = re.sub(r"#\[serde\(skip\)\]\n.*", "", body)
            types = dict(re.findall(r"^ +(?:pub\S* )?(\w+): (?:\w+::)*(\w+)", read, re.MULTILINE))
            if list(types) == wanted:
                found.append((source, name, types))
    if len(found) > 1:
        # [output] and [log] have the same one key.
        found = [struct for struct in found if struct[1].lower().startswith(section)]
    assert len(found) == 1, f"{len(found)} structs have the keys {wanted}"
    return found[0]


def default_of(kind):
    if kind in EMPTY:
        return EMPTY[kind]
    [variant] = re.findall(rf"enum {kind} \{{[^}}]*?#\[default\]\s+(\w+)", "".join(SOURCES))
    return snake_case(variant)


def evaluate(rust):
    if constant := re.search(r"\b[A-Z]+_[A-Z_]+\b", rust):
        [value] = re.findall(rf"const {constant[0]}: [^=]+= (.*);", "".join(SOURCES))
        return evaluate(value)
    if string := re.search(r'"(.*?)"', rust):
        return string[1]
    if call := re.fullmatch(r"(\w+)::(?:new|default)\(\)", rust):
        return default_of(call[1])
    if variant := re.fullmatch(r"\w+::(\w+)", rust):
        return snake_case(variant[1])
    if size := re.fullmatch(r"(\d+) (<<|\*) (\d+)", rust):
        return int(size[1]) << int(size[3]) if size[2] == "<<" else int(size[1]) * int(size[3])
    return ast.literal_eval({"true": "True", "false": "False"}.get(rust, rust))


def snake_case(variant):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", variant).lower()
