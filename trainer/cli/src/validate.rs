//! `rljob validate`: checks manifests without a cluster.

use std::{path::PathBuf, process::ExitCode};

use rljob_crds::{Problems, validation::template_warnings};

use crate::{
    input,
    text::{print_error, print_line},
};

/// Reports on every job of every file, and fails if any is refused.
pub fn validate(files: &[PathBuf]) -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for file in files {
        for result in input::read(file, &[]).map_or_else(|error| vec![Err(error)], |(jobs, _)| jobs) {
            match result {
                Ok(input::Manifest { job, .. }) => {
                    for warning in Problems(template_warnings(&job.spec)).to_string().lines() {
                        print_error(format_args!("{}: warning: {warning}", file.display()));
                    }
                    print_line(format_args!("{}: {} is valid", file.display(), input::name(&job)));
                }
                Err(error) => {
                    print_error(format_args!("{error:#}"));
                    status = ExitCode::FAILURE;
                }
            }
        }
    }
    status
}
