//! The page. maud escapes every value that is spliced in.

use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use rljob_config::outcome::Progress;
use rljob_records::Line;

use super::{
    chart::{Chart, Curve, Values, style_of},
    run::Run,
};
use crate::{
    advice,
    text::{decimal, duration, inert},
};

type PollResult = fn(&Line) -> Option<f64>;
type Shares = Option<[(&'static str, f64); 4]>;

const STEPS: (&str, PollResult) = ("environment steps", |line| Some(line.progress.env_steps as f64));
const SECONDS: (&str, PollResult) = ("seconds", |line| Some(line.progress.seconds));
const RETURN: PollResult = |line| line.progress.mean_return;
const GREEDY: PollResult = |line| Some(line.progress.evaluation.as_ref()?.mean_return);

pub fn render(runs: &[Run]) -> Markup {
    let has_greedy = runs.iter().flat_map(|run| &run.lines).any(|line| GREEDY(line).is_some());
    let returns = if has_greedy { "Mean return (dashed: the greedy policy)" } else { "Mean return" };
    let restarts: [PollResult; 2] =
        [|line| Some(line.progress.learner_restarts as f64), |line| Some(line.progress.environment_restarts as f64)];
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "rljob report: " (runs[0].name) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "rljob report" }
                (overview(runs))
                .charts {
                    (chart(runs, returns, STEPS, Values::Any, &[RETURN, GREEDY]))
                    (chart(runs, returns, SECONDS, Values::Any, &[RETURN, GREEDY]))
                    (chart(runs, "Throughput, in steps a second", SECONDS, Values::Amounts, &[|line| Some(line.progress.steps_per_second)]))
                    (chart(runs, "Policy lag, in updates", SECONDS, Values::Amounts, &[|line| Some(line.progress.policy_lag)]))
                    (chart(runs, "Actors", SECONDS, Values::Counts, &[|line| Some(line.actors.into())]))
                    (chart(runs, "Restarts of learners (dashed: of environments)", SECONDS, Values::Counts, &restarts))
                }
                @for (index, run) in runs.iter().enumerate() { (details(index, run)) }
            }
        }
    }
}

/// The second of `readings` is dashed.
fn chart(
    runs: &[Run],
    title: &str,
    (across, x): (&str, PollResult),
    values: Values,
    readings: &[PollResult],
) -> Markup {
    let mut curves = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        for (which, y) in readings.iter().enumerate() {
            let points = run.lines.iter().filter_map(|line| x(line).zip(y(line)));
            // Differences between larger values would overflow.
            let points = points.filter(|(x, y)| x.abs().max(y.abs()) < 1e300).collect();
            curves.push(Curve { run: index, name: &run.name, dashed: which > 0, points });
        }
    }
    Chart { title, across, values, curves }.render()
}

fn label(index: usize, run: &Run) -> Markup {
    html! { span class={ "key " (style_of(index)) } {} bdi { (inert(&run.name)) } }
}

/// The summary's figures, or those of the last line while the run goes on.
fn outcome(run: &Run) -> Progress {
    let ended = serde_json::from_value::<Progress>(run.summary.clone()).ok().filter(|progress| progress.updates > 0);
    ended.or_else(|| run.lines.last().map(|line| line.progress.clone())).unwrap_or_default()
}

fn overview(runs: &[Run]) -> Markup {
    html! {
        .wide { table {
            tr {
                @for heading in ["Run", "Environment", "Algorithm", "Result"] { th { (heading) } }
                @for heading in ["Return", "Steps", "Updates", "Time", "Steps/s", "Restarts"] { th.number { (heading) } }
            }
            @for (index, run) in runs.iter().enumerate() {
                @let progress = outcome(run);
                tr {
                    td { (label(index, run)) }
                    td { (run.settings["environment"]["id"].as_str().unwrap_or("-")) }
                    td { (run.settings["algorithm"].as_object().and_then(|it| it.keys().next()).map_or("-", String::as_str)) }
                    td { (run.summary["phase"].as_str().unwrap_or("Unfinished")) }
                    td.number { (progress.mean_return.map_or("-".into(), decimal)) }
                    td.number { (HumanCount(progress.env_steps)) }
                    td.number { (HumanCount(progress.updates)) }
                    td.number { (duration(progress.seconds)) }
                    td.number { (HumanCount(progress.steps_per_second as u64)) }
                    td.number { (progress.learner_restarts.saturating_add(progress.environment_restarts)) }
                }
            }
        } }
    }
}

fn details(index: usize, run: &Run) -> Markup {
    let progress = outcome(run);
    html! {
        section {
            h2 { (label(index, run)) }
            @if let Some((reason, message)) = run.summary["reason"].as_str().zip(run.summary["message"].as_str()) {
                p.said { b { (reason) } ": " (inert(message)) }
            }
            @for change in &run.changes {
                p.said { b { "Changed after " (HumanCount(change.env_steps)) " steps" } ": " (inert(&change.description)) }
            }
            @for warning in &progress.warnings { p.said { b { "Warning" } ": " (inert(warning)) } }
            @if let Some(error) = &progress.last_environment_error { p.said { b { "Last environment error" } ": " (inert(error)) } }
            @if let Some(advice) = advice::on_bottleneck(&progress) { p { b { "Last limited by " } (advice) } }
            .charts {
                (breakdown("The learners' time (inference runs beside the rest)", run, |it| Some(it.learner_time?.named())))
                (breakdown("The actors' time", run, |it| Some(it.actor_time?.named())))
            }
            @if let Some(manifest) = &run.manifest {
                details open[index == 0] { summary { "Manifest" } pre { (inert(manifest)) } }
            }
        }
    }
}

/// The mean shares over the run.
fn breakdown(title: &str, run: &Run, shares: fn(&Progress) -> Shares) -> Markup {
    let mut all: Vec<_> = run.lines.iter().filter_map(|line| shares(&line.progress)).collect();
    all.extend(shares(&outcome(run)).filter(|_| all.is_empty()));
    let percent =
        |stage: usize| (100. * all.iter().map(|it| it[stage].1).sum::<f64>() / all.len() as f64).clamp(0., 100.);
    html! {
        figure {
            figcaption { (title) }
            @if all.is_empty() { p { "Nothing was recorded." } }
            .shares {
                @for (stage, (name, _)) in all.first().into_iter().flatten().enumerate() {
                    span { (name) }
                    .track { .bar style=(format!("width: {:.1}%", percent(stage))) {} }
                    span.number { (format!("{:.0}%", percent(stage))) }
                }
            }
        }
    }
}
