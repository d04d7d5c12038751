//! Waits for a bucket's answer, and asks again if none comes.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::runtime::{Builder, Runtime};

use crate::runtime::health;

/// For each attempt. The first is short, so that a lease outlasts a renewal that hangs. The last has room for
/// the many pages of a long listing.
const TIMEOUTS: [Duration; 3] = [Duration::from_secs(3), Duration::from_secs(6), LONGEST_ATTEMPT];
/// A request gets longer for what it sends or receives, at this rate.
const BYTES_PER_SECOND: u64 = 512 << 10;
const LONGEST_ATTEMPT: Duration = Duration::from_secs(60);

/// Of its own, since callers are plain threads that may outlive any other.
static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("store").enable_all().build());

/// For a request that moves about `bytes`, and that may be sent twice.
pub fn repeatable<T, F: Future<Output = object_store::Result<T>>>(bytes: u64, request: impl Fn() -> F) -> Result<T> {
    for timeout in TIMEOUTS {
        let timeout = LONGEST_ATTEMPT.min(timeout + Duration::from_secs(bytes / BYTES_PER_SECOND));
        if let Some(answer) = attempt(timeout, request())? {
            return Ok(answer);
        }
    }
    bail!("the store has not answered {} requests in a row", TIMEOUTS.len())
}

/// For one that cannot be.
pub fn once<T>(request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
    attempt(LONGEST_ATTEMPT, request)?.ok_or_else(|| anyhow!("the store does not answer"))
}

fn attempt<T>(timeout: Duration, request: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
    let runtime = RUNTIME.as_ref().map_err(|error| anyhow!("cannot start a thread: {error}"))?;
    let answer = runtime.block_on(async { tokio::time::timeout(timeout, request).await });
    health::beat();
    answer.ok().transpose().map_err(|error| {
        let mut message = error.to_string();
        let cause = anyhow::Error::from(error).root_cause().to_string();
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
        anyhow!(without_echo(&message))
    })
}

/// After its message, S3's refusal may echo the request, session token and all.
fn without_echo(refusal: &str) -> String {
    refusal.split("</Message>").next().unwrap_or_default().replace('\n', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_cut_before_it_echoes_the_request() {
        let refusal = "403: <Code>SignatureDoesNotMatch</Code><Message>No</Message><CanonicalRequest>token:secret";
        assert_eq!(without_echo(refusal), "403: <Code>SignatureDoesNotMatch</Code><Message>No");
    }
}
