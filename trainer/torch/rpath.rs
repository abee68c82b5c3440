//! The build script of every crate that links libtorch: its binaries and tests find the library unaided.

fn main() {
    println!("cargo::rerun-if-env-changed=DEP_RLJOB_TORCH_LINK_ARG");
    let argument = std::env::var("DEP_RLJOB_TORCH_LINK_ARG").expect("this crate depends on rljob-torch");
    println!("cargo::rustc-link-arg={argument}");
}
