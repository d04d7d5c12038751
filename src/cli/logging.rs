//! The log on standard error, as text or as JSON Lines.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use chrono::{SecondsFormat, Utc};
use serde::Serialize;
use tracing::field::Field;
use tracing::{Event, Level};
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormattedFields};
use tracing_subscriber::{EnvFilter, Registry};

use crate::settings::LogFormat;

pub const USUAL: &str = "warn,spanstream=info";

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// `RUST_LOG` overrides `filter`. Only the first call counts.
pub fn start(format: LogFormat, filter: &str) {
    if FORMAT.set(format).is_err() {
        return;
    }
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| filter.into());
    // The library would report a closed standard error there, and panic.
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    match format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => {
            log.with_ansi(false).event_format(JsonLines).init();
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
    }
}

/// The error that ends the program.
pub fn report(error: &anyhow::Error) {
    let line = match FORMAT.get() {
        // Not through the filter, which may let nothing pass.
        Some(LogFormat::Json) => Line::new(Level::ERROR, "spanstream", format!("{error:#}")).to_string(),
        _ => format!("error: {error:#}"),
    };
    // If nobody is reading, the exit status still tells.
    writeln!(io::stderr(), "{line}").ok();
}

#[derive(Serialize)]
struct Line {
    timestamp: String,
    level: &'static str,
    target: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<String>,
    message: String,
}

impl Line {
    fn new(level: Level, target: &str, message: String) -> Self {
        let timestamp = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
        Self { timestamp, level: level.as_str(), target: target.into(), role: None, message }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

/// The library's own format would bury the role in a span, under a key that it writes twice.
struct JsonLines;

impl FormatEvent<Registry, DefaultFields> for JsonLines {
    fn format_event(
        &self,
        context: &FmtContext<Registry, DefaultFields>,
        mut out: Writer,
        event: &Event,
    ) -> fmt::Result {
        let mut line = Line::new(*event.metadata().level(), event.metadata().target(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => line.message.insert_str(0, &format!("{value:?}")),
            // Of a library that uses the `log` crate.
            "log.target" => line.target = format!("{value:?}").trim_matches('"').into(),
            name if name.starts_with("log.") => {}
            name => line.message += &format!(" {name}={value:?}"),
        });
        let span = context.event_scope().into_iter().flatten().find(|span| span.name() == "role");
        line.role = span.and_then(|span| {
            let extensions = span.extensions();
            Some(extensions.get::<FormattedFields<DefaultFields>>()?.strip_prefix("name=")?.into())
        });
        writeln!(out, "{line}")
    }
}
