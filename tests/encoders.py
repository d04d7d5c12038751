"""Tiny checkpoints in the hub's files."""

import json

import numpy as np
from harness import sentence
from safetensors.numpy import load_file, save_file


def write_encoder(folder, width, layers, kinds=()):
    """A BERT with random weights that knows the words of `sentence`, and of `kinds`: lists of words that are alike."""
    words = {word for number in range(108) for word in sentence(number).split()}.union(["Zed"], *kinds)
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    vocabulary = {word: index for index, word in enumerate(special + sorted(words))}
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"model_type": "bert", "hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(config))

    random = np.random.default_rng(0)
    tensors = {}

    def add(name, *shape, deviation=0.02):
        tensors[name] = random.normal(0, deviation, shape).astype(np.float32)

    def add_norm(name):
        tensors[f"{name}.LayerNorm.weight"] = np.ones(width, np.float32)
        tensors[f"{name}.LayerNorm.bias"] = np.zeros(width, np.float32)

    add("embeddings.word_embeddings.weight", len(vocabulary), width, deviation=0.2)
    for channel, kind in enumerate(kinds):
        tensors["embeddings.word_embeddings.weight"][[vocabulary[word] for word in kind], channel] += 3
    add("embeddings.position_embeddings.weight", 128, width)
    add("embeddings.token_type_embeddings.weight", 2, width)
    add_norm("embeddings")
    square = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
    shapes = dict.fromkeys(square, (width, width))
    shapes |= {"intermediate.dense": (2 * width, width), "output.dense": (width, 2 * width)}
    for layer in (f"encoder.layer.{n}" for n in range(layers)):
        for name, shape in shapes.items():
            add(f"{layer}.{name}.weight", *shape)
            add(f"{layer}.{name}.bias", shape[0])
        add_norm(f"{layer}.attention.output")
        add_norm(f"{layer}.output")
    save_file(tensors, folder / "model.safetensors")
    return folder


def write_token_classifier(folder, words_by_label):
    """A model that gives these words their labels, and all others `O`."""
    write_encoder(folder, width=32, layers=1, kinds=words_by_label.values())
    labels = [*words_by_label, "O"]
    tensors = {f"bert.{name}": tensor for name, tensor in load_file(folder / "model.safetensors").items()}
    tensors["classifier.weight"] = 8 * np.eye(len(labels), 32, dtype=np.float32)
    tensors["classifier.weight"][-1] = 0
    tensors["classifier.bias"] = np.array([0] * len(words_by_label) + [25], np.float32)
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"id2label": dict(enumerate(labels))}))
    return folder
