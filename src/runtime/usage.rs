//! Wrong usage or settings, which the command line reports with exit status 2, and which no retry can mend.

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);
