//! Sums over steps that ranks add up along with their gradients, and the metrics made from them.

use std::ops::{Index, IndexMut};

use tch::{Device, Kind, Tensor};

use crate::{
    error::{AgentError, Result},
    normaliser::Sums,
    returns::{Estimates, Steps},
};

#[derive(Clone, Copy, Debug)]
pub enum Figure {
    /// Those that are present.
    Steps,
    Absent,
    PolicyLoss,
    ValueLoss,
    Entropy,
    Kl,
    Clipped,
    ApproxKl,
    Targets,
    SquaredTargets,
    Errors,
    SquaredErrors,
}

/// The figures from [`Figure::ApproxKl`] on, in f64 on the device.
#[derive(Debug)]
pub struct Moments(pub Tensor);

impl Moments {
    pub const SIZE: usize = Figures::SIZE - Figure::ApproxKl as usize;

    pub fn new(device: Device) -> Result<Self> {
        Ok(Self(Tensor::f_zeros([Self::SIZE as i64], (Kind::Double, device))?))
    }

    pub fn record(&mut self, steps: &Steps, Estimates { targets, errors, .. }: &Estimates) -> Result<()> {
        let divergence = steps.log_ratios.f_expm1()?.f_sub_(&steps.log_ratios)?;
        let rows = [&divergence, targets, &targets.f_square()?, errors, &errors.f_square()?];
        drop(self.0.f_add_(&Tensor::f_stack(&rows, 0)?.f_sum_dim_intlist(1, false, None)?)?);
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures(pub [f64; Self::SIZE]);

impl Figures {
    pub const SIZE: usize = Figure::SquaredErrors as usize + 1;

    /// Those of some present steps, from their [`Moments`].
    pub fn of(steps: usize, moments: &[f64]) -> Self {
        let mut figures = Self::default();
        figures[Figure::Steps] = steps as f64;
        figures.0[Self::SIZE - Moments::SIZE..].copy_from_slice(moments);
        figures
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, other)| *sum += other);
    }

    pub fn mean(&self, figure: Figure) -> f64 {
        self[figure] / self[Figure::Steps]
    }

    pub fn targets(&self) -> Sums {
        Sums { count: self[Figure::Steps], values: self[Figure::Targets], squares: self[Figure::SquaredTargets] }
    }

    /// The share of the targets' variance that the value function accounts for.
    pub fn explained_variance(&self) -> f64 {
        let errors = Sums { values: self[Figure::Errors], squares: self[Figure::SquaredErrors], ..self.targets() };
        1. - errors.variance() / self.targets().variance()
    }

    pub fn check_steps(&self, expected: usize) -> Result<()> {
        let found = self[Figure::Steps] + self[Figure::Absent];
        if found == expected as f64 {
            return Ok(());
        }
        Err(AgentError::Input(format!("the ranks brought {found} steps where {expected} were expected")))
    }

    /// Why these are not fit to train on, if they are not.
    pub fn fault(&self) -> Option<String> {
        let terms = [
            (Figure::Entropy, "the policy's entropy", "observations"),
            (Figure::ValueLoss, "the value loss", "rewards and observations"),
            (Figure::PolicyLoss, "the policy loss", "rewards and observations"),
            (Figure::Kl, "the KL penalty", "observations"),
        ];
        let (figure, term, sources) = terms.into_iter().find(|term| !self[term.0].is_finite())?;
        Some(not_finite(term, self[figure], sources))
    }
}

/// The cause of a skipped update.
pub fn not_finite(what: &str, value: f64, sources: &str) -> String {
    format!(
        "{what} is not finite ({value}); check the environment's {sources} for NaN or huge values, or lower \
         training.learningRate"
    )
}

impl Index<Figure> for Figures {
    type Output = f64;

    fn index(&self, figure: Figure) -> &f64 {
        &self.0[figure as usize]
    }
}

impl IndexMut<Figure> for Figures {
    fn index_mut(&mut self, figure: Figure) -> &mut f64 {
        &mut self.0[figure as usize]
    }
}
