//! Loads settings from a file and the environment, merges them, and has them validated.
//!
//! Each section's type lives with the code that it steers. `docs/settings.md` describes every key.

mod advice;
mod http_and_log;
mod sources;

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use crate::pipeline::{
    self, ArchiveOptions, FeedbackOptions, InputOptions, KafkaOptions, KbOptions, OutputOptions, PipelineOptions,
    StoreOptions, Topics,
};
use crate::records::avro::RegistryOptions;
use crate::runtime::UsageError;
pub use http_and_log::{Http, Log, LogFormat};

/// A section and a key, with their value.
pub type Flag = ([&'static str; 2], toml::Value);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub pipeline: PipelineOptions,
    pub kafka: KafkaOptions,
    pub topics: Topics,
    pub input: InputOptions,
    pub output: OutputOptions,
    pub registry: RegistryOptions,
    pub kb: KbOptions,
    pub store: StoreOptions,
    pub archive: ArchiveOptions,
    pub feedback: FeedbackOptions,
    pub http: Http,
    pub log: Log,
    pub tagger: crate::tag::Options,
    pub model: crate::model::Options,
    pub trainer: crate::learn::Options,
}

impl Settings {
    /// The defaults, overridden by `file`, overridden by `SPANSTREAM__SECTION__KEY` variables.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        Self::with_flags(file, Vec::new())
    }

    /// `flags` override all else.
    pub fn with_flags(file: Option<&Path>, flags: Vec<Flag>) -> Result<Self> {
        let table = file.map(sources::read_file).transpose()?.unwrap_or_default();
        Ok(Self::from_sources(table, sources::variables()?, flags)?)
    }

    fn from_sources(
        mut table: toml::Table,
        variables: Vec<(String, String)>,
        flags: Vec<Flag>,
    ) -> Result<Self, UsageError> {
        for (name, value) in variables {
            sources::apply_variable(&mut table, &name, &value)?;
        }
        for (path, value) in flags {
            sources::set(&mut table, &path.map(String::from), value);
        }
        let named = sources::parse(table.clone()).map_err(UsageError)?.pipeline;
        for ([section, key], value) in named.defaults() {
            if table.get(section).and_then(|section| section.get(key)).is_none() {
                sources::set(&mut table, &[section, key].map(String::from), value.into());
            }
        }
        let mut settings = sources::parse(table).map_err(UsageError)?;
        let checked = settings.read_secrets().and_then(|()| settings.validate());
        checked.map_err(|error| UsageError(format!("{error:#}")))?;
        Ok(settings)
    }

    fn read_secrets(&mut self) -> Result<()> {
        self.http.token.fill_from(self.http.token_file.as_deref(), "http.token")?;
        self.registry.password.fill_from(self.registry.password_file.as_deref(), "registry.password")?;
        self.registry.token.fill_from(self.registry.token_file.as_deref(), "registry.token")?;
        self.kafka.properties.fill_from_files()
    }

    fn validate(&self) -> Result<()> {
        self.pipeline().validate()?;
        self.http.validate()
    }

    /// All but `[http]` and `[log]`.
    pub fn pipeline(&self) -> pipeline::Config {
        pipeline::Config {
            takes_over: false,
            has_mock_broker: false,
            pipeline: self.pipeline.clone(),
            kafka: self.kafka.clone(),
            topics: self.topics.clone(),
            input: self.input.clone(),
            output: self.output.clone(),
            registry: self.registry.clone(),
            kb: self.kb.clone(),
            store: self.store.clone(),
            archive: self.archive.clone(),
            feedback: self.feedback.clone(),
            tagger: self.tagger.clone(),
            model: self.model.clone(),
            trainer: self.trainer.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::Start;

    fn load(file: &str, variables: &[(&str, &str)]) -> Result<Settings, UsageError> {
        let variables = variables.iter().map(|(name, value)| (format!("SPANSTREAM__{name}"), value.to_string()));
        Settings::from_sources(sources::parse_toml(file).map_err(UsageError)?, variables.collect(), Vec::new())
    }

    fn refusal(file: &str, variables: &[(&str, &str)]) -> String {
        load(file, variables).err().expect("these settings are wrong").0
    }

    #[test]
    fn variables_override_the_file_and_take_the_type_of_their_key() {
        let variables = [
            ("KAFKA__GROUP", "2024"),
            ("KAFKA__CREATE_TOPICS", "false"),
            ("TOPICS__DEAD_LETTERS", "true"),
            ("ARCHIVE__FLUSH_SECONDS", "5"),
            ("KB__FILES", "a.tsv,b.csv"),
            ("HTTP__LISTEN", ""),
        ];
        let settings = load("[kafka]\ngroup = 'file'\nstart = 'latest'", &variables).unwrap();
        assert_eq!((settings.kafka.group.as_str(), settings.kafka.create_topics), ("2024", false));
        assert_eq!(settings.kafka.start, Start::Latest);
        assert_eq!(settings.topics.dead_letters, "true");
        assert_eq!(settings.archive.flush_seconds, 5.0);
        assert!(settings.kb.files.iter().map(|file| &file.path).eq(["a.tsv", "b.csv"].map(Path::new)));
        assert_eq!(settings.http.listen, "");
        assert_eq!(load("", &[("KB__FILES", "['a,b.tsv']")]).unwrap().kb.files[0].path, Path::new("a,b.tsv"));
    }

    #[test]
    fn what_is_not_set_follows_from_the_pipelines_name() {
        let names = |settings: Settings| {
            let topics = Vec::from_iter(settings.topics.ours().map(|(_, name)| name)).join(" ");
            let Settings { kafka, topics: Topics { input, .. }, store, .. } = settings;
            format!("{} {input} {topics} {} {}", kafka.group, store.models.display(), store.archive.display())
        };
        assert_eq!(names(load("", &[]).unwrap()), names(Settings::default()));
        assert_eq!(
            names(load("topics.kb = 'names'", &[("PIPELINE__NAME", "hr")]).unwrap()),
            "hr hr.text hr.entities hr.feedback names hr.corrections hr.dead-letters spanstream.owners data/hr/models \
             data/hr/archive"
        );
        assert!(refusal("pipeline.name = '../hr'", &[]).contains("pipeline.name"));
    }

    #[test]
    fn properties_come_quoted_dotted_or_from_variables() {
        let file =
            "[kafka.properties]\n'linger.ms' = 7\nsasl.username = 'file'\nenable.ssl.certificate.verification = true";
        let variables = [("KAFKA__PROPERTIES__SASL_USERNAME", "007"), ("KAFKA__PROPERTIES__LINGER_MS", "9")];
        let settings = load(file, &variables).unwrap();
        let expected = [("enable.ssl.certificate.verification", "true"), ("linger.ms", "9"), ("sasl.username", "007")];
        assert_eq!(
            settings.kafka.properties.current(),
            expected.map(|(name, value)| (name.into(), value.into())).into()
        );
    }

    #[test]
    fn a_refusal_names_the_key() {
        for (file, key) in [
            ("[kafka]\nbroker = 'x'", "kafka.broker"),
            ("[kafak]", "kafak"),
            ("[kafka]\nguarantee = 'maybe'", "kafka.guarantee"),
            ("[kafka.properties]\n'enable.auto.commit' = true", "enable.auto.commit"),
            ("[kafka.properties]\n'topic.auto.offset.reset' = 'latest'", "auto.offset.reset"),
            ("[kafka.properties]\n'no.such' = 1", "no.such"),
            ("[topics]\nentities = 'spanstream.text'", "topics.entities"),
            ("[topics]\ninput = 'all.*'", "starts with ^"),
            ("[topics]\ninput = '^all.('", "topics.input"),
            ("[input]\ncarry = ['/a/id', '/b/id']", "input.carry"),
            ("[output]\nformat = 'avro'", "registry.url"),
            ("[input]\ntext = 'text'", "input.text"),
            ("[input]\ntext = ['/a', '/a']", "input.text"),
            ("[input.topics.news]\ntime = 'at'", "input.topics.\"news\": input.time"),
            ("[input.topics.news]\nformat = 'avro'", "registry.url"),
            ("[store]\narchive = 'ftp://bucket/x'", "store.archive"),
            ("[archive]\nflush_seconds = -1", "archive.flush_seconds"),
            ("[http]\nlisten = 'nowhere'", "http.listen"),
        ] {
            assert!(refusal(file, &[]).contains(key), "{file}: {}", refusal(file, &[]));
        }
        assert!(refusal("", &[("INPUT__MAX_BYTES", "many")]).contains("SPANSTREAM__INPUT__MAX_BYTES"));
        assert!(refusal("", &[("KAFKA", "x")]).contains("SPANSTREAM__KAFKA"));
    }

    #[test]
    fn an_unknown_name_is_answered_with_the_nearest() {
        for (file, right) in [
            ("[kafka]\nbroker = 'x'", "kafka.brokers"),
            ("[Kafka]\nbrokers = 'x'", "kafka"),
            ("[topic]\ninput = 'x'", "topics"),
            ("brokers = 'x'", "kafka.brokers"),
            ("[archive]\nFlush-Seconds = 1", "archive.flush_seconds"),
            ("[trainer]\ntop_k = 1", "tagger.top_k"),
            ("[kb]\nfiles = [{ path = 'x', typ = 'PER' }]", "kb.files[0].type"),
            ("[kb]\nfiles = [{ path = 'x', pined = true }]", "kb.files[0].pinned"),
            ("[kafka]\nguarantee = 'exactly-once'", "\"exactly_once\""),
            ("[kafka.properties]\nsasl_user = 'x'", "sasl.username"),
        ] {
            assert!(refusal(file, &[]).ends_with(&format!("did you mean {right}?")), "{}", refusal(file, &[]));
        }
        assert!(refusal("", &[("HTTP__TOKN", "x")]).ends_with("did you mean http.token?"));
    }

    #[test]
    fn inputs_are_names_and_patterns_but_never_our_own_topics() {
        for inputs in ["['news', '^.*s\\.(text|entities)']", "news, ^.*s\\.(text|entities)"] {
            let topics = load("[topics]\nentities = 'ours.entities'", &[("TOPICS__INPUT", inputs)]).unwrap().topics;
            let asked = ["news", "posts.text", "news2", "ours.entities", "__s.text"];
            assert_eq!(asked.map(|topic| topics.is_input(topic)), [true, true, false, false, false]);
        }
    }

    #[test]
    fn secrets_come_from_files() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "hunter2\r\n").unwrap();
        let keys = ["HTTP__TOKEN_FILE", "REGISTRY__PASSWORD_FILE", "KAFKA__PROPERTIES__SASL_PASSWORD_FILE"];
        let variables = keys.map(|key| (key, file.path().to_str().unwrap()));
        let Settings { http, registry, kafka, .. } = load("", &variables).unwrap();
        assert_eq!([http.token.reveal(), registry.password.reveal()], ["hunter2"; 2]);
        assert_eq!(kafka.properties.current(), [("sasl.password".into(), "hunter2".into())].into());
        assert!(refusal("[http]\ntoken = 'other'", &variables).contains("not both"));
    }

    #[test]
    fn a_refusal_never_repeats_a_secret() {
        for file in [
            "[kafka.properties]\n'sasl.password' = 'hunter2",
            "[kafka.properties]\n'sasl.password' = ['hunter2']",
            "[kafka.properties]\n'sasl.pasword' = 'hunter2'",
            "[kafka.properties]\n'security.protocol' = 'hunter2'",
            "[kafka]\nproperties = 'sasl.password=hunter2'",
            "[registry]\nurl = 'https://me:hunter2@host'",
            "[registry]\npassword = ['hunter2']",
            "[http]\ntoken = 'hunter2 '",
            "[http]\ntoken_file = 'hunter2'",
            "[store]\nmodels = 's3://me:hunter2@bucket'",
        ] {
            assert!(!refusal(file, &[]).contains("hunter2"), "{file}");
        }
    }
}
