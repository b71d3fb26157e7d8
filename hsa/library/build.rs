//! Gives the library ROCr's soname and symbol version.

use std::error::Error;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    // When a checkout is moved, Cargo corrects the paths under `OUT_DIR` in what this has printed, and no others.
    let versions = env::var("OUT_DIR")? + "/versions.map";
    fs::copy("versions.map", &versions)?;
    println!("cargo::rerun-if-changed=versions.map");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--version-script={versions}");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libhsa-runtime64.so.1");
    // Its threads last as long as the process, so `dlclose` must not unmap their code.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    Ok(())
}
