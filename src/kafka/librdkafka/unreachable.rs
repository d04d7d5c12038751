//! Why no broker lets us in, and what to do about it.

const LOGIN_FAILED: &str = "sasl authentication error";
/// What librdkafka's report says, and the advice.
const REFUSALS: [(&[&str], &str); 10] = [
    (
        &["no token from the issuer"],
        "check sasl.oauthbearer.token.endpoint.url, the client's id, secret and scope, and for a private authority \
         https.ca.location",
    ),
    (&[Unreachable::TOKEN_REFUSED], "check sasl.oauthbearer.scope, and which issuer and audience the brokers expect"),
    (&[Unreachable::NO_IAM], "set AWS_PROFILE or AWS_ACCESS_KEY_ID, or give the pod, task or machine a role"),
    (&[Unreachable::IAM_REFUSED], "allow kafka-cluster:Connect in the IAM policy, and check the region and the clock"),
    (&["kafka.properties: "], "mend that property, or finish replacing its file"),
    (&[LOGIN_FAILED], "check sasl.username and sasl.password, and that the user has this mechanism"),
    (&["unsupported sasl mechanism"], "set sasl.mechanism to one that the broker supports"),
    (&["not valid in current sasl state"], "set security.protocol to SSL or PLAINTEXT, as this listener has no SASL"),
    (
        &["certificate verify failed"],
        "set ssl.ca.location to the authority that signed the brokers' certificates, and use a host name that they hold",
    ),
    (
        &["certificate required", "bad certificate", "certificate unknown", "certificate expired", "unknown ca"],
        "give a certificate that the brokers trust, with ssl.certificate.location and ssl.key.location",
    ),
];
/// The same for an address where nobody answers. That may be only one of a name's or a cluster's addresses.
const ABSENCES: [(&[&str], &str); 3] = [
    (&["failed to resolve"], "check the host names in kafka.brokers"),
    (&["connection refused"], "check the ports in kafka.brokers, and that the brokers are up"),
    (&["in state connect)"], "check kafka.brokers, and that no firewall is in the way"),
];
const ADVERTISED: &str = "check that this broker is up, and can be reached at the address in its advertised.listeners";
/// A broker hangs up without a word on a client of another protocol.
const OTHERWISE: &str =
    "check kafka.brokers, and that security.protocol is the listener's: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";

/// librdkafka's report of a connection that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub(super) String);

impl Unreachable {
    pub(super) const TOKEN_REFUSED: &str = "the brokers refuse the token";
    pub(super) const NO_IAM: &str = "no AWS credentials";
    pub(super) const IAM_REFUSED: &str = "the brokers refuse the AWS credentials";

    pub(super) fn from_log(line: &str) -> Self {
        let without_thread = line.strip_prefix("[thrd:").and_then(|rest| rest.split_once("]: "));
        Self(without_thread.map_or(line, |(_, report)| report).into())
    }

    pub fn advice(&self) -> &'static str {
        if self.0.contains("/bootstrap") || !self.is_absence() { self.usual_advice() } else { ADVERTISED }
    }

    /// For an address that a broker gave, and not the user.
    pub fn advice_if_advertised(&self) -> &'static str {
        if self.is_absence() { ADVERTISED } else { self.usual_advice() }
    }

    fn usual_advice(&self) -> &'static str {
        self.advice_among(&REFUSALS).or(self.advice_among(&ABSENCES)).unwrap_or(OTHERWISE)
    }

    /// Whether a broker has said no, so that waiting will not help.
    pub(super) fn is_refusal(&self) -> bool {
        self.advice_among(&REFUSALS).is_some()
    }

    /// Whether the credentials were judged. A hang-up during the login is reported in the same words.
    pub(super) fn is_refused_login(&self) -> bool {
        self.0.to_lowercase().contains(LOGIN_FAILED) && !self.is_hang_up_in_login()
    }

    pub(super) fn is_hang_up_in_login(&self) -> bool {
        self.0.contains("SaslAuthenticateRequest failed")
    }

    pub(super) fn is_absence(&self) -> bool {
        self.advice_among(&ABSENCES).is_some()
    }

    pub(super) fn tells_more_than(&self, other: &Self) -> bool {
        let rank = |report: &Self| (report.is_refusal(), !report.is_absence());
        rank(self) > rank(other)
    }

    fn advice_among(&self, known: &[(&[&str], &'static str)]) -> Option<&'static str> {
        let report = self.0.to_lowercase();
        known
            .iter()
            .find(|(signs, _)| signs.iter().any(|sign| report.contains(&sign.to_lowercase())))
            .map(|&(_, advice)| advice)
    }
}
