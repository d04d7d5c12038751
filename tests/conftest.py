import json
import shutil
import subprocess

import pytest
from encoders import write_encoder
from folders import Folder
from harness import TIMEOUT, Pipeline, command, environment, required, sentence, write_names
from playwright.sync_api import sync_playwright
from servers import S3, Broker


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"), width=32, layers=1)


@pytest.fixture(scope="session")
def trained_model(tmp_path_factory, tiny_encoder):
    """A model store that `train` has written. It finds the listed names, and nothing in "far far far…"."""
    folder = tmp_path_factory.mktemp("trained")
    write_names(folder)
    texts = [*map(sentence, range(108)), *["far " * 40] * 10]
    (folder / "texts.txt").write_text("\n".join(texts), encoding="utf-8")
    arguments = ["--out", "model", "--kb", "names.tsv", "--text", "texts.txt", "--encoder", tiny_encoder]
    variables = environment(SPANSTREAM__TRAINER__HEAD_LEARNING_RATE="0.01", SPANSTREAM__TRAINER__AVERAGE_STEPS="2")
    subprocess.run(command("train", *arguments, "--epochs", 6), cwd=folder, env=variables, check=True, timeout=TIMEOUT)
    return folder / "model"


@pytest.fixture(scope="session")
def doubtful_model(tmp_path_factory, trained_model):
    """`trained_model`, so eager for entities that many overlapping spans stand a chance."""
    folder = shutil.copytree(trained_model, tmp_path_factory.mktemp("doubtful") / "model")
    [path] = folder.glob("versions/*/card.json")
    card = json.loads(path.read_text())
    card["decoding"] = {"competition": False, "entity_bias": 30, "temperature": 1}
    path.write_text(json.dumps(card))
    return folder


@pytest.fixture(scope="session")
def student(tmp_path_factory, trained_model):
    """A store with a student of `trained_model`, taught with no list. The texts lie beside it."""
    folder = tmp_path_factory.mktemp("student")
    (folder / "texts.txt").write_bytes((trained_model.parent / "texts.txt").read_bytes())
    arguments = ["--out", "model", "--text", "texts.txt", "--encoder", "light", "--teacher", trained_model]
    subprocess.run(
        command("train", *arguments, "--epochs", 15), cwd=folder, env=environment(), check=True, timeout=TIMEOUT
    )
    return folder / "model"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=required("SPANSTREAM_TEST_CHROMIUM"))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def pipeline(tmp_path, tiny_encoder):
    pipeline = Pipeline(tmp_path, tiny_encoder)
    yield pipeline
    pipeline.close()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    s3 = S3(folder)
    yield s3
    s3.close()
    shutil.rmtree(folder)


@pytest.fixture
def gate(s3, pipeline):
    """Puts the stores of `pipeline` in a bucket."""
    gate = s3.serve(pipeline)
    yield gate
    gate.close()


@pytest.fixture(params=["folder", "bucket"])
def anywhere(request, pipeline):
    """`pipeline`, with each kind of store."""
    if request.param == "bucket":
        request.getfixturevalue("gate")
    return pipeline


@pytest.fixture
def broker(tmp_path):
    broker = Broker(tmp_path / "kafka")
    yield broker
    broker.close()


@pytest.fixture
def isolated(tmp_path, tiny_encoder, broker):
    """A pipeline on `broker`, which the test may stop."""
    pipeline = Pipeline(tmp_path, tiny_encoder, broker.address)
    yield pipeline
    pipeline.close()
