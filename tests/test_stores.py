"""Archive and models in a bucket, and stores that fail."""

import json
import random
import re
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from harness import command, environment, wait_until
from pyarrow.fs import LocalFileSystem
from servers import SECRET
from traffic import ROLES, check_each_once, steady_traffic, wait_for_progress
from web import Server


def versions(pipeline):
    return [json.loads(line)["version"] for line in pipeline.run("model", "list", "--json").stdout.splitlines()]


@pytest.mark.parametrize("fault", ["unreachable", "full", "deaf"])
def test_a_bucket_that_fails_holds_up_only_the_archive(pipeline, gate, fault):
    pipeline.create("input", 2)
    with steady_traffic(pipeline):
        process = pipeline.start(ROLES)
        wait_for_progress(pipeline)
        gate.fault = fault
        wait_until(lambda: gate.hits > 15 if fault == "deaf" else "starting again" in process.log, "the fault")
        pipeline.wait_for("entities", len(pipeline.read("entities")) + 200)
        gate.fault = None
    check_each_once(pipeline, process)
    assert {"unreachable": "s3://spanstream/", "full": "The disk is full", "deaf": ""}[fault] in process.log
    assert SECRET not in process.log


@pytest.mark.parametrize("fault", ["hung", "contested", "lazy"])
def test_a_bucket_that_is_slow_to_settle_costs_no_restart(pipeline, gate, fault):
    pipeline.settings["archive"]["flush_seconds"] = 1
    pipeline.create("input")
    pipeline.start("tagger")
    process = pipeline.start("archiver")
    process.wait_for_log("taking up")
    gate.fault = fault
    while gate.hits < (1 if fault == "hung" else 3):
        pipeline.send_texts(10)
        pipeline.wait_for_rows("messages", pipeline.sent)
    check_each_once(pipeline, process)
    assert "starting again" not in process.log


@contextmanager
def unreadable(path):
    """Root may read any file, but not a link to itself."""
    aside = path.rename(path.with_name(".aside"))
    path.symlink_to(path.name)
    yield
    path.unlink()
    aside.rename(path)


@pytest.mark.parametrize("part", ["pin.json", "versions", "versions/000001-*/weights.safetensors"])
def test_a_tagger_waits_for_models_that_it_cannot_read_or_keeps_the_one_that_it_has(pipeline, trained_model, part):
    for _ in range(2):
        pipeline.import_model(trained_model)
    pinned = pipeline.run("model", "pin", "1").stdout.strip()
    running = Server(pipeline, "tagger")
    [path] = (pipeline.folder / "data/models").glob(part)

    def says_so(server):
        metrics = server.get("/metrics").text
        is_counted = 'store_unreadable{store="models"} 1' in metrics and "model_load_failures_total 0" not in metrics
        return is_counted and "models" in server.get("/readyz").text

    with unreadable(path):
        if "weights" not in part:
            wait_until(lambda: says_so(running), "the signs")
        assert pipeline.tag("Ada")["model_version"] == pinned
        running.process.stop()
        pipeline.send_texts(1)
        starting = Server(pipeline, "tagger", waits=False)
        wait_until(lambda: says_so(starting), "the signs")
        assert "taking up" not in starting.process.log
    assert pipeline.results(2)[1]["model_version"] == pinned
    wait_until(lambda: starting.get("/readyz").status == 200, "readiness")


def test_a_trainer_waits_for_weights_that_it_cannot_read(pipeline):
    pipeline.settings["trainer"] |= {"window_seconds": 0.2, "publish_seconds": 0.2}
    pipeline.create("input")
    pipeline.send_texts(50)
    process = pipeline.start("tagger,trainer")
    process.wait_for_log(" answered), loss")
    process.stop()
    [weights] = pipeline.folder.glob("data/models/trainer/weights-*/weights.safetensors")
    with unreadable(weights):
        server = Server(pipeline, "trainer", waits=False)
        server.process.wait_for_log("trying again", times=2)
        assert server.get("/readyz").text == "waiting for: checkpoint\n"
    server.process.wait_for_log("the trainer resumes after")
    wait_until(lambda: server.get("/readyz").status == 200, "readiness")


def test_a_role_that_fails_at_every_flush_is_not_ready_in_between(pipeline, gate):
    pipeline.create("input")
    pipeline.start("tagger")
    server = Server(pipeline, "archiver")
    gate.fault = "full"
    pipeline.send_texts(1)
    server.process.wait_for_log("starting again")
    wait_until(lambda: server.get("/readyz").status == 200 or server.process.log.count("starting again") > 1, "another")
    assert server.get("/readyz").status == 503 and server.process.log.count("taking up") > 1
    gate.fault = None
    wait_until(lambda: server.get("/readyz").status == 200, "readiness")
    assert pipeline.query("messages", "count(*)") == [(1,)]


@pytest.fixture
def small_disk(pipeline):
    disk = pipeline.folder / "data"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_disk_that_fills_up_loses_nothing(pipeline, small_disk):
    pipeline.settings["trainer"] |= {"window_texts": 32, "window_seconds": 0.2, "publish_seconds": 0.2}
    pipeline.create("input", 2)
    with steady_traffic(pipeline):
        process = pipeline.start()
        wait_for_progress(pipeline)
        process.wait_for_log("ready to train")
        with pytest.raises(OSError, match="No space"):
            (small_disk / "ballast").write_bytes(bytes(48 << 20))
        for role in ["archiver", "trainer"]:
            wait_until(lambda role=role: re.search(f"name={role}.*No space.*starting again", process.log), role)
        (small_disk / "ballast").unlink()
        process.wait_for_log("ready to train", times=2)
    check_each_once(pipeline, process)


def test_models_in_a_bucket_are_served_pinned_and_rolled_back(pipeline, gate, trained_model, student):
    pipeline.create("input")
    pipeline.import_model(trained_model)
    tagger = pipeline.start("tagger")
    [first] = versions(pipeline)
    assert pipeline.tag("Ada flew")["model_version"] == first
    pipeline.import_model(student)
    second = versions(pipeline)[1]
    tagger.wait_for_log(f"tagging with model {second}")
    assert json.loads(pipeline.run("model", "show", f"{second}/teacher", "--json").stdout)["types"]
    pipeline.run("model", "pin", first)
    tagger.wait_for_log(f"tagging with model {first}", times=2)
    third = pipeline.run("model", "rollback", second).stdout.strip()
    tagger.wait_for_log(f"tagging with model {third}")

    url = pipeline.settings["store"]["models"]
    for location, version in [(url, third), (f"{url}/versions/{first}", first)]:
        variables = environment(**pipeline.variables)
        line = subprocess.check_output(command("tag", "--model", location), input=b"Ada flew", env=variables)
        assert json.loads(line)["model_version"] == version
    pipeline.variables["AWS_SECRET_ACCESS_KEY"] = "wrong-hunter3"
    refusal = pipeline.run("model", "list", status=1).stderr
    assert "403" in refusal and "hunter3" not in refusal


def test_a_file_larger_than_one_request_arrives_whole(pipeline, gate):
    pipeline.create("input", max_message_bytes="10000000")
    pipeline.create("entities", max_message_bytes="10000000")
    pipeline.settings["input"]["max_bytes"] = 8 << 20
    pipeline.settings["archive"]["flush_seconds"] = 3600
    texts = [random.Random(seed).randbytes(3 << 20).hex() for seed in range(7)]
    for text in texts:
        pipeline.send("input", {"text": text})
    pipeline.flush()
    process = pipeline.start(ROLES)
    pipeline.wait_for("entities", len(texts))
    process.stop()
    [file] = pipeline.files("messages")
    assert pipeline.filesystem.get_file_info(file).size > 16 << 20
    assert sorted(json.loads(line)["text"] for line in pipeline.run("archive", "export").stdout.splitlines()) == sorted(
        texts
    )


def test_pruning_keeps_the_first_the_imported_the_pinned_and_a_fallback_that_can_be_loaded(anywhere, trained_model):
    pipeline = anywhere
    pipeline.settings["trainer"] |= {"keep_versions": 2, "window_seconds": 0.2, "publish_seconds": 0.2}
    pipeline.create("input")
    for _ in range(2):
        pipeline.import_model(trained_model)
    # A rollback's copy, unlike an import, is pruned as any other version is.
    for _ in range(6):
        pipeline.run("model", "rollback", "1")
    first, imported, unneeded, fallback, corrupt, pinned, later, last_weeks = all_eight = versions(pipeline)

    def replace(version, name, content):
        with pipeline.filesystem.open_output_stream(f"{pipeline.root}/models/versions/{version}/{name}") as file:
            file.write(content)

    for version in all_eight:
        card = json.loads(pipeline.content(f"models/versions/{version}/card.json"))
        card["created"] = (datetime.now(UTC) - timedelta(days=7)).isoformat()
        replace(version, "card.json", json.dumps(card).encode())
    replace(corrupt, "weights.safetensors", b"damaged")
    pipeline.run("model", "pin", pinned)
    process = pipeline.start("tagger,trainer")

    def has_pruned_one_of_its_own():
        pipeline.send_texts(16)
        own = [int(version[:6]) for version in versions(pipeline) if version not in all_eight]
        return own and len(own) < own[-1] - len(all_eight)

    wait_until(has_pruned_one_of_its_own, "three more versions")
    process.stop()
    kept = versions(pipeline)
    assert kept[:6] == [first, imported, fallback, corrupt, pinned, last_weeks]
    assert len(kept[6:]) in [2, 3], "the newest two, and one for the trail if five minutes have just begun"
    assert not pipeline.stored(f"models/versions/{unneeded}") + pipeline.stored(f"models/versions/{later}")


def test_versions_that_share_their_frozen_weights_are_each_whole(anywhere, trained_model):
    pipeline = anywhere
    pipeline.settings["trainer"] |= {"keep_versions": 99, "window_seconds": 0.2, "publish_seconds": 0.2}
    pipeline.create("input")
    pipeline.import_model(trained_model)
    process = pipeline.start("tagger,trainer")
    wait_until(lambda: pipeline.send_texts(16) or len(versions(pipeline)) >= 5, "four more versions")
    process.stop()
    *older, newest = versions(pipeline)
    if isinstance(pipeline.filesystem, LocalFileSystem):
        assert Path(pipeline.root, "models/versions", newest, "embeddings.safetensors").stat().st_nlink > 1
    for version in older:
        for path in pipeline.stored(f"models/versions/{version}"):
            pipeline.filesystem.delete_file(path)
    assert pipeline.run("model", "pin", newest).stdout.strip() == newest
    process = pipeline.start("trainer")
    process.wait_for_log("ready to train")
    assert "without its saved weights" not in process.log
