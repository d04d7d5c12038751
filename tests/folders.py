"""Runs the commands that work on files, in a folder of their own."""

import json
import subprocess

import harness
from harness import TIMEOUT, command

NAMES = "surface\ttype\tid\nMalmö\tLOC\tse-1\nGeorgia\tLOC\tge\nGeorgia\tPER\t\nNA\tORG\t007\n"


def environment(**settings):
    return harness.environment(**{f"SPANSTREAM__{name}": value for name, value in settings.items()})


class Folder:
    """A working folder that holds `names.tsv`."""

    def __init__(self, path):
        self.path = path
        self.write("names.tsv", NAMES)

    def write(self, name, content):
        (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def run(self, *args, stdin=b"", **settings):
        env = environment(**settings)
        return subprocess.run(
            command(*args), input=stdin, cwd=self.path, env=env, capture_output=True, timeout=TIMEOUT, check=False
        )

    def records(self, *args, stdin="", **settings):
        done = self.run(*args, stdin=stdin.encode(), **settings)
        assert (done.returncode, done.stderr) == (0, b""), done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def start(self, *args):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command(*args), cwd=self.path, env=environment(), bufsize=0, **pipes)


def found(result):
    return [(entity["text"], entity["type"], entity["kb_ids"]) for entity in result["entities"]]
