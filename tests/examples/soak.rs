//! The program behind `make soak`. Usage: `soak [SEED] [FAULTS]`. It divides the faults among five jobs.

use std::{env, process::ExitCode, thread, time::Instant};

use rljob_tests::soak::{ResourceUsage, SoakReport, Workload, soak};

/// The largest allowed ratio of a process's usage in the last quarter of the soak to its usage in the second.
const MAX_GROWTH: f64 = 1.1;
/// Each job's workload, and its share of the faults in percent. The jobs of a round run side by side. Learners in Python
/// need several seconds of a core to start, so their job has the machine to itself.
const ROUNDS: [&[(Workload, usize)]; 2] = [
    &[(Workload::Impala, 23), (Workload::Impala, 23), (Workload::Replay, 23), (Workload::Replay, 23)],
    &[(Workload::PythonAgent, 8)],
];

fn main() -> ExitCode {
    let argument = |index, default| env::args().nth(index).map_or(default, |text| text.parse().expect("a number"));
    let (seed, faults, start) = (argument(1, 1), argument(2, 1000), Instant::now());
    let mut seeds = (10 * seed as u64)..;
    let mut start_job = |&(workload, share): &(Workload, usize)| {
        let seed = seeds.next().expect("the range is endless");
        (workload, thread::spawn(move || soak(workload, seed, faults * share / 100)))
    };
    let mut has_passed = true;
    for (workload, job) in ROUNDS.into_iter().flat_map(|jobs| jobs.iter().map(&mut start_job).collect::<Vec<_>>()) {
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
    // The last field says whether the number varies with the load. Its late median is then held to its early peak.
    let metrics: [(&str, Metric, bool); 4] = [
        ("resident KiB", |usage| usage.resident_kib, false),
        ("threads", |usage| usage.threads, false),
        ("pooled threads", |usage| usage.pooled_threads, true),
        ("open files", |usage| usage.files, false),
    ];
    let mut is_flat = true;
    for (index, process) in ["the learner that was never killed", "rljob"].into_iter().enumerate() {
        for (name, metric, varies) in metrics {
            let [early, late] = [1, 3].map(|quarter| {
                let part = &report.usage[quarter * report.usage.len() / 4..(quarter + 1) * report.usage.len() / 4];
                let mut values: Vec<_> = part.iter().map(|usage| metric(&usage[index])).collect();
                values.sort_unstable();
                values
            });
            let early = early[if varies { early.len() - 1 } else { early.len() / 2 }];
            let late = late[late.len() / 2];
            println!("{process}, {name}: {early} in the second quarter, {late} in the last");
            is_flat &= late as f64 <= MAX_GROWTH * early as f64 + 1.;
        }
    }
    if !is_flat {
        println!("the last threads of the learner that was never killed: {:?}", report.last_threads);
    }
    is_flat
}
