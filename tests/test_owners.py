"""Two pipelines on one cluster."""

import pytest
from findings import fault, troubles
from harness import TIMEOUT, Pipeline, wait_until
from traffic import ROLES, check_each_once


@pytest.fixture
def other(tmp_path_factory, tiny_encoder):
    other = Pipeline(tmp_path_factory.mktemp("other"), tiny_encoder)
    other.create("input")
    yield other
    other.close()


def start_and_tag(pipeline, roles=ROLES):
    pipeline.create("input")
    process = pipeline.start(roles)
    pipeline.send_texts(5)
    pipeline.wait_for_rows("messages", 5)
    return process


@pytest.mark.parametrize("shared", ["group", "entities", "kb", "archive", "models"])
def test_a_stranger_is_refused_with_the_line_that_mends_it(pipeline, other, shared):
    process = start_and_tag(pipeline, None)
    process.wait_for_log("ready to train")
    if shared == "group":
        named = other.settings["kafka"]["group"] = pipeline.group
    elif shared in pipeline.topics:
        named = pipeline.topics[shared]
        other.settings["topics"] = other.topics | {shared: named}
    else:
        named = f"{pipeline.root}/{shared}"
        other.settings["store"] = {shared: named}
    found = fault(other, "owners")
    assert named in found["message"] and pipeline.topics["input"] in found["message"]
    assert f"--name {other.topics['input']}" in found["mend"]
    assert "belongs to another pipeline" in other.run("run", status=2).stderr
    assert troubles(pipeline) == []
    check_each_once(pipeline, process)


def test_a_name_is_all_that_a_second_pipeline_needs(pipeline, other):
    inputs = {pipeline.group: pipeline, other.group: other}
    pipeline.create("input")
    del pipeline.settings["kafka"]["group"], pipeline.settings["topics"]
    for name, source in inputs.items():
        source.topics["entities"] = f"{name}.entities"
        source.root = str(pipeline.folder / "data" / name)
        source.send_texts(3 + len(pipeline.processes))
        pipeline.launch("run", "--role", ROLES, "--name", name, "--input", source.topics["input"])
    for source, process in zip(inputs.values(), list(pipeline.processes), strict=True):
        check_each_once(source, process)
        assert len(pipeline.run("archive", "export", "--name", source.group).stdout.splitlines()) == source.sent


def test_results_show_whose_a_topic_is_where_nothing_is_recorded(pipeline, other):
    pipeline.settings["topics"] = pipeline.topics | {"owners": ""}
    start_and_tag(pipeline).stop()
    other.settings["topics"] = other.topics | {"entities": pipeline.topics["entities"]}
    assert f"which reads {pipeline.topics['input']}" in other.run("run", "--role", "archiver", status=2).stderr


def test_inputs_change_step_by_step_or_by_a_takeover(pipeline, other):
    start_and_tag(pipeline).stop()
    old, new = pipeline.topics["input"], other.topics["input"]
    pipeline.settings["topics"] = pipeline.topics | {"input": new}
    pipeline.run("run", status=2)
    for count, inputs in enumerate([[old, new], new], 6):
        pipeline.settings["topics"]["input"] = inputs
        other.send_texts(1)
        process = pipeline.start(ROLES)
        pipeline.wait_for_rows("messages", count)
        process.stop()

    pipeline.topics["third"] = pipeline.settings["topics"]["input"] = f"{pipeline.group}.third"
    pipeline.create("third")
    for count, flags in enumerate([["--take-over"], []], 8):
        pipeline.send("third", {"text": "Ada"})
        pipeline.flush()
        process = pipeline.launch("run", "--role", ROLES, *flags)
        pipeline.wait_for_rows("messages", count)
        process.stop()
    pipeline.settings["topics"]["input"] = old
    pipeline.run("run", status=2)
    assert len(pipeline.read_to_end("entities")) == 9


def test_a_mistyped_input_claims_nothing(pipeline):
    typo = pipeline.start(SPANSTREAM__TOPICS__INPUT=f"{pipeline.group}.inptu")
    typo.wait_for_log("ready to train")
    typo.stop()
    process = start_and_tag(pipeline, None)
    process.wait_for_log("ready to train")
    check_each_once(pipeline, process)


def test_a_renamed_group_waits_for_the_old_one_and_repeats_nothing(pipeline):
    first = start_and_tag(pipeline)
    second = pipeline.start(ROLES, SPANSTREAM__KAFKA__GROUP=f"{pipeline.group}-renamed")
    second.wait_for_log("is at work on the same topics", times=2)
    pipeline.send_texts(5)
    first.stop()
    second.wait_for_log("taking up", times=2)
    pipeline.send_texts(5)
    check_each_once(pipeline, second)
    pipeline.send_texts(5)
    check_each_once(pipeline, pipeline.start(ROLES))


def test_a_pipeline_that_waits_for_its_input_keeps_its_topics(pipeline, other):
    pipeline.start(ROLES).wait_for_log("taking up")
    other.settings["topics"] = pipeline.topics | {"input": other.topics["input"]}
    assert "belongs to another pipeline" in other.run("run", "--role", ROLES, status=2).stderr


def test_another_pipelines_archive_does_not_move_a_new_ones_start(pipeline, other):
    start_and_tag(pipeline).stop()
    other.settings["topics"] = other.topics | {"input": pipeline.topics["input"]}
    other.settings["store"] = {"archive": f"{pipeline.root}/archive"}
    other.start("tagger")
    assert len(other.wait_for("entities", 5)) == 5


def test_of_two_strangers_who_start_at_once_one_is_refused(pipeline, other):
    pipeline.create("input")
    other.settings["topics"] = pipeline.topics | {"input": other.topics["input"]}
    processes = [one.start(ROLES) for one in [pipeline, other]]
    wait_until(lambda: any(process.popen.poll() is not None for process in processes), "a refusal")
    [loser] = [process for process in processes if process.popen.poll() is not None]
    [winner] = set(processes) - {loser}
    winner.wait_for_log("taking up", times=2)
    assert loser.popen.wait(TIMEOUT) == 2 and "taking up" not in loser.log
