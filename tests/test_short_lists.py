"""Learning from a few names a type, in a made-up language whose encoder knows which words are alike."""

import itertools
import json
import random

import pytest
from encoders import write_encoder

SYLLABLES = [a + b for a in "bdfgklmnprst" for b in "aeiou"]
WORDS = random.Random(0).sample(["".join(parts) for parts in itertools.product(SYLLABLES, repeat=3)], 1000)
# The list has no animals, which must not be taken for either of its types.
PEOPLE, ANIMALS = ([word.title() for word in WORDS[start : start + 150]] for start in [0, 150])
DRUGS, OTHERS = WORDS[300:450], WORDS[450:]
QUICK = {"learning_rate": 1e-3, "head_learning_rate": 1e-2, "average_steps": 10}


def labelled(seed):
    draw, text, entities = random.Random(seed), "", []
    kinds = [(PEOPLE, "PER"), (DRUGS, "DRUG"), (ANIMALS, None)]
    for words, name in draw.sample(kinds, 2):
        text += " ".join(draw.choices(OTHERS, k=draw.randint(4, 9))) + " "
        word = draw.choice(words)
        entities += [{"start": len(text), "end": len(text) + len(word), "type": name}] if name else []
        text += word + " "
    return {"text": text + draw.choice(OTHERS), "entities": entities}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("alike"), 32, 1, kinds=[PEOPLE, ANIMALS, DRUGS, OTHERS])


def write_list(folder, count):
    rows = [f"{name}\tPER" for name in PEOPLE[:count]] + [f"{name}\tDRUG" for name in DRUGS[:count]]
    return folder.write("short.tsv", "\n".join(["surface\ttype", *rows]))


def train(folder, encoder, names, *flags, sentences_in_a_text=1):
    sentences = [labelled(seed)["text"] for seed in range(2400)]
    texts = ["\n".join(sentences[at : at + sentences_in_a_text]) for at in range(0, 2400, sentences_in_a_text)]
    folder.write("texts.jsonl", "\n".join(json.dumps({"text": text}) for text in texts))
    settings = {f"TRAINER__{key.upper()}": str(value) for key, value in QUICK.items()}
    flags = ["--out", "model", "--kb", names, "--text", "texts.jsonl", "--encoder", encoder, *flags]
    done = folder.run("train", *flags, **settings)
    assert done.returncode == 0, done.stderr
    return done.stderr.decode()


def f1(folder, *flags):
    gold = folder.write("gold.jsonl", "\n".join(json.dumps(labelled(-seed - 9000)) for seed in range(200)))
    return folder.records("eval", "--json", *flags, gold)[0]["f1"]


@pytest.mark.parametrize(
    ("flags", "sentences_in_a_text"),
    [([], 1), ([], 60), (["--stream", "--epochs", 3], 1)],
    ids=["sentences", "articles", "stream"],
)
def test_ten_names_a_type_teach_the_rest_and_no_others(folder, encoder, flags, sentences_in_a_text):
    names = write_list(folder, 10)
    assert "the list is short" in train(folder, encoder, names, *flags, sentences_in_a_text=sentences_in_a_text)
    assert f1(folder, "--kb", names) < 20
    assert f1(folder, "--kb", names, "--model", "model") > 85


def test_a_list_that_has_most_names_is_learned_as_it_is(folder, encoder):
    assert "the list is short" not in train(folder, encoder, write_list(folder, 140), "--epochs", 1)


def test_a_long_run_writes_a_first_model_early(folder, encoder):
    assert "a first model is in" in train(folder, encoder, write_list(folder, 10), "--epochs", 5)
    assert len(list(folder.path.glob("model/versions/0*"))) == 2


def test_nothing_is_bootstrapped_where_that_would_miscut_most_listed_names(folder, encoder):
    # To the encoder, each ends in a word like any other.
    names = [f"{person} {word}" for person, word in zip(PEOPLE[:10], OTHERS, strict=False)]
    texts = [labelled(seed)["text"] for seed in range(800)]
    texts[::4] = [f"{text} {names[at % 10]} {OTHERS[at]}" for at, text in enumerate(texts[::4])]
    folder.write("names.tsv", "\n".join(["surface\ttype", *(f"{name}\tPER" for name in names + PEOPLE[10:13])]))
    folder.write("texts.txt", "\n".join(texts))
    flags = ["--out", "model", "--kb", "names.tsv", "--text", "texts.txt", "--encoder", encoder, "--epochs", 1]
    log = folder.run("train", *flags).stderr.decode()
    assert "bootstrapping cannot tell its names" in log and "bootstrapping finds" not in log
