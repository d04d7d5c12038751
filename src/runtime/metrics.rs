//! Every Prometheus metric. `docs/metrics.md` lists them.
//!
//! A label's values are few and our own: never a text or a name. Types are the exception, and are limited.

use std::collections::HashSet;
use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new().expect("the names are valid and distinct"));

const MOST_TYPES: usize = 256;
const SECONDS: [f64; 14] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 1800.0];

pub struct Metrics {
    registry: Registry,
    pub pipeline: IntGaugeVec,
    pub ready: IntGaugeVec,
    pub failures: IntCounterVec,
    pub lag: IntGaugeVec,
    pub results: IntCounter,
    pub entities: IntCounterVec,
    entities_by_type: IntCounterVec,
    counted_types: Mutex<HashSet<String>>,
    pub delay: Histogram,
    pub batch_time: Histogram,
    pub dead_letters: IntCounterVec,
    pub model: IntGaugeVec,
    pub model_failures: IntCounter,
    pub quality: IntGaugeVec,
    pub overloaded: IntGauge,
    pub cores_needed: Gauge,
    pub kb: IntGaugeVec,
    pub kb_names: IntGauge,
    pub kb_broken: IntGaugeVec,
    pub unreadable: IntGaugeVec,
    pub store_unreadable: IntGaugeVec,
    pub archived: IntCounterVec,
    pub training: IntGauge,
    pub rounds: IntCounter,
    pub round_loss: Gauge,
    pub published: IntCounter,
    pub rollbacks: IntCounter,
    pub users: IntGaugeVec,
    pub lowest_trust: Gauge,
    pub estimated_acceptance: GaugeVec,
    pub answers: IntCounterVec,
    pub answers_waiting: IntGauge,
    pub joins_missed: IntCounter,
    pub requests: IntCounterVec,
}

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        fn add<M: Collector + Clone + 'static>(to: &Registry, metric: prometheus::Result<M>) -> prometheus::Result<M> {
            metric.and_then(|metric| to.register(Box::new(metric.clone())).map(|()| metric))
        }
        let registry = Registry::new_custom(Some("spanstream".into()), None)?;
        let counter = |name, help| add(&registry, IntCounter::new(name, help));
        let counters = |name, labels, help| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name, help| add(&registry, IntGauge::new(name, help));
        let gauges = |name, labels, help| add(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let seconds =
            |name, help| add(&registry, Histogram::with_opts(HistogramOpts::new(name, help).buckets(SECONDS.into())));
        let acceptance = Opts::new("model_acceptance_ratio", "The gate's estimate for the latest published model.");
        let answers = counters("answers_total", &["outcome"], "Answers that the trainer has joined to their results.")?;
        // From zero, or the share of those accepted would have no value just when none is.
        for outcome in ["accepted", "rejected"] {
            answers.get_metric_with_label_values(&[outcome])?;
        }
        let lowest_trust = Gauge::new("lowest_trust_ratio", "The least trust in a user who is not set aside.");
        let lowest_trust = add(&registry, lowest_trust)?;
        lowest_trust.set(1.0);
        Ok(Self {
            pipeline: gauges("pipeline_info", &["pipeline", "tags"], "1 for the pipeline of this process.")?,
            ready: gauges("ready", &["part"], "1 if this part of the process is ready.")?,
            failures: counters("restarts_total", &["role"], "Faults after which a role began again from its commit.")?,
            lag: gauges("lag_records", &["role", "topic"], "Offsets that the role's whole group has yet to commit.")?,
            results: counter("results_total", "Results committed.")?,
            entities: counters("entities_total", &["origin"], "Entities in those results.")?,
            entities_by_type: counters("entities_by_type_total", &["type"], "The same, by their types.")?,
            counted_types: Mutex::default(),
            delay: seconds("result_delay_seconds", "From an input's timestamp to its result's commit.")?,
            batch_time: seconds("batch_seconds", "Time to tag one batch.")?,
            dead_letters: counters("dead_letters_total", &["role", "reason"], "Dead letters committed.")?,
            model: gauges("model_info", &["version"], "1 for the model that tags.")?,
            model_failures: counter("model_load_failures_total", "Versions that the tagger could not load.")?,
            quality: gauges("quality_info", &["quality"], "1 for what the tagger tags with.")?,
            overloaded: gauge("overloaded", "1 while the input is too fast for the tagger's best quality.")?,
            cores_needed: add(&registry, Gauge::new("cores_needed", "For this tagger's input, at its best quality."))?,
            // Not `kb_`, which Prometheus's linter takes for kilobytes.
            kb: gauges("list_info", &["version"], "1 for the knowledge base in use.")?,
            kb_names: gauge("list_names", "Names in it.")?,
            kb_broken: gauges(
                "list_broken",
                &["source"],
                "Files, or keys of the topic, whose latest edit is refused.",
            )?,
            unreadable: gauges("topic_unreadable", &["topic"], "1 while the kb or corrections topic is not followed.")?,
            store_unreadable: gauges(
                "store_unreadable",
                &["store"],
                "1 while the models, or the checkpoint, cannot be read.",
            )?,
            archived: counters("archived_total", &["topic"], "Results and answers written to the archive.")?,
            training: gauge("trainer_active", "1 if this process's trainer holds the model store.")?,
            rounds: counter("windows_total", "Training windows learned.")?,
            round_loss: add(&registry, Gauge::new("window_loss", "The latest window's mean loss."))?,
            published: counter("models_published_total", "Versions that passed the gate.")?,
            rollbacks: counter("rollbacks_total", "Versions that proved worse, and that the trainer went back from.")?,
            users: gauges("users", &["trust"], "Users whose answers the trainer holds.")?,
            lowest_trust,
            estimated_acceptance: add(&registry, GaugeVec::new(acceptance, &["estimate"]))?,
            answers,
            answers_waiting: gauge("answers_waiting", "Answers that wait for their result or for the model.")?,
            joins_missed: counter("joins_missed_total", "Answers whose result or entity was never found.")?,
            requests: counters("http_requests_total", &["status"], "Requests to the API and the console.")?,
            registry: registry.clone(),
        })
    }

    pub fn count_type(&self, name: &str, entities: u64) {
        let mut counted = self.counted_types.lock();
        if !counted.contains(name) && counted.len() < MOST_TYPES {
            counted.insert(name.into());
        }
        self.entities_by_type
            .with_label_values(&[if counted.contains(name) { name } else { "(others)" }])
            .inc_by(entities);
    }

    pub fn has_a_broken_list(&self) -> bool {
        self.kb_broken
            .collect()
            .iter()
            .flat_map(|family| family.get_metric())
            .any(|one| one.get_gauge().get_value() > 0.0)
    }

    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

/// Makes `version`, if there is one, the only one that an `_info` metric has.
pub fn set_version(info: &IntGaugeVec, version: Option<&str>) {
    info.reset();
    if let Some(version) = version {
        info.with_label_values(&[version]).set(1);
    }
}
