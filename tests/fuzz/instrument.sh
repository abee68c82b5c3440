#!/usr/bin/env bash
# A rustc wrapper that adds libFuzzer's coverage and overflow checks to the project's own crates.
[[ $* != *build_script_build* && $* == *--crate-name\ rljob* ]] || exec "$@"
coverage=(level=4 inline-8bit-counters pc-table trace-compares)
exec "$@" -Cpasses=sancov-module "${coverage[@]/#/-Cllvm-args=-sanitizer-coverage-}" -Cdebug-assertions -Coverflow-checks
