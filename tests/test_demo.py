"""The demo, with a tiny encoder. It needs no broker."""

import glob
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from harness import ROOT, TIMEOUT, command, environment


def sample(name):
    lines = (ROOT / "sample" / name).read_text(encoding="utf-8").splitlines()
    return [re.sub(r"\[(.*?)\|\w+\]", r"\1", line) for line in lines]


def select(archive, table, columns):
    pattern = f"{glob.escape(str(archive))}/{table}/*/*.parquet"
    return duckdb.execute(f"SELECT {columns} FROM read_parquet(?)", [pattern]).fetchall()


@pytest.fixture
def demo(tmp_path, tiny_encoder):
    """Starts the demo in an empty folder. Random weights cannot pass the gate, so it is open."""
    started = []

    def start(*arguments, **variables):
        usual = {
            "SPANSTREAM__TRAINER__ENCODER": str(tiny_encoder),
            "SPANSTREAM__TRAINER__MIN_AGREEMENT": "0",
            "SPANSTREAM__TRAINER__PUBLISH_SECONDS": "3",
            "SPANSTREAM__TRAINER__REPLAY_PASSES": "2",
        }
        variables = environment(**usual | variables)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        started.append(subprocess.Popen(command("demo", *arguments), cwd=tmp_path, env=variables, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def finish(process, status=0, seconds=0):
    output, errors = process.communicate(timeout=seconds + TIMEOUT)
    assert process.returncode == status, errors
    return output if status == 0 else errors


def press_ctrl_c(process):
    """Any thread may get a signal, and the broker's is the worst case. Linux tries the named one first."""
    receiver = process.pid
    if sys.platform == "linux":
        threads = Path(f"/proc/{process.pid}/task").iterdir()
        receiver = next(int(thread.name) for thread in threads if (thread / "comm").read_text() == "rdk:mock\n")
    os.kill(receiver, signal.SIGINT)


def printed_query(output):
    return output[output.index("SELECT") :]


def test_the_whole_loop_runs_from_an_empty_folder(demo, tmp_path):
    archive = tmp_path / "spanstream-demo" / "archive"
    # On a busy machine the first model may come after the last text.
    for seconds in [15, 60]:
        output = finish(demo("--seconds", seconds), seconds=seconds)
        if set(select(archive, "messages", "model_version")) != {(None,)}:
            break
    assert f"The archive is in {archive}\n" in output
    assert "\x1b" not in output
    assert re.search(r"model +fit +gain", output) and not re.search(r"\bF1\b|accura", output)

    messages = select(archive, "messages", "id, text, model_version")
    assert sorted(text for _, text, _ in messages) == sorted(sample("stream.txt"))
    assert not {text for _, text, _ in messages} & set(sample("held-out.txt"))
    versions = {version for _, _, version in messages}
    assert None in versions and len(versions) > 1
    assert all(version in output for version in versions - {None})

    answers = select(archive, "feedback", "message_id, answer")
    assert f"the user gave {len(answers)} answers" in output
    assert {"pick", "missed"} <= {answer for _, answer in answers}
    assert {message for message, _ in answers} <= {message for message, _, _ in messages}
    assert set(select(archive, "training", "label_source")) == {("kb",), ("feedback",)}

    entities = select(archive, "entities", "text, type, origin")
    unlisted = {(text, kind) for text, kind, origin in entities if origin == "model"}
    assert {row[:2] for row in duckdb.sql(printed_query(output)).fetchall()} == unlisted

    tag = command("tag", "--model", archive.parent / "models")
    assert '"model_version":"' in subprocess.check_output(tag, input="Hello", text=True, env=environment())


def test_a_second_run_starts_afresh_and_deletes_nothing(demo, tmp_path):
    folder = tmp_path / "it's [a] d*mo?"
    finish(demo("--seconds", 1, "--dir", folder))
    (folder / "archive" / "notes.txt").write_text("mine")
    first = select(folder / "archive", "messages", "id")

    output = finish(demo("--seconds", 1, "--dir", folder))
    second = select(folder / "archive", "messages", "id")
    assert len(second) == len(sample("stream.txt")) and not set(first) & set(second)
    assert str(folder / "earlier-1") in output
    assert (folder / "earlier-1" / "archive" / "notes.txt").read_text() == "mine"
    assert sorted(select(folder / "earlier-1" / "archive", "messages", "id")) == sorted(first)

    every_entity = printed_query(output).replace("origin = 'model'", "true")
    assert ("Nairobi", "LOC") in {row[:2] for row in duckdb.sql(every_entity).fetchall()}


def test_a_folder_with_someone_elses_archive_is_left_alone(demo, tmp_path):
    (tmp_path / "archive").mkdir()
    assert "which no demo made" in finish(demo("--dir", "."), status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["archive"]


def test_ctrl_c_drains_and_a_running_demo_keeps_its_folder(demo, tmp_path):
    running = demo("--seconds", 600)
    assert any("lists alone" in line for line in running.stdout)
    assert "another demo is running" in finish(demo(), status=1)

    press_ctrl_c(running)
    tagged = int(re.search(r"(\d+) texts were tagged", finish(running))[1])
    texts = [text for (text,) in select(tmp_path / "spanstream-demo" / "archive", "messages", "text")]
    assert 0 < tagged < len(sample("stream.txt"))
    assert sorted(texts) == sorted(sample("stream.txt")[:tagged])


def test_variables_for_a_real_pipeline_do_not_lead_the_demo_there(demo, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as broker:
        variables = {
            "SPANSTREAM__KAFKA__BROKERS": f"127.0.0.1:{broker.getsockname()[1]}",
            "SPANSTREAM__STORE__ARCHIVE": "real-archive",
            "SPANSTREAM__STORE__MODELS": "real-models",
        }
        finish(demo("--seconds", 1, **variables))
        broker.setblocking(False)
        with pytest.raises(BlockingIOError):
            broker.accept()
    assert [path.name for path in tmp_path.iterdir()] == ["spanstream-demo"]


def test_with_no_hub_it_says_so_and_learns_with_the_light_encoder(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path / "cache")}
        variables = environment(SPANSTREAM__TRAINER__PUBLISH_SECONDS="3", NO_PROXY="127.0.0.1", **hub)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}

        def finds_an_unlisted_name(seconds):
            process = subprocess.Popen(command("demo", "--seconds", seconds), cwd=tmp_path, env=variables, **pipes)
            assert "falls back to the light encoder" in finish(process, seconds=seconds)
            return ("model",) in select(tmp_path / "spanstream-demo" / "archive", "entities", "origin")

        # A busy machine learns less in the same time.
        assert any(map(finds_an_unlisted_name, [20, 60, 180]))
