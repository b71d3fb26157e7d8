fn main() {
    aqlrt_compile::Build::new().source("kernels/gpt2.hip").generate("kernels");
}
