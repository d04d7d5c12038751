"""Runs `spanstream check`, and reads what it finds."""

import json


def check(pipeline, *flags, status=0):
    done = pipeline.run("check", "--json", *flags, status=status)
    assert "hunter2" not in done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def troubles(pipeline, *flags, status=0):
    """Its warnings and failures."""
    return [found for found in check(pipeline, *flags, status=status) if found["status"] != "ok"]


def fault(pipeline, subject, *flags):
    """The one thing that it finds wrong."""
    [found] = troubles(pipeline, *flags, status=1)
    assert (found["status"], found["subject"]) == ("failed", subject), found
    return found
