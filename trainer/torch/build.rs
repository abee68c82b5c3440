//! Compiles the shim against the libtorch that torch-sys found, and its CUDA part if that libtorch has CUDA.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

/// The release series that tch 0.24 binds.
const TORCH_VERSION: (&str, &str) = ("2", "11");

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rustc-check-cfg=cfg(nccl)");
    let lib = fs::canonicalize(env::var("DEP_TCH_LIBTORCH_LIB")?)?;
    let torch = lib.parent().ok_or("libtorch has no folder")?;
    check_version(torch)?;

    // The first path serves the wheel and the images. The second serves this checkout, and setup.py removes it.
    let rpath = format!("-Wl,-rpath,$ORIGIN/../../torch/lib:{}", lib.display());
    println!("cargo::rustc-link-arg={rpath}");
    println!("cargo::metadata=link_arg={rpath}");

    let sources = ["shim/collective.cpp", "shim/device.cpp", "shim/gloo.cpp", "shim/linear.cpp", "shim/process.cpp"];
    compiler(torch).include("shim").define("USE_C10D_GLOO", None).files(sources).compile("rljob_shim");
    if lib.join("libtorch_cuda.so").exists() {
        build_nccl(torch, &lib)?;
        println!("cargo::rustc-cfg=nccl");
    }
    Ok(())
}

fn check_version(torch: &Path) -> Result<(), Box<dyn Error>> {
    let header = fs::read_to_string(torch.join("include/torch/headeronly/version.h")).unwrap_or_default();
    let (major, minor) = TORCH_VERSION;
    let defines = |part: &str, value: &str| header.contains(&format!("#define TORCH_VERSION_{part} {value}\n"));
    if defines("MAJOR", major) && defines("MINOR", minor) {
        println!("cargo::rustc-env=TORCH_RELEASE={major}.{minor}");
        return Ok(());
    }
    Err(format!("{} is not torch {major}.{minor}; run `make build`, or point LIBTORCH at one", torch.display()).into())
}

fn compiler(torch: &Path) -> cc::Build {
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(1).define("USE_DISTRIBUTED", None);
    for include in ["include", "include/torch/csrc/api/include"] {
        build.flag("-isystem").flag(torch.join(include));
    }
    build
}

/// Compiles `shim/cuda.cpp` and `shim/graphs.cpp` into the shared object that `src/cuda.rs` embeds.
fn build_nccl(torch: &Path, lib: &Path) -> Result<(), Box<dyn Error>> {
    let nvidia = torch.with_file_name("nvidia");
    let toolkit = PathBuf::from(env::var_os("CUDA_HOME").unwrap_or_else(|| "/usr/local/cuda".into()));
    let mut command = compiler(torch).define("USE_C10D_NCCL", None).get_compiler().to_command();
    // CUDA 13's wheels share one folder, and CUDA 12's wheels have one folder each.
    let packages = fs::read_dir(&nvidia).into_iter().flatten().flatten().map(|entry| entry.path());
    for package in packages.chain([toolkit]) {
        command.arg("-isystem").arg(package.join("include")).arg("-isystem").arg(package.join("include/cccl"));
    }
    command.args(["-shared", "-s", "shim/cuda.cpp", "shim/graphs.cpp", "-o"]);
    command.arg(PathBuf::from(env::var("OUT_DIR")?).join("cuda.so"));
    command.arg("-L").arg(lib).args(["-ltorch_cuda", "-lc10_cuda", "-ltorch_cpu", "-lc10"]);
    if command.status()?.success() {
        return Ok(());
    }
    Err("the NCCL shim did not compile; if a CUDA header is missing, install the wheels in requirements/build.txt \
         beside torch, or set CUDA_HOME"
        .into())
}
