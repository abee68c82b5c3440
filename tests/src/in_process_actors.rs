//! Many real actors in this process, each with a connection of its own to a crew's learner.

use std::{sync::Arc, thread};

use futures::future::try_join_all;
use rljob_actor::{Actor, Timesheet};
use rljob_core::seed::Key;
use rljob_proto::auth::Token;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{runtime::Builder, sync::SetOnce};

use crate::workers::{Crew, TOKEN};

/// Dropping it has the actors leave.
pub struct Crowd {
    pub actors: Vec<Arc<Timesheet>>,
    leaving: Arc<SetOnce<()>>,
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.leaving.set(()).ok();
    }
}

/// Each actor has one group of four CartPoles.
pub fn start(crew: &Crew, count: u32) -> Crowd {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).expect("a soft limit can be raised");
    let start = |index: u32| {
        let (key, timesheet) = (Key(index.into()), Arc::<Timesheet>::default());
        let env = rljob_envs::make("CartPole-v1", &[0, 1, 2, 3].map(|env| key.child(env))).expect("it is built in");
        let actor = Actor {
            index,
            learners: vec![crew.address(0).into()],
            token: Token::new(TOKEN).expect("it is valid"),
            unroll_length: 32,
            groups: vec![(env, key)],
            model: None,
            lockstep: false,
            evaluator: None,
            env_steps: 0,
            close_timeout: std::time::Duration::ZERO,
            timesheet: timesheet.clone(),
        };
        (actor, timesheet)
    };
    let (all, actors): (Vec<_>, _) = (0..count).map(start).unzip();
    let crowd = Crowd { actors, leaving: Arc::default() };
    let (leaving, runtime) =
        (crowd.leaving.clone(), Builder::new_current_thread().enable_all().build().expect("a runtime"));
    thread::spawn(move || {
        runtime.block_on(try_join_all(all.into_iter().map(|actor| actor.run(&leaving)))).expect("all are served")
    });
    crowd
}
