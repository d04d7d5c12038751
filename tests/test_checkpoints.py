"""A checkpoint gives the same results in each form that the hub has them in."""

import collections
import io
import json
import pickle
import shutil
import sys
import types
import zipfile

import pytest
from encoders import write_token_classifier
from harness import PEOPLE, PLACES
from safetensors.numpy import load_file, save_file

TEXT = "Ada flew to Malmö today"


@pytest.fixture
def model(tmp_path):
    (tmp_path / "ner").mkdir()
    return write_token_classifier(tmp_path / "ner", {"B-PER": PEOPLE, "B-LOC": PLACES})


@pytest.fixture(autouse=True)
def torch(monkeypatch):
    """Pickles name these, and the pickler checks that they exist."""
    for module, name in [("torch", "FloatStorage"), ("torch._utils", "_rebuild_tensor_v2")]:
        monkeypatch.setitem(
            sys.modules, module, types.SimpleNamespace(**{name: type(name, (), {"__module__": module})})
        )


Storage = collections.namedtuple("Storage", ["key", "size"])


class TorchPickler(pickle.Pickler):
    def persistent_id(self, value):
        if isinstance(value, Storage):
            return ("storage", sys.modules["torch"].FloatStorage, value.key, "cpu", value.size, None)
        return None


class TorchTensor:
    """Stored column by column, as those are that came from TensorFlow."""

    def __init__(self, key, array):
        self.arguments = (Storage(key, array.size), 0, array.shape, (1, len(array))[: array.ndim], False, {})

    def __reduce__(self):
        return sys.modules["torch._utils"]._rebuild_tensor_v2, self.arguments


def take_tensors(model):
    tensors = load_file(model / "model.safetensors")
    (model / "model.safetensors").unlink()
    return tensors


def pickled(tensors):
    file, state = io.BytesIO(), {name: TorchTensor(name, array) for name, array in tensors.items()}
    TorchPickler(file, 2).dump(collections.OrderedDict(state))
    return file.getvalue()


def save_zipped(tensors, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickled(tensors))
        for name, array in tensors.items():
            archive.writestr(f"archive/data/{name}", array.tobytes("F"))


def save_flat(tensors, path):
    head = b"".join(pickle.dumps(value, 2) for value in [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}])
    storages = b"".join(array.size.to_bytes(8, "little") + array.tobytes("F") for array in tensors.values())
    path.write_bytes(head + pickled(tensors) + pickle.dumps(list(tensors), 2) + storages)


def in_shards(model, save, name):
    tensors = take_tensors(model)
    shards = {key: f"{number % 2}-{name}" for number, key in enumerate(tensors)}
    for shard in set(shards.values()):
        save({key: tensor for key, tensor in tensors.items() if shards[key] == shard}, model / shard)
    (model / f"{name}.index.json").write_text(json.dumps({"weight_map": shards}))


def with_vocabulary(model, newline="\n", **config):
    vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
    (model / "tokenizer.json").unlink()
    (model / "vocab.txt").write_bytes("".join(token + newline for token in vocabulary).encode())
    if config:
        (model / "tokenizer_config.json").write_text(json.dumps(config))


def with_older_names(model):
    older = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): tensor
        for name, tensor in take_tensors(model).items()
    }
    save_file(older, model / "model.safetensors")


FORMS = {
    "vocab.txt": lambda model: with_vocabulary(model, do_lower_case=False),
    "vocab.txt from Windows, with no settings": lambda model: with_vocabulary(model, "\r\n"),
    "older names": with_older_names,
    "shards": lambda model: in_shards(model, save_file, "model.safetensors"),
    "PyTorch": lambda model: save_zipped(take_tensors(model), model / "pytorch_model.bin"),
    "older PyTorch": lambda model: save_flat(take_tensors(model), model / "pytorch_model.bin"),
    "PyTorch shards": lambda model: in_shards(model, save_zipped, "pytorch_model.bin"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_result(folder, model, form):
    [usual] = folder.records("tag", "--pretrained", model, stdin=TEXT)
    assert [entity["text"] for entity in usual["entities"]] == ["Ada", "Malmö"]
    FORMS[form](model)
    assert folder.records("tag", "--pretrained", model, stdin=TEXT) == [usual]


def edit_config(model, **changes):
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | changes))


def cut_short(model):
    FORMS["older PyTorch"](model)
    (model / "pytorch_model.bin").write_bytes((model / "pytorch_model.bin").read_bytes()[:-9])


def with_a_shard_elsewhere(model):
    shutil.move(model / "model.safetensors", model.parent)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"all": "../model.safetensors"}}))


FAULTS = {
    "deberta-v2": lambda model: edit_config(model, model_type="deberta-v2"),
    "no token-classification model": lambda model: edit_config(model, id2label={0: "NEGATIVE", 1: "POSITIVE"}),
    "classifier.weight is [3, 32]": lambda model: edit_config(model, id2label={0: "O", 1: "B-PER"}),
    "BertJapaneseTokenizer": lambda model: with_vocabulary(model, tokenizer_class="BertJapaneseTokenizer"),
    "save_pretrained": lambda model: (model / "tokenizer.json").rename(model / "sentencepiece.bpe.model"),
    "pytorch_model.bin.index.json is missing": lambda model: (model / "model.safetensors").rename(model / "tf.h5"),
    "no PyTorch checkpoint": lambda model: (model / "model.safetensors").rename(model / "pytorch_model.bin"),
    "cut short": cut_short,
    "not in its folder": with_a_shard_elsewhere,
}


@pytest.mark.parametrize("cause", FAULTS)
def test_anything_else_is_refused_with_the_cause(folder, model, cause):
    FAULTS[cause](model)
    done = folder.run("tag", "--pretrained", model, stdin=TEXT.encode())
    assert done.returncode == 1 and cause in done.stderr.decode(), done.stderr
