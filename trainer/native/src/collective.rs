//! Lends a rank's collective to Python for the length of one call. `Collective` in `rljob/collective.py` has its types.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use pyo3::{exceptions::PyRuntimeError, prelude::*};
use rljob_agent::error::Result;
use rljob_core::seed::Key;
use rljob_torch::{Collective, CollectiveError};

use crate::{dlpack, interpreter};

/// A pointer for the closure that runs without the interpreter's lock. It never leaves its thread.
struct Lent(NonNull<dyn Collective>);

// SAFETY: `Python::detach` runs its closure on the calling thread.
unsafe impl Send for Lent {}

#[pyclass(unsendable)]
struct PythonCollective {
    /// It is `None` once the call has returned.
    ranks: Option<NonNull<dyn Collective>>,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    size: usize,
    minibatches: Key,
    /// The first failure, which ends the update even if the user's code catches the exception.
    failure: Option<CollectiveError>,
}

/// Calls `work` with a Python object that stands for `ranks`. `minibatches` is the key of its permutations.
pub fn lend<T>(
    ranks: &mut dyn Collective,
    minibatches: Key,
    work: impl for<'py> FnOnce(Python<'py>, &Bound<'py, PyAny>) -> PyResult<T>,
) -> Result<T> {
    let (rank, size) = (ranks.rank(), ranks.size());
    // SAFETY: this only erases the lifetime, and the pointer is taken back before this function returns.
    let ranks = unsafe { std::mem::transmute::<NonNull<dyn Collective + '_>, NonNull<dyn Collective>>(ranks.into()) };
    let result = interpreter::call(|py| {
        let lent = Bound::new(py, PythonCollective { ranks: Some(ranks), rank, size, minibatches, failure: None })?;
        let result = work(py, lent.as_any());
        let mut lent = lent.borrow_mut();
        lent.ranks = None;
        lent.failure.take().map_or_else(|| result.map(Ok), |failure| Ok(Err(failure)))
    });
    Ok(result??)
}

impl PythonCollective {
    /// Runs an operation without the interpreter's lock, so that inference goes on while this rank waits.
    fn run<T: Send>(
        &mut self,
        py: Python<'_>,
        operation: impl FnOnce(&mut dyn Collective) -> Result<T, CollectiveError> + Send,
    ) -> PyResult<T> {
        let Some(ranks) = self.ranks.filter(|_| self.failure.is_none()).map(Lent) else {
            return Err(PyRuntimeError::new_err("`ranks` can be used only during the update that it was passed to"));
        };
        let result = py.detach(move || {
            let mut ranks = { ranks }.0;
            // SAFETY: `lend` holds the only borrow of the collective, and `&mut self` rules out a second use at once.
            operation(unsafe { ranks.as_mut() })
        });
        result.map_err(|failure| {
            let error = PyRuntimeError::new_err(format!("contact with another rank was lost: {failure}"));
            self.failure = Some(failure);
            error
        })
    }
}

#[pymethods]
impl PythonCollective {
    fn all_reduce(&mut self, tensor: &Bound<'_, PyAny>) -> PyResult<()> {
        let mut shared = dlpack::from_python(tensor)?;
        self.run(tensor.py(), move |ranks| ranks.all_reduce(&mut shared))
    }

    fn broadcast(&mut self, tensor: &Bound<'_, PyAny>, root: usize) -> PyResult<()> {
        let mut shared = dlpack::from_python(tensor)?;
        self.run(tensor.py(), move |ranks| ranks.broadcast(&mut shared, root))
    }

    fn sum(&mut self, py: Python<'_>, mut values: Vec<f64>) -> PyResult<Vec<f64>> {
        self.run(py, |ranks| ranks.sum(&mut values))?;
        Ok(values)
    }

    fn broadcast_text(&mut self, py: Python<'_>, text: &str, root: usize) -> PyResult<String> {
        Ok(String::from_utf8(self.run(py, |ranks| ranks.broadcast_bytes(text.as_bytes(), root))?)?)
    }

    /// Waits until every rank has finished its last operation, before all of them fail.
    fn final_barrier(&mut self, py: Python<'_>) -> PyResult<()> {
        self.run(py, |ranks| {
            ranks.final_barrier();
            Ok(())
        })
    }

    /// Returns this update's permutation number `index` of `count` items. Native PPO draws the same ones.
    fn permutation<'py>(&self, py: Python<'py>, index: u64, count: usize) -> PyResult<Bound<'py, PyAny>> {
        let order: Vec<_> =
            self.minibatches.child(index).rng().permutation(count).iter().map(|&at| at as i64).collect();
        dlpack::to_python(py, &tch::Tensor::from_slice(&order))
    }
}
