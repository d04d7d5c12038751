//! The log on standard error, as text or as JSON Lines.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use tracing_subscriber::EnvFilter;

use crate::settings::LogFormat;

pub const USUAL: &str = "warn,spanstream=info";

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// `RUST_LOG` overrides `filter`. Only the first call counts.
pub fn start(format: LogFormat, filter: &str) {
    if FORMAT.set(format).is_err() {
        return;
    }
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| filter.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    match format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => {
            log.json().flatten_event(true).with_span_list(false).init();
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
    }
}

/// The error that ends the program.
pub fn report(error: &anyhow::Error) {
    match FORMAT.get() {
        Some(LogFormat::Json) => tracing::error!("{error:#}"),
        _ => eprintln!("error: {error:#}"),
    }
}
