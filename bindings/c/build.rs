//! The library's threads, and HIP once it is served, last as long as the process. So `dlclose` must not unmap its code.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
