//! Settings from a file and the environment. `docs/settings.md` describes every key.

mod properties;
mod sections;
mod sources;

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use properties::Properties;
pub use sections::{Archive, Feedback, Guarantee, Http, Input, InputFormat, Kafka, Kb, Start, Store, Topics};

/// Wrong usage or settings, which the command line reports with exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub kafka: Kafka,
    pub topics: Topics,
    pub input: Input,
    pub kb: Kb,
    pub store: Store,
    pub archive: Archive,
    pub feedback: Feedback,
    pub http: Http,
    pub tagger: crate::tag::Options,
    pub model: crate::model::Options,
    pub trainer: crate::learn::Options,
}

impl Settings {
    /// The defaults, overridden by `file`, overridden by `SPANSTREAM__SECTION__KEY` variables.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let table = file.map(sources::read_file).transpose()?.unwrap_or_default();
        Ok(Self::from_sources(table, sources::variables()?)?)
    }

    fn from_sources(mut table: toml::Table, variables: Vec<(String, String)>) -> Result<Self, UsageError> {
        for (name, value) in variables {
            sources::apply_variable(&mut table, &name, &value)?;
        }
        let settings = sources::parse(table).map_err(UsageError)?;
        settings.validate().map_err(|error| UsageError(format!("{error:#}")))?;
        Ok(settings)
    }

    fn validate(&self) -> Result<()> {
        self.kafka.validate()?;
        self.topics.validate()?;
        self.input.validate()?;
        self.store.validate()?;
        self.archive.validate()?;
        self.feedback.validate()?;
        self.http.validate()?;
        self.tagger.validate()?;
        self.model.validate()?;
        self.trainer.validate()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, variables: &[(&str, &str)]) -> Result<Settings, UsageError> {
        let variables = variables.iter().map(|(name, value)| (format!("SPANSTREAM__{name}"), value.to_string()));
        Settings::from_sources(sources::parse_toml(file).map_err(UsageError)?, variables.collect())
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
        assert_eq!(settings.kb.files, [Path::new("a.tsv"), Path::new("b.csv")]);
        assert_eq!(settings.http.listen, "");
        assert_eq!(load("", &[("KB__FILES", "['a,b.tsv']")]).unwrap().kb.files, [Path::new("a,b.tsv")]);
    }

    #[test]
    fn properties_come_quoted_dotted_or_from_variables() {
        let file =
            "[kafka.properties]\n'linger.ms' = 7\nsasl.username = 'file'\nenable.ssl.certificate.verification = true";
        let variables = [("KAFKA__PROPERTIES__SASL_USERNAME", "007"), ("KAFKA__PROPERTIES__LINGER_MS", "9")];
        let settings = load(file, &variables).unwrap();
        let expected = [("enable.ssl.certificate.verification", "true"), ("linger.ms", "9"), ("sasl.username", "007")];
        assert_eq!(settings.kafka.properties.iter().collect::<Vec<_>>(), expected);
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
            ("[topics]\ninput = '^all.*'", "topics.input"),
            ("[input]\ntext = 'text'", "input.text"),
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
    fn a_refusal_never_repeats_a_secret() {
        for file in [
            "[kafka.properties]\n'sasl.password' = 'hunter2",
            "[kafka.properties]\n'sasl.password' = ['hunter2']",
            "[kafka.properties]\n'sasl.pasword' = 'hunter2'",
            "[kafka.properties]\n'security.protocol' = 'hunter2'",
            "[kafka]\nproperties = 'sasl.password=hunter2'",
            "[store]\nmodels = 's3://me:hunter2@bucket'",
        ] {
            assert!(!refusal(file, &[]).contains("hunter2"), "{file}");
        }
    }
}
