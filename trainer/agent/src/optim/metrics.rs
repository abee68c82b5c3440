//! Named sums over steps. They are all-reduced with the gradient, and reported as means.

use crate::error::{AgentError, Result};

/// A quantity that an algorithm sums over the steps of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metric {
    pub name: &'static str,
    /// For a term of the loss: how a message calls it, and which of the environment's values can make it non-finite.
    loss: Option<(&'static str, &'static str)>,
}

impl Metric {
    /// Marks a term of a loss that is only differentiated, such as one whose coefficient is a tensor.
    pub const UNREPORTED: Self = Self::statistic("unreported");

    /// A sum that is only reported.
    pub const fn statistic(name: &'static str) -> Self {
        Self { name, loss: None }
    }

    /// A term of the loss. If it is not finite, the step is skipped with a message from [`not_finite`].
    pub const fn loss(name: &'static str, description: &'static str, sources: &'static str) -> Self {
        Self { name, loss: Some((description, sources)) }
    }

    pub(super) fn is_loss(self) -> bool {
        self.loss.is_some()
    }

    /// Returns the position of this metric's sum. Panics if `metrics` does not list it.
    pub fn position_in(self, metrics: &[Self]) -> usize {
        metrics.iter().position(|metric| *metric == self).unwrap_or_else(|| panic!("{} is not declared", self.name))
    }
}

/// Returns the reason for a skipped update.
pub fn not_finite(what: &str, value: f64, sources: &str) -> String {
    format!(
        "{what} is not finite ({value}); check the environment's {sources} for NaN or huge values, or lower \
         training.learningRate"
    )
}

#[derive(Clone, Debug)]
pub struct MetricSums {
    metrics: &'static [Metric],
    sums: Vec<f64>,
    /// The number of steps that were summed over.
    pub steps: f64,
    /// The number of further steps that were padding.
    pub padding: f64,
}

impl MetricSums {
    /// `sums` has one value for each of `metrics`.
    pub fn new(metrics: &'static [Metric], sums: &[f64], steps: f64, padding: f64) -> Self {
        assert_eq!(metrics.len(), sums.len(), "each metric has a sum");
        Self { metrics, sums: sums.into(), steps, padding }
    }

    pub fn zeros(metrics: &'static [Metric]) -> Self {
        Self::new(metrics, &vec![0.; metrics.len()], 0., 0.)
    }

    /// Adds sums of the same metrics.
    pub fn add(&mut self, other: &Self) {
        self.sums.iter_mut().zip(&other.sums).for_each(|(sum, other)| *sum += other);
        self.steps += other.steps;
        self.padding += other.padding;
    }

    pub fn sum(&self, metric: Metric) -> f64 {
        self.sums[metric.position_in(self.metrics)]
    }

    pub fn mean(&self, metric: Metric) -> f64 {
        self.sum(metric) / self.steps
    }

    /// Returns the metric's name and mean, as an [`Update`](crate::Update) holds them.
    pub fn report(&self, metric: Metric) -> (String, f64) {
        (metric.name.into(), self.mean(metric))
    }

    /// Checks that the ranks together had `expected` steps, padding included.
    pub fn check_steps(&self, expected: usize) -> Result<()> {
        let found = self.steps + self.padding;
        if found == expected as f64 {
            return Ok(());
        }
        Err(AgentError::Input(format!("the ranks' shards hold {found} steps, but the batch has {expected}")))
    }

    /// Describes the first term of the loss that is not finite, if there is one.
    pub fn non_finite_loss(&self) -> Option<String> {
        let mut non_finite = self.metrics.iter().zip(&self.sums).filter(|(_, sum)| !sum.is_finite());
        non_finite
            .find_map(|(metric, &sum)| metric.loss.map(|(description, sources)| not_finite(description, sum, sources)))
    }
}
