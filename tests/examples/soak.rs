//! `make soak`: `soak [SEED] [FAULTS]`.

use std::{env, process::ExitCode, time::Instant};

use rljob_tests::soak::{Holdings, soak};

/// How much more a process may hold in the last quarter of its life than in the second.
const FLAT: f64 = 1.1;

fn main() -> ExitCode {
    let argument = |place, default| env::args().nth(place).map_or(default, |text| text.parse().expect("a number"));
    let start = Instant::now();
    let Some(record) = soak(argument(1, 1) as u64, argument(2, 200)) else { return ExitCode::FAILURE };
    println!("{:?}\n{} updates in {:.0?}", record.faults, record.updates, start.elapsed());

    type Figure = fn(&Holdings) -> u64;
    let figures: [(&str, Figure); 3] =
        [("resident KiB", |it| it.resident_kib), ("threads", |it| it.threads), ("open files", |it| it.files)];
    let mut is_flat = true;
    for (place, process) in ["the learner that was never killed", "rljob"].into_iter().enumerate() {
        for (name, figure) in figures {
            let median = |quarter: usize| {
                let part = record.holdings.chunks(record.holdings.len() / 4).nth(quarter).expect("four quarters");
                let mut values: Vec<_> = part.iter().map(|holdings| figure(&holdings[place])).collect();
                values.sort_unstable();
                values[values.len() / 2]
            };
            let (early, late) = (median(1), median(3));
            println!("{process}, {name}: {early} in the second quarter, {late} in the last");
            is_flat &= late as f64 <= FLAT * early as f64 + 1.;
        }
    }
    if is_flat { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
