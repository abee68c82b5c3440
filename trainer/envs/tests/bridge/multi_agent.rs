//! PettingZoo's parallel API.

use rljob_core::env::Ending::{Absent, Continues, Terminated, Truncated};
use serde_json::json;

use super::*;

#[test]
fn agents_join_and_leave_within_an_episode_and_share_padded_spaces() {
    let env = &mut *start(&Recipe { provider: Provider::PettingZoo, ..recipe("shifts", json!({})) }, 1, 1);
    let row = |mask: [u8; 3], values: [f32; 2]| [&mask[..], values.map(f32::to_le_bytes).as_flattened()].concat();
    assert_eq!((env.count(), env.agents()), (2, 2));
    for _ in 0..2 {
        assert_eq!(observe(env)[..11], row([1, 1, 0], [1., 0.]));
        let first = step(env, &[1., 2.]);
        assert_eq!((first.rewards, first.endings), (vec![1., 0.], vec![Continues, Absent]));
        assert!(first.returns[0].is_nan());

        assert_eq!(observe(env), [row([1, 1, 0], [2., 0.]), row([1, 1, 1], [2., 2.])].concat());
        let second = step(env, &[1., 2.]);
        assert_eq!((second.endings, second.returns), (vec![Terminated, Continues], vec![2.]));

        let third = step(env, &[1., 2.]);
        assert_eq!((third.rewards, third.endings, third.returns[1]), (vec![0., 2.], vec![Absent, Truncated], 4.));
        assert_eq!(third.final_observations, row([1, 1, 1], [4., 4.]));
    }
}

#[test]
fn a_published_task_takes_its_arguments_and_reports_each_agents_return() {
    let spread = recipe("mpe2.simple_spread_v4", json!({"N": 4, "max_cycles": 5}));
    let env = &mut *start(&Recipe { provider: Provider::PettingZoo, ..spread }, 2, 2);
    let steps: Vec<_> = (0..5).map(|_| step(env, &[1.; 8])).collect();
    assert_eq!(steps[4].endings, [Truncated; 8]);
    for (member, total) in steps[4].returns.iter().enumerate() {
        let sum: f32 = steps.iter().map(|step| step.rewards[member]).sum();
        assert!(*total < 0. && (total - f64::from(sum)).abs() < 1e-4, "{total} {sum}");
    }
}

#[test]
fn returns_are_counted_beneath_the_wrappers() {
    let wrappers = vec![wrapper("shifts:Unpaid", json!({}))];
    let env = &mut *start(&Recipe { provider: Provider::PettingZoo, wrappers, ..recipe("shifts", json!({})) }, 1, 1);
    let steps: Vec<_> = (0..6).map(|_| step(env, &[1., 2.])).collect();
    assert!(steps.iter().all(|step| step.rewards == [0., 0.]));
    let returns = steps.iter().flat_map(|step| &step.returns).filter(|total| !total.is_nan());
    assert_eq!(returns.collect::<Vec<_>>(), [&2., &4., &2., &4.]);
}
