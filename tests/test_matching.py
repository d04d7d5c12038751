"""Letter case, patterns and ids, from a list's file to a result and to a model."""

import json

from folders import Folder, found


def tagged(folder, text, *flags):
    return found(folder.records("tag", *flags, stdin=text)[0])


def test_case_is_decided_for_each_name_unless_it_is_set(tmp_path):
    folder = Folder(tmp_path)
    kb = folder.write("terms.csv", "name,type\nKidney Stones,Illness\nUS,LOC\n")
    text = "It gave us kidney stones."
    assert tagged(folder, text, "--kb", kb) == [("kidney stones", "Illness", [])]
    assert tagged(folder, text, "--kb", kb, "--ignore-case=false") == []
    assert tagged(folder, text, "--kb", kb, "--ignore-case") == [("us", "LOC", []), ("kidney stones", "Illness", [])]
    settings = folder.write("exact.toml", f'[kb]\nfiles = ["{kb}"]\nignore_case = false\n')
    assert tagged(folder, text, "--config", settings) == []


def test_an_entity_has_only_the_ids_of_its_type(tmp_path):
    folder = Folder(tmp_path)
    kb = folder.write("ids.csv", "name,type,id\nJordan,PER,p1\nJordan,LOC,l2\nJordan,LOC,l1\n")
    assert tagged(folder, "Jordan", "--kb", kb) == [("Jordan", "LOC", ["l1", "l2"])]


def test_patterns_are_rows_of_a_list(tmp_path):
    folder = Folder(tmp_path)
    table = folder.write("rows.csv", 'name,type,id,regex,aliases\n"PO-\\d{4,}",ORDER,o,yes,C++\nA.C,ORG,,,\n')
    pattern = {"label": "DOSE", "id": "d", "pattern": [{"LIKE_NUM": True}, {"lower": {"in": ["mg"]}}]}
    ruler = folder.write("ruler.jsonl", json.dumps(pattern))
    assert tagged(folder, "PO-12345, PO-12, C++, ABC, A.C, 2.5 MG", "--kb", table, "--kb", ruler) == [
        ("PO-12345", "ORDER", ["o"]),
        ("C++", "ORDER", ["o"]),
        ("A.C", "ORG", []),
        ("2.5 MG", "DOSE", ["d"]),
    ]
    assert folder.run("kb", "check", "--strict", table, ruler).returncode == 0


def test_a_pattern_that_cannot_be_used_is_refused_by_name_and_line(tmp_path):
    folder = Folder(tmp_path)
    rows = [{"label": "X", "pattern": "a"}, {"label": "X", "pattern": [{"LOWER": "a"}, {"LEMMA": "be"}]}]
    for name, content, cause in [
        ("a.jsonl", "\n".join(map(json.dumps, rows)), b"a.jsonl, line 2: LEMMA needs a tagger or a parser"),
        (
            "b.csv",
            "name,type,regex\n(a,X,true\n",
            b"b.csv, line 2: the regular expression is not valid: unclosed group",
        ),
        ("c.csv", "name,type,regex\norder,X,PO-.*\n", b"the expression itself goes in the column of names"),
    ]:
        done = folder.run("tag", "--kb", folder.write(name, content))
        assert done.returncode == 1 and cause in done.stderr, done.stderr


def test_conll_cannot_show_spacing(tmp_path):
    folder = Folder(tmp_path)
    kb = folder.write("towns.csv", "name,type\nAix-Vale,LOC\n")
    gold = folder.write("gold.conll", "To O\nAix B-LOC\n- I-LOC\nVale I-LOC\n")
    assert folder.records("eval", "--kb", kb, "--json", gold)[0]["f1"] == 100
    assert found(folder.records("tag", "--kb", kb, gold)[0]) == [("Aix - Vale", "LOC", [])]
    assert tagged(folder, "To Aix - Vale", "--kb", kb) == []


def test_a_model_learns_from_patterns_and_keeps_the_case_that_its_texts_show(tmp_path):
    folder = Folder(tmp_path)
    ills = ["Acne", "Gout", "Mumps", "Polio", "Lupus", "Croup", "Angina", "Eczema", "Asthma"]
    rows = "".join(f"{name},ILL,\n" for name in [*ills, "Yaws"])
    kb = folder.write("kb.csv", f"name,type,regex\n{rows}PO\\d+,ORDER,yes\n")
    texts = [f"Order PO{1000 + 7 * n} is for the {ills[n % 9].lower()} of bed {n}." for n in range(400)]
    texts = folder.write("texts.txt", "\n".join(texts))
    done = folder.run("train", "--kb", kb, "--text", texts, "--encoder", "light", "--epochs", "8", "--out", "model")
    assert done.returncode == 0, done.stderr

    assert tagged(folder, "Nobody has yaws.", "--kb", kb) == []
    assert tagged(folder, "Nobody has yaws.", "--kb", kb, "--model", "model") == [("yaws", "ILL", [])]
    alone = tagged(folder, "Order PO2468 is for the gout of bed 5.", "--model", "model")
    assert alone == [("PO2468", "ORDER", []), ("gout", "ILL", [])]
