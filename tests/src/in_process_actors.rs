//! Many real actors inside the test process, each with its own connection to learner 0 of a [`TestWorkers`].

use std::{sync::Arc, thread};

use futures::future::try_join_all;
use rljob_actor::{Actor, StageTimer};
use rljob_config::worker::Addresses;
use rljob_core::seed::Key;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{runtime::Builder, sync::SetOnce};

use crate::workers::{TOKEN, TestWorkers, credentials};

/// Running actors. Dropping this tells them to leave.
pub struct InProcessActors {
    /// Each actor's counters.
    pub stats: Vec<Arc<StageTimer>>,
    shutdown: Arc<SetOnce<()>>,
}

impl Drop for InProcessActors {
    fn drop(&mut self) {
        self.shutdown.set(()).ok();
    }
}

/// Starts `count` actors, each with one group of four CartPole environments.
pub fn start(workers: &TestWorkers, count: u32) -> InProcessActors {
    let hard_limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard_limit, maximum: hard_limit })
        .expect("a soft limit can be raised");
    let build = |index: u32| {
        let key = Key(index.into());
        let timer = Arc::<StageTimer>::default();
        let env =
            rljob_envs::make("CartPole-v1", &[0, 1, 2, 3].map(|env| key.child(env))).expect("CartPole is built in");
        let actor = Actor {
            action_units: rljob_core::actions::ActionUnits::Normalized,
            index,
            learners: Addresses::Listed(vec![workers.address(0).into()]),
            credentials: credentials(TOKEN),
            unroll_length: 32,
            groups: vec![(env, key)],
            model: None,
            routing: rljob_actor::Routing::AnyGroup,
            evaluator: None,
            env_steps: 0,
            close_timeout: std::time::Duration::ZERO,
            timer: timer.clone(),
        };
        (actor, timer)
    };
    let (actors, stats): (Vec<_>, _) = (0..count).map(build).unzip();
    let handle = InProcessActors { stats, shutdown: Arc::default() };
    let shutdown = handle.shutdown.clone();
    let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
    thread::spawn(move || {
        runtime.block_on(try_join_all(actors.into_iter().map(|actor| actor.run(&shutdown)))).expect("no actor fails")
    });
    handle
}
