//! Steps a Gymnasium environment through the bridge, for `tests/bench/bridge.py`.
//!
//! `step PYTHON ID ENVIRONMENTS` prints an empty line when it is ready. Then it reads lines that each hold a number of
//! steps, and answers each with an empty line once every environment has taken that many.

use std::{env, error::Error, io, time::Duration};

use rljob_core::{env::Transitions, seed::Key, space::Space};
use rljob_envs::bridge::{self, EnvConfig, Provider};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [python, id, count] = &arguments[..] else { return Err("usage: step PYTHON ID ENVIRONMENTS".into()) };
    let config = EnvConfig {
        python: Some(python.clone()),
        provider: Provider::Gymnasium,
        id: Some(id.clone()),
        factory: None,
        kwargs: Default::default(),
        wrappers: Vec::new(),
        atari_preprocessing: true,
        expects_atari: false,
        normalizes_observations: true,
        uses_symlog: false,
        normalizes_returns: true,
        first_release: false,
        agent_package: None,
        keeps_terminal: false,
        env_steps: 0,
        pixels: None,
        info_keys: Vec::new(),
        video: None,
        paths: Vec::new(),
        step_timeout: Duration::from_secs(60),
        start_timeout: Duration::from_secs(300),
        max_restarts: 0,
    };
    let keys: Vec<_> = (0..count.parse()?).map(Key).collect();
    let mut env = bridge::start(&config, &keys, 1)?;
    let Space::Discrete(choices) = env.spaces().action else { return Err("the actions must be discrete".into()) };
    println!();
    for line in io::stdin().lines() {
        for step in 0..line?.parse::<usize>()? {
            // Allocate new buffers for each step, as an actor does.
            let (mut observations, mut transitions) = (Vec::new(), Transitions::default());
            env.step(0..keys.len(), &vec![(step % choices) as f32; keys.len()], &mut transitions)?;
            env.observe(0..keys.len(), &mut observations);
            std::hint::black_box((observations, transitions));
        }
        println!();
    }
    Ok(())
}
