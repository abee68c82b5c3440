//! The optimizations for GPUs that a variable can turn off, to time them or to rule them out as the cause of a fault.

use std::{env, sync::OnceLock};

use rljob_config::worker::DISABLE_VAR;

use crate::error::GpuError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Optimization {
    /// Updates and inference are replayed as CUDA graphs.
    Graphs,
    /// Recurrent layers run whole sequences with cuDNN.
    CudnnRnn,
    /// Uploaded frames stay on the GPU for later steps and for training.
    FrameCache,
    /// The GPU clips and checks each of PPO's steps, so the host waits once in an update.
    QueuedSteps,
}

const NAMES: [(&str, Optimization); 4] = [
    ("graphs", Optimization::Graphs),
    ("cudnn-rnn", Optimization::CudnnRnn),
    ("frame-cache", Optimization::FrameCache),
    ("queued-steps", Optimization::QueuedSteps),
];

static DISABLED: OnceLock<Vec<Optimization>> = OnceLock::new();

impl Optimization {
    pub fn is_enabled(self) -> bool {
        DISABLED.get().is_none_or(|disabled| !disabled.contains(&self))
    }
}

/// Reads the variable. cuDNN does not promise that its recurrent kernels are deterministic.
pub fn configure(deterministic: bool) -> Result<(), GpuError> {
    let mut disabled = parse(&env::var(DISABLE_VAR).unwrap_or_default())?;
    disabled.extend(deterministic.then_some(Optimization::CudnnRnn));
    DISABLED.set(disabled).ok();
    Ok(())
}

fn parse(list: &str) -> Result<Vec<Optimization>, GpuError> {
    let find = |name: &str| {
        NAMES.iter().find(|(known, _)| *known == name).map(|(_, optimization)| *optimization).ok_or_else(|| {
            let known = NAMES.map(|(name, _)| name).join(", ");
            GpuError::Variable(format!("{DISABLE_VAR} has {name:?}; separate any of these by commas: {known}"))
        })
    };
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(find).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_takes_spaces_and_refuses_an_unknown_name() {
        assert_eq!(parse(" graphs, frame-cache,"), Ok(vec![Optimization::Graphs, Optimization::FrameCache]));
        assert_eq!(parse(""), Ok(vec![]));
        assert!(parse("graph").unwrap_err().to_string().contains("RLJOB_DISABLE has \"graph\"; separate any"));
    }
}
