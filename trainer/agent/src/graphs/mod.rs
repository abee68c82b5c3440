//! Replays work on a GPU as CUDA graphs, which saves launching each of its kernels.
//!
//! The first call with some shapes runs eagerly. The second captures a graph, and compares one replay with the eager
//! result. Later calls replay, and are compared again at growing intervals. If a capture fails or a replay differs, the
//! eager result stands, the user is warned, and all further calls are eager.

pub(crate) mod check;
mod inputs;
mod tensors;

use std::{any::Any, cell::RefCell, collections::HashMap};

use rljob_config::Settings;
use rljob_torch::{
    Optimization,
    graph::{Graph, GraphPool},
};
use tch::{Device, Kind, Tensor};

pub use self::tensors::{Tensors, share};
use self::{check::Comparison, inputs::InputBuffers, tensors::map_defined};
use crate::{
    backend::Backend,
    debug_counters,
    error::{AgentError, Result},
    fallbacks,
    state_dict::deep_copy,
};

/// Shapes beyond this many run eagerly. A rank's share of a minibatch, for one, has some dozens of sizes.
const MAX_GRAPHS: usize = 128;
/// The shapes that have run only once are forgotten when there are this many.
const MAX_SHAPES: usize = 4096;
/// A graph is compared with eager work in its first replay, and in each whose number is a power of this.
const CHECK_INTERVAL_FACTOR: u64 = 16;

/// Describes a piece of work to [`Graphs::run`].
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    pub name: &'static str,
    /// A number on the host that the work uses, and that takes few values. Each value gets a graph of its own.
    pub variant: usize,
    /// Every tensor that the work changes in place.
    pub state: &'a [&'a Tensor],
}

impl Work<'_> {
    /// Describes work that only returns its results.
    pub fn pure(name: &'static str) -> Self {
        Self { name, variant: 0, state: &[] }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Signature {
    name: &'static str,
    variant: usize,
    inputs: Vec<Option<(Kind, Vec<i64>)>>,
    state_addresses: Vec<usize>,
}

impl Signature {
    fn new(Work { name, variant, state }: Work<'_>, inputs: &impl Tensors) -> Self {
        let inputs =
            inputs.flatten().iter().map(|input| input.defined().then(|| (input.kind(), input.size()))).collect();
        Self { name, variant, inputs, state_addresses: state.iter().map(|tensor| tensor.data_ptr().addr()).collect() }
    }
}

struct Captured {
    graph: Graph,
    /// The tensors to which each replay writes its results.
    outputs: Box<dyn Any + Send>,
    replays: u64,
    next_check: u64,
}

impl Captured {
    fn replay<O: Tensors + 'static>(&mut self) -> Result<O> {
        self.replays += 1;
        self.graph.launch()?;
        map_defined(self.outputs.downcast_ref().expect("a piece of work has one type of output"), deep_copy)
    }
}

struct Cache {
    device: Device,
    /// A signature that has run only once has no graph.
    graphs: HashMap<Signature, Option<Captured>>,
    graph_count: usize,
    inputs: InputBuffers,
    /// It is declared last, so that it outlives the graphs.
    pool: Option<GraphPool>,
}

/// The graphs of one model. They share memory, so only one thread at a time may use them.
pub struct Graphs(RefCell<Option<Cache>>);

impl std::fmt::Debug for Graphs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Graphs")
    }
}

impl Graphs {
    /// A user's encoder always runs eagerly, since its code may draw random numbers or branch on values.
    pub fn new(settings: &Settings, Backend { device, graphs, .. }: Backend) -> Self {
        let is_used =
            graphs && device.is_cuda() && settings.model.encoder_file.is_none() && Optimization::Graphs.is_enabled();
        let cache = || Cache { device, graphs: HashMap::new(), graph_count: 0, inputs: Default::default(), pool: None };
        Self(RefCell::new(is_used.then(cache)))
    }

    pub fn is_enabled(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Lets go of the latest inputs, which are otherwise held until the next call. Call it if they are large.
    pub fn release_inputs(&self) {
        self.0.borrow_mut().iter_mut().for_each(|cache| cache.inputs.release());
    }

    /// Returns `compute(inputs)`. On a CPU that is all that it does.
    ///
    /// A replay does not call `compute`, and repeats its operations on the same addresses. So `compute` must get every
    /// number that changes between calls as a tensor in `inputs`, must not copy to or from the host, and may otherwise
    /// use only tensors that live as long as this object, such as parameters. No input may later be changed in place.
    pub fn run<I: Tensors, O: Tensors + Send + 'static>(
        &self,
        work: Work<'_>,
        inputs: &I,
        mut compute: impl FnMut(&I) -> Result<O>,
    ) -> Result<O> {
        let mut enabled = self.0.borrow_mut();
        let Some(cache) = &mut *enabled else { return compute(inputs) };
        let signature = Signature::new(work, inputs);
        let mut captured = match cache.graphs.get_mut(&signature) {
            Some(Some(captured)) if captured.replays + 1 < captured.next_check => {
                cache.inputs.load(work.name, inputs)?;
                return captured.replay();
            }
            Some(entry)
                if entry.is_some() || (cache.graph_count < MAX_GRAPHS && fallbacks::has_spare_memory(cache.device)) =>
            {
                entry.take()
            }
            _ => {
                if cache.graphs.len() >= MAX_SHAPES {
                    cache.graphs.retain(|_, captured| captured.is_some());
                }
                cache.graphs.insert(signature, None);
                return compute(inputs);
            }
        };

        let before = copy_all(work.state)?;
        let expected = map_defined(&compute(inputs)?, |output| Ok(output.f_detach()?))?;
        let after = copy_all(work.state)?;
        let check = Check { work, before: &before, after: &after, expected: &expected };
        let verdict = cache.check(&mut captured, check, inputs, compute);
        restore(work.state, &after)?;
        match verdict {
            Ok(()) => _ = cache.graphs.insert(signature, captured),
            Err(cause) => {
                let cause = cause.lines().next().unwrap_or_default();
                let message = format!("{} goes on without them, which is slower: {cause}", work.name);
                fallbacks::report("CUDA graphs", message);
                drop(captured);
                *enabled = None;
            }
        }
        Ok(expected)
    }
}

/// What one eager call has done, which a replay must repeat.
struct Check<'a, O> {
    work: Work<'a>,
    /// Copies of the work's state.
    before: &'a [Tensor],
    after: &'a [Tensor],
    expected: &'a O,
}

impl Cache {
    /// Captures the graph if there is none yet, and replays it once. An error says why the graph cannot be used.
    fn check<I: Tensors, O: Tensors + Send + 'static>(
        &mut self,
        captured: &mut Option<Captured>,
        Check { work, before, after, expected }: Check<'_, O>,
        inputs: &I,
        compute: impl FnMut(&I) -> Result<O>,
    ) -> Result<(), String> {
        let inputs = self.inputs.load(work.name, inputs).map_err(|error| error.to_string())?;
        let captured = match captured {
            Some(captured) => captured,
            None => captured.insert(
                self.capture(&inputs, expected, compute).map_err(|error| format!("a capture failed: {error}"))?,
            ),
        };
        captured.next_check *= CHECK_INTERVAL_FACTOR;
        let mut compare = || {
            restore(work.state, before)?;
            let (expected, found) = (expected.flatten(), captured.replay::<O>()?.flatten());
            let outputs = expected.iter().zip(&found).filter(|(expected, _)| expected.defined());
            let outputs = outputs.map(|(expected, found)| Comparison { expected, found, before: None });
            let state = work.state.iter().zip(before).zip(after);
            let state = state.map(|((found, before), expected)| Comparison { expected, found, before: Some(before) });
            check::mismatch(outputs.chain(state))
        };
        if let Some(error) = compare().map_err(|error| format!("a replay failed: {error}"))? {
            return Err(format!("a replay differed from the eager result by {:.0}%", 100. * error));
        }
        if let Device::Cuda(index) = self.device {
            tracing::debug!(device = %format_args!("cuda:{index}"), work = work.name, "a graph matches the eager result");
        }
        Ok(())
    }

    fn capture<I: Tensors, O: Tensors + Send + 'static>(
        &mut self,
        inputs: &I,
        example: &O,
        mut compute: impl FnMut(&I) -> Result<O>,
    ) -> Result<Captured> {
        let pool = match &mut self.pool {
            Some(pool) => pool,
            None => self.pool.insert(GraphPool::new(self.device)?),
        };
        // These lie outside the pool, where another graph's intermediate values would overwrite them.
        let outputs = map_defined(example, |output| Ok(output.f_empty_like()?))?;
        let graph = pool.capture(|| {
            let results = compute(inputs)?.flatten();
            for (mut output, result) in outputs.flatten().into_iter().zip(results).filter(|(it, _)| it.defined()) {
                output.f_copy_(&result.f_detach()?)?;
            }
            Ok::<_, AgentError>(())
        })?;
        self.graph_count += 1;
        debug_counters::count_graph();
        Ok(Captured { graph, outputs: Box::new(outputs), replays: 0, next_check: 1 })
    }
}

fn copy_all(state: &[&Tensor]) -> Result<Vec<Tensor>> {
    state.iter().map(|tensor| deep_copy(tensor)).collect()
}

fn restore(state: &[&Tensor], copies: &[Tensor]) -> Result<()> {
    Ok(state.iter().zip(copies).try_for_each(|(tensor, copy)| tensor.shallow_clone().f_copy_(copy))?)
}
