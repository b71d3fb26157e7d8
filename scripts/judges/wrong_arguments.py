"""A wrong argument of a launch is one short compile error that names it."""

from . import context as tools
from .context import Context, expect

PROGRAM = """
use aqlrt::*;
pub fn launch(s: &mut Stream, k: &TypedKernel<(In<f32>, Out<f32>, u32)>, g: Grid, a: &Buffer<f32>, b: &mut Buffer<f32>) {
    _ = unsafe { s.launch(k, g, ARGUMENTS) };
}
"""
CASES = {
    "(a, &*b, 1)": "argument 1 of the launch is `&aqlrt::Buffer<f32>`, and the kernel takes `aqlrt::Out<f32>`",
    "(&[1f32], b, 1)": "argument 0 of the launch is `&[f32; 1]`, and the kernel takes `aqlrt::In<f32>`",
    "(a, b, a.len())": "argument 2 of the launch is `usize`, and the kernel takes `u32`",
    "(a, b)": "the kernel takes the arguments `(aqlrt::In<f32>, aqlrt::Out<f32>, u32)`",
}


def run(context: Context) -> None:
    flags = ["--edition=2024", "--crate-type=lib", "--emit=metadata", f"--out-dir={context.work}"]
    flags += [f"--extern=aqlrt={context.built}/libaqlrt.rlib", f"-L{context.built}/deps"]
    for arguments, message in CASES.items():
        errors = tools.run(
            "rustc", *flags, "-", stdin=PROGRAM.replace("ARGUMENTS", arguments), check=False
        ).stderr
        expect(errors.startswith(f"error[E0277]: {message}") and "1 previous error" in errors, errors)
        lists_implementations = "other types implement" in errors and arguments != "(a, b)"
        expect("sealed" not in errors and not lists_implementations, errors)
    print(f"{len(CASES)} wrong launches each give one error that says what is wrong")
