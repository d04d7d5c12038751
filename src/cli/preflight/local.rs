//! All but Kafka: lists, stores, the model, the schema registry and the HTTP address.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Report;
use crate::http;
use crate::kb::{KnowledgeBase, List, lint};
use crate::model::{self, LIGHT, ModelStore, Query, Scorer};
use crate::pipeline::{Config, Role};
use crate::records::avro::results::RESULT_SCHEMA;
use crate::records::avro::{Registry, SchemaKind};
use crate::settings::Http;
use crate::store::Store;
use crate::store::durable;
use crate::text::corpus;

pub fn check(config: &Config, roles: &[Role], report: &mut Report) {
    let (trains, tags) = (roles.contains(&Role::Trainer), roles.contains(&Role::Tagger));
    if tags || trains {
        lists(config, report);
        if store("store.models", &config.store.models, trains, report) {
            served_model(config, trains, report);
        }
    }
    if trains || roles.contains(&Role::Archiver) {
        store("store.archive", &config.store.archive, true, report);
    }
    if let Some(gold) = config.trainer.gold.as_ref().filter(|_| trains) {
        let read = corpus::read_labelled(gold).map(|sentences| format!("{} sentences", sentences.len()));
        report.outcome("trainer.gold", read, "give CoNLL columns, with the token first and its tag last");
    }
    if tags && config.uses_registry() {
        let ask = Registry::new(&config.registry)
            .and_then(|registry| registry.find(&config.topics.entities, SchemaKind::Avro, RESULT_SCHEMA));
        let mend = "check registry.url, registry.ca_file, and the login: registry.password, a token or a certificate";
        report.outcome("registry", ask.map(|_| format!("{} answers", config.registry.url)), mend);
    }
}

fn lists(Config { kb, model, .. }: &Config, report: &mut Report) {
    if let Some(name) = &kb.pretrained {
        let types = |model: Option<Arc<dyn Scorer>>| model.map(|model| model.types().join(", ")).unwrap_or_default();
        let loaded = kb.load_pretrained(model).map(|model| format!("{name} finds {}", types(model)));
        report.outcome("pretrained", loaded, "check kb.pretrained and kb.pretrained_types");
    } else if kb.files.is_empty() {
        return report.warn(
            "lists",
            "kb.files is empty",
            "name a list there or with --kb, or write rows to the kb topic",
        );
    }
    for file in &kb.files {
        let mut lints = Vec::new();
        let loaded = file.read_without_lints().and_then(|lists| {
            lints = lint::check_quickly(&lists);
            KnowledgeBase::join(&lists, &List::default(), kb.ignore_case)
        });
        let summary =
            |kb: KnowledgeBase| format!("{}: {} names of {} types", file.path.display(), kb.names(), kb.types().len());
        report.outcome(
            "list",
            loaded.map(summary),
            "mend the file or its path in kb.files; `spanstream kb check` looks closer",
        );
        for lint in lints {
            report.warn("list", lint, "try the list on some texts with `spanstream kb check --text`");
        }
    }
}

/// Whether it serves.
fn store(key: &str, location: &Path, writes: bool, report: &mut Report) -> bool {
    let mut mend =
        "check that the bucket exists, and that the AWS_ variables give its address and a key with the rights"
            .to_owned();
    let tried = Store::open(location).and_then(|store| {
        let folder = store.path("");
        if folder.is_some() {
            mend = format!("set {key} to a folder that this user may {}", if writes { "write" } else { "read" });
        }
        store.list("")?;
        if writes {
            // A folder that `check` made could belong to another user than the pipeline's.
            try_writing(&folder.map_or(store.clone(), |folder| Store::folder(nearest_existing(&folder))))?;
        }
        Ok(format!("{store} can be {}", if writes { "read and written" } else { "read" }))
    });
    let serves = tried.is_ok();
    report.outcome(key, tried, mend);
    serves
}

fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|above| above.exists()).unwrap_or(Path::new("."))
}

fn try_writing(store: &Store) -> Result<()> {
    let name = format!("{}{}", durable::UNFINISHED_PREFIX, store.token());
    let created = store.create(&name, b"first").and_then(|_| store.create(&name, b"second"));
    let removed = store.remove(&name);
    ensure!(!created?, "{store} lets two writers create one name, so rows could be doubled");
    removed
}

fn served_model(config: &Config, trains: bool, report: &mut Report) {
    let Ok(store) = ModelStore::open(&config.store.models) else { return };
    let tried = store.current().and_then(|version| {
        let Some(version) = version else { return Ok(None) };
        let model = store.load(&version, &config.model).with_context(|| format!("cannot load {version}"))?;
        model.score(&[Query { text: "It works in Paris.", wanted: &[] }]).map(|_| Some(version))
    });
    match tried {
        Ok(Some(version)) => return report.ok("model", format!("{version} loads and tags")),
        Ok(None) if config.kb.pretrained.is_some() => report.ok("model", "none yet, so the pretrained one tags"),
        Ok(None) => report.ok("model", "none yet, so results come from the lists alone"),
        Err(error) => {
            return report.fail(
                "model",
                error,
                "go back a version with `spanstream model rollback`, or bring a sound one with `model import`",
            );
        }
    }
    let encoder = config.trainer.encoder();
    if trains && encoder != LIGHT {
        let mend =
            "set trainer.encoder to an encoder's folder, to \"light\", or to a model that huggingface.co serves here";
        report.outcome("encoder", model::fetch_encoder(encoder).map(|_| format!("{encoder} is at hand")), mend);
    }
}

/// Whether the console would be served.
pub fn address(http: &Http, report: &mut Report) -> bool {
    if http.listen.is_empty() {
        return false;
    }
    match http::bind(&http.listen) {
        Ok(Some(listener)) if listener.local_addr().is_ok_and(|address| http::is_shut(http, address)) => {
            let message = format!("{} serves only health and metrics", http.listen);
            report.warn("http", message, "set http.token or http.token_file to open the console and the API");
            return false;
        }
        Ok(Some(_)) => report.ok("http", format!("{} is free", http.listen)),
        Ok(None) => {
            let message = format!("cannot listen on {}, which is taken", http.listen);
            report.warn("http", message, "choose another http.listen, unless this pipeline is what holds it");
        }
        Err(error) => report.fail("http", error, "give http.listen an address of this machine, such as 127.0.0.1:8080"),
    }
    true
}
