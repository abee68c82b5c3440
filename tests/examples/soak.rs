//! The program behind `make soak`. Usage: `soak [SEED] [FAULTS]`.

use std::{env, process::ExitCode, time::Instant};

use rljob_tests::soak::{ResourceUsage, soak};

/// The largest allowed ratio of a process's usage in the last quarter of the soak to its usage in the second.
const MAX_GROWTH: f64 = 1.1;

fn main() -> ExitCode {
    let argument = |index, default| env::args().nth(index).map_or(default, |text| text.parse().expect("a number"));
    let start = Instant::now();
    let Some(report) = soak(argument(1, 1) as u64, argument(2, 200)) else { return ExitCode::FAILURE };
    println!("{:?}\n{} updates in {:.0?}", report.faults, report.updates, start.elapsed());

    type Metric = fn(&ResourceUsage) -> u64;
    let metrics: [(&str, Metric); 3] = [
        ("resident KiB", |usage| usage.resident_kib),
        ("threads", |usage| usage.threads),
        ("open files", |usage| usage.files),
    ];
    let mut is_flat = true;
    for (index, process) in ["the learner that was never killed", "rljob"].into_iter().enumerate() {
        for (name, metric) in metrics {
            let median = |quarter: usize| {
                let part = report.usage.chunks(report.usage.len() / 4).nth(quarter).expect("four quarters");
                let mut values: Vec<_> = part.iter().map(|usage| metric(&usage[index])).collect();
                values.sort_unstable();
                values[values.len() / 2]
            };
            let early = median(1);
            let late = median(3);
            println!("{process}, {name}: {early} in the second quarter, {late} in the last");
            is_flat &= late as f64 <= MAX_GROWTH * early as f64 + 1.;
        }
    }
    if is_flat { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
