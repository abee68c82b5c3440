//! What a rank does in one generation of the collective: it gets the same state as the other ranks
//! ([`StateSync`]), and then makes updates until the job stops ([`TrainingLoop`]).

mod batch_source;
mod best_state;
mod final_save;
mod illustrations;
mod initial_state;
mod memory_trial;
mod progress;
mod resume;
mod scatter;
mod shared_memory;
mod splitter;
mod stage_times;
mod state;
mod stop;
mod sync_state;
mod sync_step;
mod training_loop;

pub use self::{
    batch_source::BatchSource,
    best_state::BestStateSelector,
    memory_trial::MemoryTrial,
    scatter::BatchScatter,
    shared_memory::{SharedMemoryReader, SharedMemoryWriter},
    state::{RecoveryState, TrainingState},
    sync_state::StateSync,
    sync_step::{SYNC_INTERVAL, all_ready},
    training_loop::TrainingLoop,
};
