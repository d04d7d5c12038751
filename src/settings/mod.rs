//! Settings from a file and the environment.

/// Wrong usage or settings, which the command line reports with exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);
