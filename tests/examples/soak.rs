//! The program behind `make soak`. Usage: `soak [SEED] [FAULTS]`. It divides the faults among jobs that run side by side.

use std::{env, process::ExitCode, thread, time::Instant};

use rljob_tests::soak::{ResourceUsage, SoakReport, Workload, soak};

/// The largest allowed ratio of a process's usage in the last quarter of the soak to its usage in the second.
const MAX_GROWTH: f64 = 1.1;
/// Each job's workload, and its share of the faults in percent. Learners in Python take longest to start.
const JOBS: [(Workload, usize); 5] = [
    (Workload::Impala, 22),
    (Workload::Impala, 22),
    (Workload::Replay, 22),
    (Workload::Replay, 22),
    (Workload::PythonAgent, 12),
];

fn main() -> ExitCode {
    let argument = |index, default| env::args().nth(index).map_or(default, |text| text.parse().expect("a number"));
    let (seed, faults, start) = (argument(1, 1), argument(2, 1000), Instant::now());
    let start_job = |(number, (workload, share))| {
        (workload, thread::spawn(move || soak(workload, (seed * JOBS.len() + number) as u64, faults * share / 100)))
    };
    let mut has_passed = true;
    for (workload, job) in JOBS.into_iter().enumerate().map(start_job).collect::<Vec<_>>() {
        let report = job.join().ok().flatten();
        has_passed &= report.is_some_and(|report| {
            println!("{workload:?}: {} updates, {:?}", report.updates, report.faults);
            is_flat(&report)
        });
    }
    println!("{} in {:.0?}", if has_passed { "passed" } else { "FAILED" }, start.elapsed());
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints the use of resources, and returns whether it has stayed level.
fn is_flat(report: &SoakReport) -> bool {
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
    is_flat
}
