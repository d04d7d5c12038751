//! Passes librdkafka's reports to our log, under the caller's span and without a flood while a broker is down.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use tracing::{Span, debug, error, warn};

use super::login::Session;
use super::{Unreachable, topic_ids};
use crate::kafka::ErrorCode;
use crate::runtime::clock::Throttle;

pub struct Reporter {
    session: Arc<Session>,
    span: Span,
    connection_warning: Mutex<Throttle>,
    failure: Mutex<Option<Unreachable>>,
    lacks_topic_ids: AtomicBool,
}

impl Reporter {
    pub fn new(session: Arc<Session>) -> Self {
        Self {
            session,
            span: Span::current(),
            connection_warning: Mutex::new(Throttle::seconds(30)),
            failure: Mutex::default(),
            lacks_topic_ids: false.into(),
        }
    }

    pub fn has_topic_ids(&self) -> bool {
        !self.lacks_topic_ids.load(Relaxed)
    }

    /// The most telling of the failed connections that polling has brought since the last call.
    pub fn take_failure(&self, wanted: impl FnOnce(&Unreachable) -> bool) -> Option<Unreachable> {
        self.failure.lock().take_if(|failure| wanted(failure))
    }

    fn note_failure(&self, new: Unreachable) {
        self.session.note_failure(&new);
        let mut kept = self.failure.lock();
        if kept.as_ref().is_none_or(|kept| !kept.tells_more_than(&new)) {
            *kept = Some(new);
        }
    }

    fn may_warn_of_a_connection(&self) -> bool {
        !self.session.is_trial && self.connection_warning.lock().due()
    }

    fn is_worth_a_warning(&self, facility: &str) -> bool {
        match facility {
            // FAIL is noted, and most come again as errors. CONFWARN is about another kind of client's property.
            "FAIL" | "CONFWARN" => false,
            "SSL" => self.may_warn_of_a_connection(),
            _ => true,
        }
    }
}

impl ClientContext for Reporter {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "FAIL" && level as i32 <= RDKafkaLogLevel::Info as i32 {
            self.note_failure(Unreachable::from_log(message));
        }
        if facility == "APIVERSION" && topic_ids::shows_a_broker_without(message) {
            self.lacks_topic_ids.store(true, Relaxed);
        }
        let is_warning = level as i32 <= RDKafkaLogLevel::Warning as i32;
        if is_warning && facility == "OFFSET" && message.contains("out of range") {
            error!(parent: &self.span, "records were deleted before they were read, and are missing: {message}");
        } else if is_warning && self.is_worth_a_warning(facility) {
            warn!(target: "librdkafka", parent: &self.span, "{message}");
        } else {
            debug!(target: "librdkafka", parent: &self.span, "{facility} {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use ErrorCode::{AllBrokersDown, Authentication, BrokerTransportFailure, PartitionEOF, Resolve, SSL};
        let is_worth_a_warning = match error.rdkafka_error_code() {
            Some(PartitionEOF) => false,
            Some(AllBrokersDown | Authentication | BrokerTransportFailure | Resolve | SSL) => {
                self.may_warn_of_a_connection()
            }
            _ => true,
        };
        if is_worth_a_warning {
            warn!(target: "librdkafka", parent: &self.span, "{reason}");
        }
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        Ok(self.session.take_token()?)
    }
}
