//! What librdkafka tells a producer.

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};

use super::client::Reporter;

/// Notes which records of the batch were not delivered.
pub struct Deliveries {
    pub reporter: Reporter,
    failures: Mutex<Vec<(usize, RDKafkaErrorCode)>>,
}

impl Deliveries {
    pub fn new() -> Self {
        Self { reporter: Reporter::new(), failures: Mutex::default() }
    }

    pub fn first_failure(&self) -> Option<RDKafkaErrorCode> {
        self.failures.lock().first().map(|&(_, code)| code)
    }

    pub fn take_failures(&self) -> Vec<(usize, RDKafkaErrorCode)> {
        std::mem::take(&mut self.failures.lock())
    }

    pub fn failed(&self, index: usize, error: &KafkaError) {
        let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown);
        self.failures.lock().push((index, code));
    }
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.reporter.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.reporter.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, outcome: &DeliveryResult, index: usize) {
        if let Err((error, _)) = outcome {
            self.failed(index, error);
        }
    }
}
