use super::*;

fn patterns(form: Form, surfaces: &[&str]) -> anyhow::Result<KnowledgeBase> {
    let mut list = List::default();
    surfaces.iter().try_for_each(|surface| list.add(Row { surface, form, r#type: "T", ..Row::default() }))?;
    KnowledgeBase::join([&list], &List::default(), None)
}

fn refusal(form: Form, surface: &str) -> String {
    format!("{:#}", patterns(form, &[surface]).err().expect("it is refused"))
}

#[test]
fn an_expression_takes_its_longest_run_of_whole_words() {
    for (expression, marked) in [
        (
            r"CVE-\d{4}-\d{4,}",
            "«CVE-2031-12345», xCVE-2031-1234 CVE-2031-1234x cve-2031-1234 https://a.example/CVE-2031-1234",
        ),
        (r"^PO\d{3}$", "«PO123» PO1234 PO123.5 <a id=\"PO123\">«PO456»</a>"),
        (r"^A1$|^B2\$", "«A1» «B2$»"),
        (r"(?i)^sku\d", "«SKU1» «sku2»"),
        (r"AB|AB-\d|AB-\d\d", "«AB-12» «AB»-123"),
        (r"\$[A-Z]{1,5}\b", "«$T» «$ZORB». $5"),
        (r"\p{Lu}\w+( \p{Lu}\w+){1,2}", "«Åsa Bo Cé» «Di Ed» fin"),
        (r"\w{1,30}é", "«café»"),
        (r"(^R&D-\d+$)|INV \d", "«R&amp;D‑1» «R&D-<b>2»</b> «INV&nbsp;3» «INV\n4» INV\n\n5"),
        (r"\bPO\w{2}\b", "单«PO12»已 «PO12»는"),
        (r"x*", "a «xx» b"),
    ] {
        assert_finds(&patterns(Form::Regex, &[expression]).unwrap(), marked);
    }
}

#[test]
fn an_expression_agrees_with_the_library_on_every_run() {
    let expressions = [r"a+( b)*", r"(a|ab|b)( ?-?(a|b))+", r"\ba.*b", r"[ab]{2}-|-a?", r"a( a){2}|a b"];
    for (expression, seed) in expressions.into_iter().cycle().zip(0..300) {
        let mut rng = StdRng::seed_from_u64(seed);
        let text = String::from_iter((0..24).map(|_| *["a", "b", " ", " ", "-"].choose(&mut rng).unwrap()));
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        let (whole, words) = (regex::Regex::new(&format!("^(?:{expression})$")).unwrap(), words(&text));
        let mut expected: Vec<ByteSpan> = Vec::new();
        for (index, first) in words.iter().enumerate() {
            let is_allowed = |end: &usize| Boundaries { text: &text, words: &words }.allow(index..*end);
            let ends = (index + 1..=words.len()).rev().filter(is_allowed);
            let spans = ends.map(|end| ByteSpan { start: first.start, end: words[end - 1].end });
            let mut open = spans.filter(|span| expected.last().is_none_or(|last| last.end <= span.start));
            let longest = open.find(|span| whole.is_match(span.of(&text)));
            expected.extend(longest);
        }
        let kb = patterns(Form::Regex, &[expression]).unwrap();
        assert_eq!(Vec::from_iter(kb.find(&text).iter().map(|found| found.span)), expected, "{expression} in {text:?}");
    }
}

#[test]
fn patterns_take_linear_time() {
    // Each would take hours if every start were followed to the text's end.
    let text = "A ".repeat(300_000);
    assert_eq!(patterns(Form::Regex, &[r".*[0-9]|A", r"(A ?)+(A ?)+B"]).unwrap().find(&text).len(), 300_000);
    let tokens = r#"[{"OP": "*"}, {"IS_UPPER": true, "OP": "+"}, {"OP": "*"}]"#;
    assert_eq!(patterns(Form::TokenPattern, &[tokens]).unwrap().find(&text).len(), 1);
}

#[test]
fn token_patterns_match_as_in_spacy() {
    for (pattern, marked) in [
        (r#"[{"lower": "coca"}, {"ORTH": "-"}, {"LOWER": "kola"}]"#, "«COCA-Kola» «coca - kola» coca kola"),
        (r#"[{"TEXT": "U.S."}, {"TEXT": "Mint"}]"#, "«U.S. Mint» u.s. mint"),
        (
            r#"[{"TEXT": "U.S."}, {"LOWER": {"IN": ["mint", "navy"]}}]"#,
            "«U.S. NAVY» u.s. navy «U.S. mint» U.S.\n\nmint",
        ),
        (r#"[{"LOWER": "zorb"}, {"IS_DIGIT": true, "OP": "?"}]"#, "«Zorb 12» «zorb» 1.5 «zorb», x"),
        (r#"[{"LIKE_NUM": true}, {"LOWER": "kg"}]"#, "«1,200.5 kg», «ten kg» («3/4 kg») 5-«6 kg» «2.5kg» x kg"),
        (r#"[{"SHAPE": "ddd"}, {"ORTH": "-", "OP": "?"}, {"SHAPE": "dddd"}]"#, "«555-0100» «555 0100999» 55-0100"),
        (r#"[{"SHAPE": "XX-dd"}]"#, "(«AB-12»). Ab-12"),
        (r#"[{"TEXT": {"REGEX": "^PO-\\d+$"}}]"#, "«PO-17», xPO-1"),
        (r#"[{"TEXT": {"REGEX": "PO-\\d{2}"}}]"#, "(«PO-123x»)"),
        (r#"[{"ORTH": "Dr."}, {"IS_TITLE": true, "OP": "+"}]"#, "«Dr. J. O'Dea» left"),
        (r#"[{"LOWER": {"REGEX": "mycin"}}]"#, "(«Neomycins»), x"),
        (r#"[{"TEXT": {"REGEX": "^[A-Z].*"}}, {"LOWER": "inc"}]"#, "«A.B. Inc» Zed, Inc"),
        (r#"[{"IS_TITLE": true, "OP": "+"}, {"LOWER": "ltd"}]"#, "the «Big Zed Co Ltd» x ltd"),
        (r#"[{"LOWER": "go", "OP": "{2,3}"}]"#, "«go go go» «go go» x go"),
        (r#"[{"LOWER": "go"}, {"LOWER": "on", "OP": "!"}]"#, "go on «go up» go"),
        (r#"[{"ORTH": "a"}, {}, {"LOWER": {"NOT_IN": ["b"]}}]"#, "a x b «a 1.5 c»"),
    ] {
        assert_finds(&patterns(Form::TokenPattern, &[pattern]).unwrap(), marked);
    }
}

#[test]
fn a_pattern_that_cannot_be_used_is_refused_with_its_cause() {
    assert!(refusal(Form::Regex, "(a").contains("unclosed group"));
    assert!(refusal(Form::Regex, "a(?=b)").contains("look-around"));
    assert!(refusal(Form::Regex, "((a{100}){100}){100}").contains("10000 steps"));
    assert!(refusal(Form::TokenPattern, r#"[{"pos": "NOUN"}]"#).starts_with("POS needs a tagger"));
    assert!(refusal(Form::TokenPattern, r#"[{"LOWER": {"FUZZY": "a"}}]"#).contains("FUZZY"));
    assert!(refusal(Form::TokenPattern, r#"[{"OP": "{3,1}"}]"#).contains("OP"));
    assert!(refusal(Form::TokenPattern, r#"[{"OP": "{999}"}]"#).contains("200 tokens"));
}

#[test]
fn patterns_are_pinned_and_blocked_as_names_are_and_never_swapped_in() {
    let mut list = List::default();
    for (surface, form, r#type, status) in [
        (r"PO-\d+", Form::Regex, "ORDER", RowStatus::Pinned),
        ("PO-0", Form::Name, "", RowStatus::Blocked),
        (r"Zed \d+", Form::Regex, "", RowStatus::Blocked),
        ("Zed", Form::Name, "ORG", RowStatus::Listed),
        ("PO-1", Form::Name, "ORG", RowStatus::Blocked),
        ("Zed PO", Form::Name, "ORG", RowStatus::Listed),
    ] {
        list.add(Row { surface, form, r#type, status, ..Row::default() }).unwrap();
    }
    let kb = KnowledgeBase::join([&list], &List::default(), None).unwrap();
    assert_eq!(found(&kb, "Zed PO-1, PO-0, Zed 7"), "Zed ORG, PO-1 ORDER");
    assert!(kb.sample().all(|(_, r#type)| r#type == "ORG"));
}
