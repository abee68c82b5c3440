//! `rljob validate`.

use std::{path::PathBuf, process::ExitCode};

use rljob_crds::{Problems, validation::template_doubts};

use crate::{
    input,
    text::{complain, say},
};

/// Reports on every job of every file, and fails if any is refused.
pub fn validate(files: &[PathBuf]) -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for file in files {
        for verdict in input::read(file, &[]).map_or_else(|error| vec![Err(error)], |(jobs, _)| jobs) {
            match verdict {
                Ok(input::Manifest { job, .. }) => {
                    for doubt in Problems(template_doubts(&job.spec)).to_string().lines() {
                        complain(format_args!("{}: warning: {doubt}", file.display()));
                    }
                    say(format_args!("{}: {} is valid", file.display(), input::name(&job)));
                }
                Err(error) => {
                    complain(format_args!("{error:#}"));
                    status = ExitCode::FAILURE;
                }
            }
        }
    }
    status
}
