use serde_json::json;

use super::*;

fn sample(value: impl Fn(u64) -> Value) -> Sample {
    let record = |number| Record { value: Some(value(number).to_string().into()), ..Record::default() };
    Sample::new((1..=20).map(record).collect(), RegistryOptions::default())
}

fn suggested(sample: &Sample, settings: &str) -> Option<String> {
    let options = sample.suggest(&toml::from_str(settings).unwrap(), false).unwrap()?.options;
    let trial = sample.try_with(&options).unwrap();
    assert!(trial.dead_letters.is_empty() && trial.missing.is_empty());
    Some(format!("{} | {} | {}", options.text.0.join(" "), options.id, options.time))
}

#[test]
fn the_text_the_id_and_the_time_are_found() {
    let text = |number| format!("The ferry to Oslo was {number} minutes late.");
    let millis = |number| 1_772_357_400_000 + number;
    let cases: [(&dyn Fn(u64) -> Value, &str); 7] = [
        (
            &|n| {
                json!({"articleId": n, "title": "Late", "summary": "Late again", "body": {"html": text(n) + "<br>", "plain": text(n)},
                    "fetched_at": millis(n), "publishedAt": "2019-05-01", "views": 5000 + n, "site_id": 7})
            },
            "/title /body/plain | /articleId | /publishedAt",
        ),
        (
            &|n| {
                json!({"id_str": n.to_string(), "full_text": "Oslo!", "created_at": "Wed Oct 10 20:19:24 +0000 2018",
                    "user": {"id": n, "description": text(n), "created_at": "2009-01-01"}})
            },
            "/full_text | /id_str | /created_at",
        ),
        (
            &|n| json!({"a": "one and the same long label for all of them, always", "b": text(n), "c": 1_500_000_000 + n}),
            "/b | /id | ",
        ),
        (
            &|n| json!({"zh": format!("周一港口关闭，渡轮推迟了{n}分钟。"), "updated_at": millis(n)}),
            "/zh | /id | /updated_at",
        ),
        (
            &|n| json!({"op": "u", "before": {"body": text(n) + " And more."}, "after": {"id": n % 3, "body": text(n)}, "ts_ms": millis(n)}),
            "/after/body | /after/id | /ts_ms",
        ),
        (
            &|n| {
                let after = json!({"_id": {"$oid": format!("ab{n}")}, "body": text(n), "sent": {"$date": millis(n)}});
                json!({"schema": {"doc": text(n) + " And more."}, "payload": {"op": "c", "after": after.to_string()}})
            },
            "/payload/after/body | /payload/after/_id/$oid | /payload/after/sent/$date",
        ),
        (&|n| json!({"id": n, "text": "Ada", "body": text(n)}), "/text | /id | "),
    ];
    for (value, expected) in cases {
        assert_eq!(suggested(&sample(value), "").as_deref(), Some(expected));
    }
    assert_eq!(suggested(&sample(|n| json!({"id": n, "celsius": 3.5})), ""), None);
}

#[test]
fn settings_that_work_are_kept_and_the_others_replaced() {
    let sample = sample(
        |n| json!({"n": n, "id": n, "note": "Ada", "body": "Ada flew", "seen": "2019-05-01", "sent": "2018-01-01"}),
    );
    assert_eq!(suggested(&sample, "text = '/note'\nid = '/n'\ntime = '/seen'").unwrap(), "/note | /n | /seen");
    let wrong = "text = ['/gone', '/note']\nid = '/gone'\ntime = '/note'\ncarry = ['/gone', '/n']";
    assert_eq!(suggested(&sample, wrong).unwrap(), "/note | /id | /sent");
    let missing = sample.try_with(&toml::from_str(wrong).unwrap()).unwrap().missing;
    assert_eq!(missing, ["text", "id", "carry"].map(|key| (key, "/gone".into())));
    assert_eq!(suggested(&sample, "format = 'text'").unwrap(), "/body | /id | /sent");
}

#[test]
fn upsert_is_not_suggested_where_a_key_has_several_ids() {
    for (ids, upsert) in [([1, 1], true), ([1, 2], false)] {
        let values = ids.map(|id| Some(json!({"id": id, "text": "Ada flew"}).to_string().into()));
        let record = |value| Record { key: Some("ana".into()), value, ..Record::default() };
        let sample = Sample::new(values.into_iter().chain([None]).map(record).collect(), RegistryOptions::default());
        let suggestion = sample.suggest(&InputOptions::default(), false).unwrap().unwrap();
        assert_eq!((suggestion.options.upsert, suggestion.has_shared_keys), (upsert, !upsert));
    }
}

#[test]
fn a_small_number_is_not_suggested_as_a_time() {
    let sample = sample(|n| json!({"id": n, "text": "Ada", "time": n}));
    assert_eq!(suggested(&sample, "").unwrap(), "/text | /id | ");
}
