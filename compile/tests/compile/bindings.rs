//! What a build script gets for the loader's `types.hip`.

use aqlrt_compile::Build;
use aqlrt_loader::for_each_image;

use crate::*;

fn build(bench: &Bench) -> Build {
    fs::create_dir_all(bench.path("kernels")).unwrap();
    bench.write("kernels/k.hip", "#include <header.h>\nWARN");
    Build::new().compiler(bench.compiler()).source(bench.path("kernels/k.hip"))
}

fn targets_in(bench: &Bench) -> Vec<String> {
    let mut targets = Vec::new();
    let bundle = fs::read(bench.path("out/k.bundle")).unwrap();
    for_each_image(&bundle, |image| targets.extend(image.label.rsplit("--").next().map(str::to_owned)))
        .unwrap();
    targets
}

#[test]
fn parameters_have_the_types_of_their_declarations() {
    let bench = Bench::new();
    build(&bench).targets(["gfx1032"]).generate_in(&bench.path("out"), "k").unwrap();
    let rust = fs::read_to_string(bench.path("out/k.rs")).unwrap().replace("::aqlrt::", "");
    for line in [
        "pub scalars: TypedKernel<(u8, i8, u8, i16, u32, i64, u64, half::f16, half::bf16, f64,)>,",
        "pub pointers: TypedKernel<(In<f32>, Out<f32>, Out<u8>, In<u64>, In<[f32; 4]>, In<i32>,)>,",
        "pub structs: TypedKernel<(Node, Packed, Wide, Bits, Either, Out<f32>,)>,",
        "pub deep_pack_short_float_double_const: TypedKernel<(In<i16>, Out<f32>, In<f64>,)>,",
        "pub base: Base,\n    pub _padding_at_1: [u8; 7],\n    pub weight: f64,",
        "#[repr(C, packed)]",
        "#[repr(C, align(32))]",
    ] {
        assert!(rust.contains(line), "{rust} lacks {line}");
    }
}

#[test]
fn cargo_is_told_of_sources_headers_and_warnings() {
    let bench = Bench::new();
    let printed = build(&bench).include(bench.path("")).generate_in(&bench.path("out"), "k").unwrap();
    let is_watched =
        |name| printed.contains(&format!("cargo::rerun-if-changed={}\n", bench.path(name).display()));
    assert!(["kernels/k.hip", "header.h", "kernels", "clang"].into_iter().all(is_watched), "{printed}");
    assert!(!is_watched(""), "the folder that holds the output is watched");
    assert_eq!(printed.matches("cargo::warning=warning: as asked\n").count(), 1);
}

#[test]
fn the_default_bundle_has_code_for_all_gpus_that_clang_knows() {
    let (new, old) = (Bench::new(), Bench::with_clang(19));
    build(&new).generate_in(&new.path("out"), "k").unwrap();
    let targets: Vec<_> = targets_in(&new).iter().map(|id| target(id)).collect();
    for gpu in ["gfx900", "gfx908", "gfx90a", "gfx950", "gfx1012", "gfx1036", "gfx1151", "gfx1201"] {
        assert!(targets.iter().any(|built| built.runs_on(target(gpu))), "{gpu}");
    }
    let printed = build(&old).generate_in(&old.path("out"), "k").unwrap();
    assert!(
        targets_in(&old).contains(&"gfx942".into()) && printed.contains("cannot compile for gfx950"),
        "{printed}"
    );
}

#[test]
fn mistakes_are_named() {
    let bench = Bench::new();
    for (build, words) in [
        (Build::new(), "add a source"),
        (build(&bench).targets(["gfx1O32"]), "the nearest are gfx1032"),
        (build(&bench).targets([""]), "list of targets is empty"),
        (build(&bench).targets(["gfx1032"]).source(Source::hip("text")), "both define"),
        (build(&bench).source(Source::hip("FAIL")), "error: as asked"),
    ] {
        let message = build.generate_in(&bench.path("out"), "k").unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
