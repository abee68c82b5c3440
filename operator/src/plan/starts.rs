//! Records the attempts of a job's workers, and requests the pods of their next attempts.

use super::{Failure, NewPod, Pass, after, own_trainer, workers};
use crate::{
    cause::Cause,
    names::{Role, WorkerId},
    render::{self, Blueprint},
};

/// The most pods that one reconcile creates, so that the status stays fresh and memory use small while a large job
/// starts.
pub const MAX_NEW_PODS: usize = 200;
/// How long a new job waits before its ConfigMap is copied. One `kubectl apply` may create the job first and update the
/// ConfigMap afterwards.
const FILES_DELAY_SECONDS: i64 = 2;

impl Pass<'_> {
    /// Updates the counts of desired, ready and started workers. A start is recorded once its pod has been seen. A pod
    /// that the cache does not show yet is therefore requested again under the same name, and a recorded pod that is
    /// absent is really gone.
    pub(super) fn count_workers(&mut self, desired_learners: u32, desired_actors: u32) {
        let (learners, actors) = (&mut self.decision.status.learners, &mut self.decision.status.actors);
        (learners.desired, actors.desired) = (desired_learners, desired_actors);
        let roles = [
            (Role::Learner, learners.desired, &mut learners.ready, &mut learners.starts),
            (Role::Actor, actors.desired, &mut actors.ready, &mut actors.starts),
        ];
        for (role, desired, ready, starts) in roles {
            *ready = self.observed.of(role).filter(|worker| worker.is_ready()).count() as u32;
            for WorkerId { index, attempt, .. } in self.observed.of(role).map(|worker| worker.id) {
                let index = index as usize;
                if index < desired as usize && index >= starts.len() {
                    starts.resize(index + 1, 0);
                }
                if let Some(count) = starts.get_mut(index) {
                    *count = attempt.saturating_add(1).max(*count);
                }
            }
        }
    }

    pub(super) fn start_workers(&mut self, blueprint: &Blueprint) -> Result<(), Failure> {
        let status = &self.decision.status;
        let start = status
            .start_time
            .as_ref()
            .filter(|_| status.learners.starts.is_empty() && blueprint.config_maps().is_some());
        if start.map(|start| after(start.0, FILES_DELAY_SECONDS)).is_some_and(|time| self.awaits(time)) {
            return Ok(());
        }
        let learners = match blueprint.spec.has_own_trainer() {
            true => own_trainer::tend(self, blueprint.spec)?,
            false => workers::tend(self, Role::Learner, blueprint.spec)?,
        };
        let actors = workers::tend(self, Role::Actor, blueprint.spec)?;
        self.decision.claim = blueprint
            .claim()
            .filter(|_| !learners.is_empty())
            .map(|name| (name.into(), blueprint.learners()))
            .or(self.decision.claim.take());
        self.decision.pod_group = blueprint.pod_group().filter(|_| !learners.is_empty());
        let pods = learners.into_iter().chain(actors).take(MAX_NEW_PODS);
        let live = self.current(Role::Learner).filter(|it| it.disruption.is_none() && it.exit().is_none());
        let round = live.filter_map(|it| it.round).max().unwrap_or(self.decision.status.learners.starts.iter().sum());
        let pods = pods.map(|id| {
            let mut manifest = blueprint.pod(id)?;
            render::name_group(&mut manifest, self.job, if self.has_own_trainer() { id.attempt } else { round });
            Ok(NewPod { id, manifest })
        });
        self.decision.create = pods.collect::<Result<_, Cause>>()?;
        self.decision.config_maps = blueprint.config_maps();
        self.decision.service = (!self.observed.has_service).then(|| render::service(self.job));
        Ok(())
    }
}
