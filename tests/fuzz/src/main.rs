//! The entry point for libFuzzer. `make fuzz` builds it with coverage.
#![no_main]

libfuzzer_sys::fuzz_target!(
    init: {
        // The last argument is the folder of the corpus.
        let folder = std::path::PathBuf::from(std::env::args_os().next_back().expect("an argument"));
        for (number, seed) in rljob_fuzz::seeds().into_iter().enumerate().filter(|_| folder.is_dir()) {
            std::fs::write(folder.join(format!("seed-{number}")), seed).expect("the corpus is writable");
        }
    },
    |input: &[u8]| {
        rljob_fuzz::read(input);
    }
);
