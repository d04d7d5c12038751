use super::*;
use crate::text::Lines;

fn lines(file: &'static str) -> Lookahead {
    Lookahead::new("in".into(), Lines::new("in", file.as_bytes()))
}

fn texts(format: Format, file: &'static str) -> Result<Vec<String>> {
    let show = |Text { id, text, .. }| id.map_or(text.clone(), |id| format!("{id}: {text}"));
    let options = ReadOptions::default();
    Texts::new(line_reader(lines(file), Some(format), &options)?, &options).map(|text| text.map(show)).collect()
}

/// Each sentence, followed by its entities.
fn labelled(file: &'static str) -> Result<Vec<String>> {
    let mut shown = Vec::new();
    for Labelled { text, entities } in conll::Sentences::new(lines(file))?.labelled()? {
        shown.push(text.clone());
        shown.extend(entities.iter().map(|(span, name)| format!("{name}={}", span.of(&text))));
    }
    Ok(shown)
}

#[test]
fn the_extension_chooses_the_format() {
    for (path, format) in [("a.JSONL", Some(Format::Jsonl)), ("a.b.conll.gz", Some(Format::Conll)), ("conll", None)] {
        assert_eq!(Format::of(Path::new(path)), format);
    }
}

#[test]
fn plain_lines_are_kept_as_they_are() {
    assert_eq!(texts(Format::Lines, " a \n\n{\"text\": 1}").unwrap(), [" a ", "", "{\"text\": 1}"]);
}

#[test]
fn json_lines_carry_their_ids() {
    let file = "{\"text\": \"a\", \"id\": \"007\", \"more\": []}\n\n{\"id\": 8, \"text\": \"\"}\n{\"text\": \"c\\nd\"}";
    assert_eq!(texts(Format::Jsonl, file).unwrap(), ["007: a", "8: ", "c\nd"]);
}

#[test]
fn conll_texts_need_no_tags() {
    assert_eq!(texts(Format::Conll, "#\nb\n\n\nc ?\nd\t?\n").unwrap(), ["# b", "c d"]);
}

#[test]
fn tagging_schemes_give_the_same_entities() {
    let files = [
        "Zoë\tB-per-x\nLi\tI-per-x\nBo\tB-per-x\nGent\tB-LOC\n\n#\tO\nUlm\tB-LOC\n",
        "-DOCSTART- -X- O\n\nZoë NNP I-per-x\nLi NNP I-per-x\nBo NNP B-per-x\nGent NNP I-LOC\n \n# # O\nUlm  NNP  I-LOC",
        "# id = 1\nZoë B-per-x\nLi E-per-x\nBo S-per-x\nGent S-LOC\n-DOCSTART-\n# O\nUlm S-LOC\n\n\n",
        "Zoë Li\tU-per-x\t\nBo\tL-per-x \nGent\tU-LOC\n\t\n#\tO\nUlm\tU-LOC\n",
    ];
    for file in files {
        let expected = ["Zoë Li Bo Gent", "per-x=Zoë Li", "per-x=Bo", "LOC=Gent", "# Ulm", "LOC=Ulm"];
        assert_eq!(labelled(file).unwrap(), expected, "{file:?}");
    }
}

#[test]
fn an_entity_ends_at_a_gap_and_with_its_sentence() {
    assert_eq!(labelled("a I-X\nb O\nc I-X\n\nd I-X").unwrap(), ["a b c", "X=a", "X=c", "d", "X=d"]);
}

#[test]
fn errors_name_the_line_and_the_cause() {
    let cases = [
        (labelled("a O\nb\n"), "line 2: expected a token and its tag"),
        (labelled("a B-X\n\nb PER\n"), "line 3: the last column is \"PER\""),
        (labelled("a B-\n"), "line 1: the last column is \"B-\""),
        (labelled("\tO\n"), "line 1: the column of the token is empty"),
        (texts(Format::Jsonl, "\n[\"a\"]"), "line 2, item 1: expected a JSON object"),
        (texts(Format::Jsonl, "\n{\"text\": \"a\" x}"), "line 2: not valid JSON: expected `,` or `}` at column 14"),
        (texts(Format::Jsonl, "{\"body\": \"a\"}"), "line 1: there is no column `text` among [\"body\"]"),
        (texts(Format::Jsonl, "{\"text\": 3}"), "line 1: `text` is 3, and not a string"),
    ];
    for (outcome, expected) in cases {
        let error = outcome.unwrap_err().to_string();
        assert!(error.starts_with(&format!("in, {expected}")), "{error}");
    }
}
