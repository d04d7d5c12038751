"""`tag`, `eval` and `bench` as a user runs them, on the binary that $SPANSTREAM_BIN names."""

import csv
import json
import math
import random
import select
import struct

import pytest
from folders import found
from harness import ROOT, TIMEOUT, validator


def test_results_follow_the_schema_and_their_offsets_agree(folder):
    texts = ["🛫 Malmo\u0308 to Georgia", "", "nothing here", "NA"]
    results = folder.records("tag", "--kb", "names.tsv", stdin="\n".join(texts))
    assert [result["text"] for result in results] == texts
    assert [found(result) for result in results] == [
        [("Malmo\u0308", "LOC", ["se-1"]), ("Georgia", "LOC", ["ge"])],
        [],
        [],
        [("NA", "ORG", ["007"])],
    ]
    schema = validator("result")
    for result in results:
        schema.validate(result)
        optional = {"fields", "suggestions", "arrival_time", "text_fields", "list_only", "op", "unchanged"}
        assert {*result, *optional} == set(schema.schema["properties"])
        for entity in result["entities"]:
            assert {*entity, "field"} == set(schema.schema["$defs"]["entity"]["properties"])
            text, (start, end) = result["text"], entity["utf16"]
            assert text[entity["start"] : entity["end"]] == entity["text"]
            assert text.encode()[slice(*entity["utf8"])].decode() == entity["text"]
            assert text.encode("utf-16-le")[2 * start : 2 * end].decode("utf-16-le") == entity["text"]
    assert results[0]["entities"][1]["candidates"] == [{"type": "LOC", "score": 0.5}, {"type": "PER", "score": 0.5}]


def test_many_texts_keep_their_order_and_give_the_same_results_again(folder):
    texts = [f"Georgia {number % 7}" for number in range(2000)]
    args = ["tag", "--kb", "names.tsv", folder.write("texts.txt", "\n".join(texts))]
    results = folder.records(*args)
    assert [(result["source"]["offset"], result["text"]) for result in results] == list(enumerate(texts))
    assert len({result["id"] for result in results}) == len(texts)
    assert folder.records(*args) == results


def test_formats_go_by_extension_or_flag(folder):
    record = {"id": 41, "text": "in Malmö", "lang": "en"}
    validator("input").validate(record)
    runs = [
        ([folder.write("a.jsonl", json.dumps(record))], "", "41"),
        (["--format", "jsonl"], json.dumps(record), "41"),
        ([folder.write("a.conll", "in\tO\nMalmö\tO\n")], "", None),
        (["--format", "lines", folder.write("b.jsonl", "in Malmö")], "", None),
        ([folder.write("a.txt", "in Malmö\r\n".encode("utf-16"))], "", None),
        (["-"], "in Malmö\n", None),
    ]
    for args, stdin, own_id in runs:
        [result] = folder.records("tag", "--kb", "names.tsv", *args, stdin=stdin)
        assert (result["text"], result["source"]["id"], len(result["entities"])) == ("in Malmö", own_id, 1)


def test_lists_are_joined(folder):
    more = folder.write("more.csv", 'type,surface,id\r\nORG,"Malmö, FF",\r\nLOC,Georgia,us-ga\r\n'.encode("utf-16"))
    [result] = folder.records("tag", "--kb", "names.tsv", "--kb", more, stdin="Malmö, FF in Georgia")
    assert found(result) == [("Malmö, FF", "ORG", []), ("Georgia", "LOC", ["ge", "us-ga"])]


def test_settings_apply_and_flags_win(folder):
    config = folder.write("settings.toml", '[kb]\nfiles = ["names.tsv"]\nignore_case = true\n')
    other = folder.write("other.tsv", "surface\ttype\nmalmö\tTEAM\n")
    [result] = folder.records("tag", "--config", config, stdin="MALMÖ", TAGGER__INCLUDE_TEXT="false")
    validator("result").validate(result)
    assert ("text" in result, found(result)) == (False, [("MALMÖ", "LOC", ["se-1"])])
    [result] = folder.records("tag", "--config", config, "--kb", other, stdin="MALMÖ Georgia")
    assert found(result) == [("MALMÖ", "TEAM", [])]
    assert found(folder.records("tag", "--kb", other, "--ignore-case=false", stdin="MALMÖ")[0]) == []
    assert found(folder.records("tag", "--kb", other, "--ignore-case", stdin="MALMÖ")[0]) == [("MALMÖ", "TEAM", [])]
    assert folder.run("tag", KB__FILES="names.tsv").returncode == 2
    assert folder.run("tag", "--kb", other, TAGGER__EXPLORE="1.5").returncode == 2


def test_each_result_comes_before_the_input_ends(folder):
    with folder.start("tag", "--kb", "names.tsv") as process:
        for text in ["", "Georgia"]:
            process.stdin.write(f"{text}\n".encode())
            assert select.select([process.stdout], [], [], TIMEOUT)[0], "no result came"
            assert json.loads(process.stdout.readline())["text"] == text
        process.stdin.close()
        assert process.wait(TIMEOUT) == 0


def test_a_closed_pipe_is_a_quiet_exit(folder):
    with folder.start("tag", "--kb", "names.tsv", folder.write("texts.txt", "Georgia\n" * 5000)) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(TIMEOUT), process.stderr.read()) == (0, b"")


@pytest.mark.parametrize("bad", [b'{"text": "caf\xe9"}', b'{"text": ', b'{"text": 3}', b'{"a":' + b"[" * 9999])
def test_results_before_a_bad_line_are_written(folder, bad):
    good = '{"text": "Malmö"}\n'.encode()
    done = folder.run("tag", "--kb", "names.tsv", folder.write("in.jsonl", good * 600 + bad + b"\n" + good))
    assert (done.returncode, len(done.stdout.splitlines())) == (1, 600)
    assert b"in.jsonl, line 601: " in done.stderr


@pytest.mark.parametrize(
    ("args", "status", "cause"),
    [
        ("tag", 2, "give --kb FILE, --model DIR or --pretrained NAME"),
        ("eval gold.conll", 2, "give --kb FILE"),
        ("bench empty", 2, "give --kb FILE"),
        ("tag --kb names.tsv --top-k 0", 2, "--top-k"),
        ("tag --kb names.tsv --format xml", 2, "--format"),
        ("tag --kb names.tsv --config absent.toml", 2, "absent.toml"),
        ("bench --kb names.tsv --limit 0 empty", 2, "--limit"),
        ("tag --kb absent.tsv", 1, "cannot read absent.tsv"),
        ("tag --kb names.tsv absent.txt", 1, "cannot read absent.txt"),
        ("tag --kb names.tsv .", 1, "cannot read ."),
        ("tag --kb mixed.csv", 1, "mixed.csv, line 3: "),
        ("tag --model absent", 1, "absent"),
        ("tag --kb empty", 1, "empty, line 1: the file is empty"),
        ("eval --kb names.tsv names.tsv", 1, 'names.tsv, line 1: the last column is "id"'),
        ("eval --kb names.tsv empty", 1, "empty holds no sentences"),
        ("bench --kb names.tsv empty", 1, "empty holds no texts"),
    ],
)
def test_a_failure_has_its_status_and_names_its_cause(folder, args, status, cause):
    folder.write("empty", "")
    folder.write("gold.conll", "Malmö B-LOC\n")
    folder.write("mixed.csv", "surface,type\nMalmö,LOC\n".encode() + "Bodø,LOC\n".encode("cp1252"))
    done = folder.run(*args.split())
    assert (done.returncode, done.stdout) == (status, b"")
    assert cause in done.stderr.decode()


def test_eval_counts_only_the_exact_span_and_type(folder):
    gold = folder.write("gold", "Malmö B-LOC\nand O\nLund B-LOC\n\nGeorgia B-PER\n\nMalmö B-ORG\nFF I-ORG\n")
    [report] = folder.records("eval", "--kb", "names.tsv", "--json", gold)
    assert [report[key] for key in ["texts", "gold", "predicted", "correct"]] == [3, 4, 3, 1]
    assert [report[key] for key in ["precision", "recall", "f1"]] == pytest.approx([100 / 3, 25, 200 / 7])
    assert {name: scores["f1"] for name, scores in report["types"].items()} == {"LOC": 40, "ORG": 0, "PER": 0}
    # Malmö scores 1 and is right once in two, and Georgia scores 0.5 and is wrong.
    assert report["calibration_error"] == pytest.approx(50)
    table = folder.run("eval", "--kb", "names.tsv", gold).stdout.decode()
    assert table.splitlines()[-1].split() == ["overall", "33.33", "25.00", "28.57", "4", "3", "1"]


def test_bench_times_the_first_texts(folder):
    texts = folder.write("texts.txt", "To Malmö.\n" * 1000)
    [report] = folder.records("bench", "--kb", "names.tsv", "--limit", "700", "--json", texts)
    assert (report["messages"], report["tokens"]) == (700, 2100)
    assert report["messages_per_s"] == pytest.approx(700 / report["seconds"])
    assert report["tokens_per_s"] == pytest.approx(2100 / report["seconds"])


@pytest.mark.parametrize(
    ("answer", "valid"),
    [
        ({"entity": "e", "answer": "pick", "type": "PER", "user": 7, "shown": ["PER"], "app": "x"}, True),
        ({"entity": "e", "answer": "none", "type": None}, True),
        ({"entity": "e", "answer": "not_entity"}, True),
        ({"entity": "e", "answer": "retract"}, True),
        ({"result": "r", "answer": "retract", "start": 0, "end": 7}, True),
        ({"result": "r", "answer": "missed", "start": 0, "end": 7, "type": "EVENT"}, True),
        ({"entity": "e", "answer": "pick"}, False),
        ({"entity": "e", "answer": "none", "type": "PER"}, False),
        ({"entity": "e", "answer": "yes"}, False),
        ({"result": "r", "answer": "not_entity"}, False),
        ({"result": "r", "answer": "retract"}, False),
        ({"result": "r", "answer": "missed", "start": 0, "type": "EVENT"}, False),
    ],
)
def test_the_feedback_schema_knows_what_each_answer_needs(answer, valid):
    assert validator("feedback").is_valid(answer) == valid


def test_the_starter_lists_follow_the_row_schema(folder):
    schema, lists = validator("kb-row"), sorted((ROOT / "kb").glob("*.tsv"))
    assert lists
    for path in lists:
        rows = list(csv.DictReader(path.read_text("utf-8").splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))
        results = folder.records("tag", "--kb", str(path), stdin="\n".join(row["surface"] for row in rows))
        for row, result in zip(rows, results, strict=True):
            schema.validate(row)
            [entity] = result["entities"]
            assert row["type"] in [candidate["type"] for candidate in entity["candidates"]]


def write_encoder(path, words, width=32):
    """A one-layer DistilBERT with random weights, which learns a few sentences in seconds."""
    vocabulary = {word: index for index, word in enumerate(["[UNK]", "[CLS]", "[SEP]", *words])}
    shapes = {"embeddings.word_embeddings.weight": [len(vocabulary), width]}
    shapes["embeddings.position_embeddings.weight"] = [64, width]
    layer = "transformer.layer.0"
    for part in [*(f"attention.{name}_lin" for name in ["q", "k", "v", "out"]), "ffn.lin1", "ffn.lin2"]:
        shapes |= {f"{layer}.{part}.weight": [width, width], f"{layer}.{part}.bias": [width]}
    for norm in ["embeddings.LayerNorm", f"{layer}.sa_layer_norm", f"{layer}.output_layer_norm"]:
        shapes |= {f"{norm}.weight": [width], f"{norm}.bias": [width]}
    rng, header, data = random.Random(0), {}, b""
    for name, shape in shapes.items():
        mean, count = float(name.lower().endswith("norm.weight")), math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * count]}
        data += struct.pack(f"<{count}f", *(rng.gauss(mean, 0.05) for _ in range(count)))
    header = json.dumps(header).encode()
    tokenizer = {
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    }
    path.mkdir()
    (path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
    (path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (path / "config.json").write_text(json.dumps({"model_type": "distilbert", "n_layers": 1, "n_heads": 2}))


def test_a_trained_model_tags_alone_and_with_a_list(folder):
    write_encoder(folder.path / "encoder", ["Ada", "left", "Malmö", "for", "NA", "Lund"])
    gold = folder.write("gold.conll", "Ada B-PER\nleft O\nMalmö B-LOC\nfor O\nLund B-LOC\n\n" * 400)
    trained = folder.run("train", "--labels", gold, "--encoder", "./encoder", "--out", "models", "--epochs", "12")
    assert trained.returncode == 0, trained.stderr
    assert folder.records("eval", "--model", "models", "--json", gold)[0]["f1"] == 100
    assert folder.records("bench", "--model", "models", "--limit", "10", "--json", gold)[0]["messages"] == 10

    flags = ["--model", "models", "--kb", "names.tsv", "--top-k", "2"]
    results = folder.records("tag", *flags, stdin="Ada left Malmö for Lund\n" * 100 + "\nNA\n")
    schema = validator("result")
    for result in results:
        schema.validate(result)
        assert result["model_version"]
    assert found(results[0]) == [("Ada", "PER", []), ("Malmö", "LOC", ["se-1"]), ("Lund", "LOC", [])]
    assert [entity["origin"] for entity in results[0]["entities"]] == ["model", "both", "model"]
    assert [found(result) for result in results[-2:]] == [[], [("NA", "ORG", ["007"])]]
    entities = [entity for result in results for entity in result["entities"]]
    assert {(len(entity["candidates"]), len(entity["ask"]["types"])) for entity in entities} == {(2, 2)}
    assert {entity["ask"]["policy"] for entity in entities} == {"top", "uniform"}
