"""Kernels from every producer run and give the results computed here."""

import math
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import context as tools
from .command import launch
from .context import PROGRAMS, Argument, Context, expect
from .rust_kernel import compile_crate

SOURCES = PROGRAMS / "producers"
CARGO_MANIFEST = f"""
[package]
name = "saxpy"
edition = "2024"
[lib]
path = "{SOURCES / "saxpy.rs"}"
crate-type = ["cdylib"]
[profile.release]
lto = true
panic = "abort"
[workspace]
"""


def listed(values: Iterable[float]) -> str:
    return ",".join(map(str, values))


def check(what: str, results: list[list[float]], wanted: Sequence[float], tolerance: float = 0) -> None:
    (got,) = results
    close = len(got) == len(wanted) and all(abs(a - b) <= tolerance for a, b in zip(got, wanted, strict=True))
    expect(close, f"{what}: got {got}, wanted {list(wanted)}")


def clang(context: Context, name: str, *arguments: Argument) -> Path:
    tools.run(tools.llvm() / "clang", "-O2", *arguments, "-o", context.work / name)
    return context.work / name


def amdgcn(target: str) -> list[str]:
    return ["-target", "amdgcn-amd-amdhsa", f"-mcpu={target}"]


def opencl(context: Context, target: str) -> None:
    values = [index / 8 for index in range(128)]
    wanted = [math.sin(values[index ^ 63]) for index in range(128)]
    for version in (4, 5, 6):
        flags = [f"--rocm-device-lib-path={tools.device_libraries()}", f"-mcode-object-version={version}"]
        code = clang(context, "opencl.hsaco", *amdgcn(target), *flags, SOURCES / "reverse.cl")
        arguments = [f"in:f32:{listed(values)}", "out:f32:128", "local:256"]
        results = launch(context, target, code, "reverse", "--items=128", "--group=64", *arguments)
        check(f"OpenCL C v{version} on {target}", results, wanted, 1e-6)


def hip(context: Context, target: str) -> None:
    flags = [
        f"--offload-arch={target}",
        f"--hip-path={tools.debian('sid', 'libamdhip64-dev') / 'usr'}",
        f"--rocm-device-lib-path={tools.device_libraries()}",
        f"-D__AMDGCN_WAVEFRONT_SIZE={64 if target.startswith('gfx9') else 32}",
    ]
    code = clang(context, "hip.so", "-fPIC", "-shared", "-no-hip-rt", *flags, SOURCES / "sum.hip")
    arguments = [
        "--groups=4",
        "--group=256",
        "--lds=1024",
        f"in:i32:{listed(range(1000))}",
        "out:i32:1",
        "u32:1000",
    ]
    check(
        f"HIP on {target}",
        launch(context, target, code, "reduce::sum<int>", *arguments),
        [3 * sum(range(1000))],
    )


def freestanding_c(context: Context, target: str) -> None:
    code = clang(context, "c.hsaco", *amdgcn(target), "-nogpulib", "-ffreestanding", SOURCES / "lucas.c")
    results = launch(context, target, code, "terms", "--items=10", "out:i32:10")
    check(f"C on {target}", results, [2, 1, 3, 4, 7, 11, 18, 29, 47, 76])


def assembly(context: Context, target: str) -> None:
    code = clang(context, "assembly.hsaco", *amdgcn(target), SOURCES / "ramp.S")
    results = launch(context, target, code, "ramp", "--items=64", "out:u32:64", "u32:100")
    check(f"assembly on {target}", results, range(100, 164))


def rust(context: Context, target: str) -> None:
    (context.work / "Cargo.toml").write_text(CARGO_MANIFEST)
    code = compile_crate(context.work, "saxpy", target)
    arguments = ["f32:0.5", f"in:f32:{listed(range(100))}", f"inout:f32:{listed([7] * 100)}", "u32:100"]
    results = launch(context, target, code, "saxpy", "--groups=2", "--group=64", *arguments)
    check(f"Rust on {target}", results, [x / 2 + 7 for x in range(100)])


def triton(context: Context, target: str) -> None:
    python = tools.virtual_environment("triton-3.9.0", "triton==3.9.0", "numpy") / "python"
    code, env = context.work / "matmul.hsaco", {"TRITON_CACHE_DIR": str(context.work)}
    shape = tools.run(python, SOURCES / "matmul.py", target, code, env=env).stdout.split()

    # Small whole numbers keep every sum exact. NumPy writes the inputs and reads the result.
    m, n, k = 64, 96, 128
    numbers = random.Random(1)
    a = [[numbers.randint(-8, 8) for _ in range(k)] for _ in range(m)]
    b = [[numbers.randint(-8, 8) for _ in range(n)] for _ in range(k)]
    save = f"from numpy import *; save('a', array({a}, float16)); save('b', array({b}, float16))"
    tools.run(python, "-", stdin=save, cwd=context.work)
    buffers = [f"in:{context.work}/a.npy", f"in:{context.work}/b.npy", f"out:f32:{m}x{n}"]
    options = [f"--groups={m // 32},{n // 32}", *shape, f"--save={context.work}/c.npy"]
    launch(context, target, code, "matmul", *options, *buffers, f"i32:{n}", f"i32:{k}", "null", "null")

    product = tools.run(
        python, "-c", "import numpy; print(numpy.load('c.npy').tolist())", cwd=context.work
    ).stdout
    wanted = [[float(sum(row[i] * b[i][column] for i in range(k))) for column in range(n)] for row in a]
    expect(
        product.strip() == str(wanted), f"Triton on {target}: got {product[:200]}, wanted {str(wanted)[:200]}"
    )


def run(context: Context) -> None:
    for target in context.targets:
        producers = [opencl, hip, freestanding_c, assembly]
        if context.long or target == context.targets[-1]:
            producers.append(rust)
        # Triton does not compile for gfx1032.
        if target in ("gfx1100", "gfx942") or (context.long and target != "gfx1032"):
            producers.append(triton)
        for producer in producers:
            producer(context, target)
        print(f"{target}: {', '.join(producer.__name__ for producer in producers)}")
