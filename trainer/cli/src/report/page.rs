//! Renders the report's HTML. maud escapes every value that is spliced in.

use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use rljob_config::outcome::Progress;
use rljob_records::Line;

use super::{
    chart::{Chart, Curve, YScale, css_classes},
    run::Run,
};
use crate::{
    advice,
    text::{decimal, duration, escape_control},
};

/// Reads one value from a line of `metrics.jsonl`.
type Metric = fn(&Line) -> Option<f64>;
/// The share of time in each stage, by the stage's name.
type Shares = Option<[(&'static str, f64); 4]>;

const STEPS: (&str, Metric) = ("environment steps", |line| Some(line.progress.env_steps as f64));
const SECONDS: (&str, Metric) = ("seconds", |line| Some(line.progress.seconds));
const RETURN: Metric = |line| line.progress.mean_return;
const GREEDY: Metric = |line| Some(line.progress.evaluation.as_ref()?.mean_return);

pub fn render(runs: &[Run]) -> Markup {
    let has_greedy = runs.iter().flat_map(|run| &run.lines).any(|line| GREEDY(line).is_some());
    let returns = if has_greedy { "Mean return (dashed: the greedy policy)" } else { "Mean return" };
    let restarts: [Metric; 2] =
        [|line| Some(line.progress.learner_restarts as f64), |line| Some(line.progress.environment_restarts as f64)];
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "rljob report: " (runs[0].name) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "rljob report" }
                (overview(runs))
                .charts {
                    (chart(runs, returns, STEPS, YScale::Any, &[RETURN, GREEDY]))
                    (chart(runs, returns, SECONDS, YScale::Any, &[RETURN, GREEDY]))
                    (chart(runs, "Throughput, in steps a second", SECONDS, YScale::FromZero, &[|line| Some(line.progress.steps_per_second)]))
                    (chart(runs, "Policy lag, in updates", SECONDS, YScale::FromZero, &[|line| Some(line.progress.policy_lag)]))
                    (chart(runs, "Actors", SECONDS, YScale::Counts, &[|line| Some(line.actors.into())]))
                    (chart(runs, "Restarts of learners (dashed: of environments)", SECONDS, YScale::Counts, &restarts))
                }
                @for (index, run) in runs.iter().enumerate() { (details(index, run)) }
            }
        }
    }
}

/// Renders a chart with one curve for each run and each of `metrics`. The second metric's curves are dashed.
fn chart(runs: &[Run], title: &str, (x_label, x): (&str, Metric), y_scale: YScale, metrics: &[Metric]) -> Markup {
    let mut curves = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        for (metric_index, y) in metrics.iter().enumerate() {
            let points = run.lines.iter().filter_map(|line| x(line).zip(y(line)));
            // Differences between larger values would overflow.
            let points = points.filter(|(x, y)| x.abs().max(y.abs()) < 1e300).collect();
            curves.push(Curve { run: index, name: &run.name, dashed: metric_index > 0, points });
        }
    }
    Chart { title, x_label, y_scale, curves }.render()
}

fn label(index: usize, run: &Run) -> Markup {
    html! { span class={ "key " (css_classes(index)) } {} bdi { (escape_control(&run.name)) } }
}

/// Returns the progress in the run's summary or, if the run has not ended, in the last line of its metrics.
fn latest_progress(run: &Run) -> Progress {
    let ended =
        serde_json::from_value::<Progress>(run.summary.clone()).ok().filter(|progress| progress.work_done() > 0);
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
                @let progress = latest_progress(run);
                tr {
                    td { (label(index, run)) }
                    td { (run.settings["environment"]["id"].as_str().unwrap_or("-")) }
                    td { (run.settings["algorithm"].as_object().and_then(|algorithm| algorithm.keys().next()).map_or("-", String::as_str)) }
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
    let progress = latest_progress(run);
    html! {
        section {
            h2 { (label(index, run)) }
            @if let Some((reason, message)) = run.summary["reason"].as_str().zip(run.summary["message"].as_str()) {
                p.said { b { (reason) } ": " (escape_control(message)) }
            }
            @for change in &run.changes {
                p.said { b { "Changed after " (HumanCount(change.env_steps)) " steps" } ": " (escape_control(&change.description)) }
            }
            @for warning in &progress.warnings { p.said { b { "Warning" } ": " (escape_control(warning)) } }
            @if let Some(error) = &progress.last_environment_error { p.said { b { "Last environment error" } ": " (escape_control(error)) } }
            @if let Some(advice) = advice::on_bottleneck(&progress) { p { b { "Last limited by " } (advice) } }
            .charts {
                (time_breakdown("The learners' time (inference runs beside the rest)", run, |progress| Some(progress.learner_time?.named())))
                (time_breakdown("The actors' time", run, |progress| Some(progress.actor_time?.named())))
            }
            @for (caption, png) in &run.pictures {
                figure.picture {
                    figcaption { (caption) }
                    img alt=(caption) src={ "data:image/png;base64," (BASE64_STANDARD.encode(png)) };
                }
            }
            @if let Some(manifest) = &run.manifest {
                details open[index == 0] { summary { "Manifest" } pre { (escape_control(manifest)) } }
            }
        }
    }
}

/// Renders each stage's mean share of time over the run.
fn time_breakdown(title: &str, run: &Run, shares: fn(&Progress) -> Shares) -> Markup {
    let mut samples: Vec<_> = run.lines.iter().filter_map(|line| shares(&line.progress)).collect();
    samples.extend(shares(&latest_progress(run)).filter(|_| samples.is_empty()));
    let percent = |stage: usize| {
        (100. * samples.iter().map(|sample| sample[stage].1).sum::<f64>() / samples.len() as f64).clamp(0., 100.)
    };
    html! {
        figure {
            figcaption { (title) }
            @if samples.is_empty() { p { "Nothing was recorded." } }
            .shares {
                @for (stage, (name, _)) in samples.first().into_iter().flatten().enumerate() {
                    span { (name) }
                    .track { .bar style=(format!("width: {:.1}%", percent(stage))) {} }
                    span.number { (format!("{:.0}%", percent(stage))) }
                }
            }
        }
    }
}
