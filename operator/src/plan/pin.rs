//! Pins a job's settings and images in its status when it starts, and reads them back on every later reconcile.
//!
//! The API server rejects edits to everything else that determines a pod, except to a suspended job's templates.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rljob_crds::{RLJob, status::Pinned, validate};
use serde_json::json;

use super::{conditions, context::Context};
use crate::{
    cause::Cause,
    job::parse,
    names::{Role, WorkerId},
    render::PodBuilder,
};

const VERSION: u32 = 2;

/// Returns the builder of the job's pods. Returns `None` for a job that another release of the operator started and
/// this release cannot read. Such a job is left alone.
pub fn pod_builder<'a>(context: &mut Context<'a>) -> Result<Option<PodBuilder<'a>>, Cause> {
    let job = context.job;
    let Some(pinned) = &job.status.pinned else { return start(context).map(Some) };
    let settings = match pinned.version {
        1..=VERSION => parse("status.pinned.settings", &pinned.settings),
        other => Err(format!("status.pinned.version is {other}, and this one reads up to {VERSION}")),
    };
    match (job.spec.as_ref(), settings.as_ref()) {
        (Ok(spec), Ok(settings)) => Ok(Some(PodBuilder::new(job, spec, settings, pinned.images.clone()))),
        (Err(problem), _) | (_, Err(problem)) => {
            let message = format!("this operator cannot manage the job ({problem}); use the release that started it");
            conditions::set_running(context, None, Cause::new("UnsupportedVersion", message));
            Ok(None)
        }
    }
}

fn start<'a>(context: &mut Context<'a>) -> Result<PodBuilder<'a>, Cause> {
    let job = context.job;
    // The API server has validated the spec, but its CRD may be from another release.
    let spec = job.spec.as_ref().map_err(|problem| Cause::new("InvalidSpec", problem))?;
    validate(&RLJob::new(&job.name, spec.clone()))
        .map_err(|problems| Cause::new("InvalidSpec", problems.to_string()))?;
    let (settings, images) = (spec.resolve(), context.observed.images.clone());
    let builder = PodBuilder::new(job, spec, &settings, images.clone());
    for role in [Role::Learner].into_iter().chain(builder.has_actors().then_some(Role::Actor)) {
        builder.pod(WorkerId { role, index: 0, attempt: 0 })?;
    }
    let defaults = context.observed.defaults.clone();
    context.decision.status.pinned = Some(Pinned { version: VERSION, settings: json!(settings), images, defaults });
    context.decision.status.start_time = Some(Time(context.now));
    let actors = if builder.has_actors() { spec.actors.initial() } else { 0 };
    let message = format!("learners: {}, actors: {actors}", builder.learners());
    context.inform(Cause::new("Started", message));
    Ok(builder)
}

#[cfg(test)]
mod tests {
    use rljob_crds::status::Phase;
    use serde_json::json;

    use crate::testing::{Fixture, config};

    #[test]
    fn later_pods_get_the_settings_and_images_of_the_start() {
        let mut fixture = Fixture::training();
        fixture.observed.images.cpu = "trainer:upgraded".into();
        // This simulates a job that started under other defaults.
        fixture.job.status.pinned.as_mut().unwrap().settings["training"]["seed"] = json!(77);
        fixture.edit(|spec| spec.actors.replicas = 3);
        let pod = &fixture.plan().create[0].manifest;
        assert_eq!(pod["spec"]["containers"][0]["image"], "trainer:cpu");
        assert_eq!(config(pod).settings.training.seed, 77);
    }

    #[test]
    fn a_job_of_another_release_is_left_running() {
        let mut fixture = Fixture::training();
        fixture.job.status.pinned.as_mut().unwrap().version += 1;
        fixture.edit(|spec| spec.actors.replicas = 0);
        let decision = fixture.plan();
        assert_eq!(decision.condition("Running"), ("Unknown", "UnsupportedVersion"));
        assert!(decision.delete.is_empty() && decision.status.phase == Phase::Running);
    }

    #[test]
    fn a_spec_that_the_api_server_let_through_is_checked_again() {
        let decision = Fixture::new(json!({"training": {"unrollLength": 0}})).plan();
        assert_eq!(decision.condition("Failed"), ("True", "InvalidSpec"));
        assert!(decision.message("Failed").contains("spec.training.unrollLength") && decision.create.is_empty());
    }

    #[test]
    fn a_bad_actor_template_fails_the_job_before_any_pod_starts() {
        let decision = Fixture::new(json!({"actors": {"replicas": 0, "template": {"spec": {"containers": 1}}}})).plan();
        assert!(decision.message("Failed").starts_with("spec.actors.template: spec.containers must be a list"));
        assert!(decision.create.is_empty() && decision.service.is_none());
    }
}
