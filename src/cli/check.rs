//! `spanstream check`: would `run` work with these settings?

use std::io::Write;

use anyhow::{Result, ensure};

use super::run::PipelineFlags;
use super::tagging::print;
use crate::cli::preflight::{self, Finding, Status};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pipeline: PipelineFlags,
    /// Print each finding as a line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { pipeline, json }: Args) -> Result<()> {
    let (mut failures, mut sections, mut printed) = (0, Vec::new(), Ok(true));
    let mut show = |text: String| {
        if printed.is_ok() {
            printed = print(|out| writeln!(out, "{text}"));
        }
    };
    preflight::run(&pipeline.settings()?, &pipeline.role, &mut |finding| {
        failures += usize::from(finding.status == Status::Failed);
        sections.extend(finding.settings.clone());
        show(if json { serde_json::json!(finding).to_string() } else { describe(finding) });
    });
    if !json && !sections.is_empty() {
        sections.extend(pipeline.as_sections());
        show(
            "\n# Suggested settings. Save them in a file for --config, in place of any sections of the same name."
                .into(),
        );
        sections.join("\n\n").lines().for_each(|line| show(super::inert(line).to_string()));
        show("# End of the suggested settings.\n".into());
    }
    ensure!(failures == 0, "{failures} of the checks failed");
    printed.map(drop)
}

fn describe(Finding { status, subject, message, mend, .. }: Finding) -> String {
    let status = match status {
        Status::Ok => "ok",
        Status::Warning => "warn",
        Status::Failed => "FAIL",
    };
    let mend = mend.map(|mend| format!("\n{:20} to mend it, {mend}", "")).unwrap_or_default();
    format!("{status:5} {subject:14} {}{mend}", super::inert(&message))
}
