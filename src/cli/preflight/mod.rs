//! Tests all that a pipeline needs, and says how to mend what fails. It leaves no record and moves no offset.

mod cluster;
mod local;
mod records;
mod rights;

use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;

use crate::pipeline::Role;
use crate::settings::Settings;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// The pipeline runs, but perhaps not as it was meant to.
    Warning,
    Failed,
}

#[derive(Serialize)]
pub struct Finding {
    pub status: Status,
    pub subject: String,
    pub message: String,
    pub mend: Option<String>,
    /// A section in TOML, to use in place of the one that is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
}

/// Gives each finding to `on_finding` as it is made.
pub fn run(settings: &Settings, roles: &[Role], on_finding: &mut dyn FnMut(Finding)) {
    let config = Arc::new(settings.pipeline());
    let mut report = Report(on_finding);
    report.ok("settings", "every key is known");
    local::check(&config, roles, &mut report);
    let has_console = local::address(&settings.http, &mut report);
    cluster::check(&config, roles, has_console, &mut report);
}

struct Report<'a>(&'a mut dyn FnMut(Finding));

impl Report<'_> {
    fn add(&mut self, status: Status, subject: &str, message: impl Display, mend: Option<String>) {
        self.0(Finding { status, subject: subject.into(), message: format!("{message:#}"), mend, settings: None });
    }

    fn suggest(&mut self, subject: &str, message: String, settings: Option<String>) {
        self.0(Finding { status: Status::Ok, subject: subject.into(), message, mend: None, settings });
    }

    fn ok(&mut self, subject: &str, message: impl Display) {
        self.add(Status::Ok, subject, message, None);
    }

    fn warn(&mut self, subject: &str, message: impl Display, mend: impl Into<String>) {
        self.add(Status::Warning, subject, message, Some(mend.into()));
    }

    fn fail(&mut self, subject: &str, message: impl Display, mend: impl Into<String>) {
        self.add(Status::Failed, subject, message, Some(mend.into()));
    }

    fn outcome(&mut self, subject: &str, outcome: anyhow::Result<String>, mend: impl Into<String>) {
        match outcome {
            Ok(message) => self.ok(subject, message),
            Err(error) => self.fail(subject, error, mend),
        }
    }
}
