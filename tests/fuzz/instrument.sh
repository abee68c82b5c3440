#!/usr/bin/env bash
# Cargo's wrapper of rustc for the project's own crates: it adds libFuzzer's coverage, and checks for overflow.
[[ $* != *build_script_build* && $* == *--crate-name\ rljob* ]] || exec "$@"
coverage=(level=4 inline-8bit-counters pc-table trace-compares)
exec "$@" -Cpasses=sancov-module "${coverage[@]/#/-Cllvm-args=-sanitizer-coverage-}" -Cdebug-assertions -Coverflow-checks
