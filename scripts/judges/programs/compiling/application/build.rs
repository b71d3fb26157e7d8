fn main() {
    let sources = ["kernels/shapes.hip", "kernels/reverse.cl"];
    sources.into_iter().fold(aqlrt_compile::Build::new(), aqlrt_compile::Build::source).include("headers").generate("kernels");
    if std::env::var_os("HIP_DEVICE_LIB_PATH").is_some() {
        aqlrt_compile::Build::new().source("rust").targets(["gfx1100"]).generate("rust");
    }
}
