//! Gives the library ROCr's soname and symbol version.

fn main() {
    println!("cargo::rerun-if-changed=versions.map");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--version-script={}/versions.map", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libhsa-runtime64.so.1");
    // Its threads last as long as the process, so `dlclose` must not unmap their code.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
