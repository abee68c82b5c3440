//! How the runner chooses the members of the next view.

use crate::View;

/// What the runner knows of a learner's newest attempt. It may be out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Learner {
    /// The attempt that runs, or else the one that will start next.
    pub attempt: u32,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Health {
    /// The attempt has not started.
    Absent,
    /// The attempt runs, and has not been asked yet.
    Unknown,
    /// The attempt is starting, leaving or out of reach. It may have a state, and may even be training.
    Unavailable,
    Ready {
        /// The view in which the learner last adopted a state, or 0.
        state_view: u32,
        /// Whether it has waited long enough to start a job without the learners that are missing.
        has_waited: bool,
    },
}

/// The numbers of learners in a job's spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    pub replicas: u32,
    pub min_replicas: u32,
}

/// Returns the view that follows `view`, or `None` if that one still holds. `learners` has an entry for every index in
/// `view` and below `size.replicas`.
pub fn next_view(view: &View, size: Size, learners: &[Learner]) -> Option<View> {
    let members = choose_members(view, size, learners);
    let keeps = |&index: &u32| view.includes(index, learners[index as usize].attempt);
    if size.replicas == view.replicas && members.iter().copied().eq(view.members()) && members.iter().all(keeps) {
        return None;
    }
    let number = view.number + 1;
    let mut member_since = vec![0; learners.len()];
    for index in &members {
        member_since[*index as usize] = if keeps(index) { view.since(*index) } else { number };
    }
    // A learner that is added or removed is not restarted. Losing a member's state counts even so, because the count orders
    // reports when the job goes back to a checkpoint.
    let may_lose_state = !(0..).zip(learners).any(|(index, &learner)| has_state(view, index, learner));
    let counts = |index| index < view.replicas.min(size.replicas) || (may_lose_state && view.since(index) > 0);
    let continuing = (0..).zip(learners).filter(|&(index, _)| counts(index));
    let restarts: u32 = continuing.map(|(index, learner)| learner.attempt.saturating_sub(view.attempt(index))).sum();
    Some(View {
        number,
        replicas: size.replicas,
        attempts: learners.iter().map(|learner| learner.attempt).collect(),
        member_since,
        restarts: view.restarts + u64::from(restarts),
    })
}

fn choose_members(view: &View, size: Size, learners: &[Learner]) -> Vec<u32> {
    let those = |test: &dyn Fn(u32, Learner) -> bool| -> Vec<u32> {
        (0..).zip(learners).filter(|&(index, &learner)| test(index, learner)).map(|(index, _)| index).collect()
    };
    let present = those(&|index, Learner { attempt, health }| match health {
        Health::Ready { .. } => index < size.replicas || view.includes(index, attempt),
        Health::Unknown => view.includes(index, attempt),
        Health::Absent | Health::Unavailable => false,
    });
    let drops_nobody = view.size() > 0
        && view
            .members()
            .all(|index| present.contains(&index) && view.includes(index, learners[index as usize].attempt));
    let keeps_the_state = !those(&|index, learner| has_state(view, index, learner)).is_empty();
    // No member that is left out can have a state, so the job loses nothing by starting from storage.
    let may_start = those(&|index, it| it.health == Health::Unavailable && view.includes(index, it.attempt)).is_empty()
        && present
            .iter()
            .any(|&index| matches!(learners[index as usize].health, Health::Ready { has_waited: true, .. }));
    if present.len() >= size.min_replicas as usize && (drops_nobody || keeps_the_state || may_start) {
        return present;
    }
    // Otherwise the job waits for all of its learners. They need no word from the runner to form this view, since each
    // start of a learner brings it along.
    those(&|index, learner| index < size.replicas || may_have_state(view, index, learner))
}

/// Returns whether the learner is known to have every reported update.
pub fn has_state(view: &View, index: u32, Learner { attempt, health }: Learner) -> bool {
    view.includes(index, attempt)
        && matches!(health, Health::Ready { state_view, .. } if view.is_current(index, state_view))
}

fn may_have_state(view: &View, index: u32, Learner { attempt, health }: Learner) -> bool {
    view.includes(index, attempt) && health != Health::Absent
}

/// Returns how many learners, from index 0, must be left running so that the job keeps its state. A runner stops the
/// learners beyond both this number and `replicas`.
pub fn learners_to_keep(view: &View, learners: &[Learner]) -> u32 {
    let indexed = || (0..).zip(learners.iter().copied());
    let in_doubt = |&(index, learner): &(u32, Learner)| {
        may_have_state(view, index, learner) && !matches!(learner.health, Health::Ready { .. })
    };
    let holder = indexed().find(|&(index, learner)| has_state(view, index, learner));
    holder.or_else(|| indexed().filter(in_doubt).last()).map_or(0, |(index, _)| index + 1)
}

#[cfg(test)]
mod tests {
    use super::{Health::*, *};

    const SIZE: Size = Size { replicas: 3, min_replicas: 1 };

    fn ready(state_view: u32) -> Health {
        Ready { state_view, has_waited: false }
    }

    fn learners(learners: [(u32, Health); 3]) -> [Learner; 3] {
        learners.map(|(attempt, health)| Learner { attempt, health })
    }

    fn first() -> View {
        next_view(&View::default(), SIZE, &learners([(0, Absent); 3])).unwrap()
    }

    #[test]
    fn a_lost_learner_is_left_out_until_its_replacement_is_ready() {
        let without = next_view(&first(), SIZE, &learners([(1, Absent), (0, ready(1)), (0, ready(1))])).unwrap();
        assert_eq!((&without.member_since[..], without.restarts, without.leader()), (&[0, 1, 1][..], 1, Some(1)));
        assert_eq!(next_view(&without, SIZE, &learners([(1, Unknown), (0, Unknown), (0, Unknown)])), None);
        let with = next_view(&without, SIZE, &learners([(1, ready(0)), (0, ready(2)), (0, ready(2))])).unwrap();
        assert_eq!((&with.member_since[..], with.restarts), (&[3, 1, 1][..], 1));
    }

    #[test]
    fn too_few_learners_wait_for_all() {
        let lost = learners([(0, ready(1)), (0, Unavailable), (0, Unavailable)]);
        assert_eq!(next_view(&first(), Size { min_replicas: 2, ..SIZE }, &lost), None);
        assert_eq!(next_view(&first(), SIZE, &lost).unwrap().size(), 1);
    }

    #[test]
    fn a_job_starts_with_fewer_learners_only_after_a_wait() {
        let start = |has_waited| learners([(0, Absent), (0, Ready { state_view: 0, has_waited }), (0, Absent)]);
        assert_eq!(next_view(&first(), SIZE, &start(false)), None);
        assert_eq!(next_view(&first(), SIZE, &start(true)).unwrap().member_since, [0, 1, 0]);
    }

    #[test]
    fn neither_a_resumed_nor_an_added_learner_counts_as_restarted() {
        let mut stopped = first();
        stopped.clear();
        let resumed = next_view(&stopped, Size { replicas: 2, ..SIZE }, &learners([(1, Absent); 3])).unwrap();
        let grown = next_view(&resumed, SIZE, &learners([(1, ready(2)), (1, ready(2)), (2, ready(0))])).unwrap();
        assert_eq!((grown.number, grown.size(), grown.restarts), (3, 3, 0));
    }

    #[test]
    fn the_only_learner_with_the_state_is_kept_beyond_replicas() {
        assert_eq!(learners_to_keep(&first(), &learners([(1, ready(0)), (0, ready(1)), (0, ready(1))])), 2);
        assert_eq!(learners_to_keep(&first(), &learners([(1, Absent), (1, Absent), (0, Unavailable)])), 3);
        assert_eq!(learners_to_keep(&first(), &learners([(0, ready(0)); 3])), 0);
    }
}
