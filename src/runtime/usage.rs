//! Wrong usage or settings.

use anyhow::{Result, ensure};

/// Names that are less alike than this are not offered.
const MIN_SIMILARITY: f64 = 0.7;

/// No retry can mend it, and the command line reports it with exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// The one of `known` that `wrong` is most like, if it is like any.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase().replace('-', "_");
    let similarity = |name: &str| strsim::jaro_winkler(&wrong, name);
    let best = known.into_iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)))?;
    (similarity(best) >= MIN_SIMILARITY).then_some(best)
}

/// For the setting `key`, which is a length of time.
pub fn check_seconds(key: &str, seconds: f64) -> Result<()> {
    const WEEK: f64 = 7.0 * 24.0 * 3600.0;
    ensure!(seconds > 0.0 && seconds <= WEEK, "{key} must be above 0 and at most {WEEK}, not {seconds}");
    Ok(())
}
