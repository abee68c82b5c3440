//! The build script of every crate that links libtorch. It sets the rpath by which binaries and tests find the library.

fn main() {
    println!("cargo::rerun-if-env-changed=DEP_RLJOB_TORCH_LINK_ARG");
    let argument = std::env::var("DEP_RLJOB_TORCH_LINK_ARG").expect("this crate depends on rljob-torch");
    println!("cargo::rustc-link-arg={argument}");
}
