"""Builds the measuring programs, and gives the command for each job."""

import os
import shlex
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from judges import cupy_arrays, llama, python_binding, stacks
from judges.clients import LIBRARIES, link_to_rocm
from judges.context import PROGRAMS, ROOT, Argument, Context, cached, debian, llvm, rocm, run
from judges.stacks import Stack

from .rows import Job

SOURCES = ROOT / "compare/programs"
PINNED_ROCM, CURRENT_ROCM = "6.3.3", "7.2"
# These spin on the GPU, so the program gets one core and the emulator the others. Elsewhere one core would be
# unfair to ROCr and HIP, whose helper threads are busy.
ON_ONE_CORE = ("launch", "load", "first-loads", "token-one-core")


@dataclass(frozen=True)
class Command:
    words: list[Argument]
    env: dict[str, str] = field(default_factory=dict)


class Programs:
    def __init__(self, context: Context, rocm_version: str) -> None:
        self.context, self.target = context, context.targets[0]
        self.stack = stacks.rocm7() if rocm_version == CURRENT_ROCM else None

    def build(self, source: str, *flags: Argument) -> Path:
        program = self.context.work / Path(source).stem
        if not program.exists():
            common = ["-O2", "-Wall", "-Werror", "-Wno-unused-function", f"-I{PROGRAMS}"]
            run(llvm() / "clang", SOURCES / source, *common, *flags, "-o", program)
        return program

    def build_on(self, stack: Stack, source: str, *libraries: str) -> Path:
        headers = f"-idirafter{stack.roots[0]}/usr/include"
        return self.build(source, "-D__HIP_PLATFORM_AMD__", headers, *stack.link_flags(*libraries))

    @cached_property
    def hsa_rows(self) -> Path:
        if self.stack:
            return self.build_on(self.stack, "hsa_rows.c", "hsa-runtime64")
        return self.build("hsa_rows.c", f"-I{rocm()}/include", *link_to_rocm("hsa-runtime64"))

    @cached_property
    def hip_rows(self) -> Path:
        if self.stack:
            return self.build_on(self.stack, "hip_rows.c", "amdhip64")
        headers = debian("sid", "libamdhip64-dev") / "usr/include"
        return self.build(
            "hip_rows.c", "-D__HIP_PLATFORM_AMD__", f"-isystem{headers}", *link_to_rocm("amdhip64")
        )

    @cached_property
    def python(self) -> Command:
        """One interpreter for both sides, which has CuPy and our package."""
        python, env = cupy_arrays.install(self.context)
        wheel = python_binding.build_wheel(self.context)
        return Command(python, env | python_binding.install_alone(self.context, wheel))

    def code_object(self, job: Job) -> Path:
        source = (SOURCES / "kernels.c").read_text()
        source += "".join(f"VADD(vadd{number})\n" for number in range(job.kernels) if job.kernels > 1)
        if job.work == "futures":
            source += (SOURCES / "hold.c").read_text()
        flags = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={self.target}", "-mcode-object-version=5"]
        flags += ["-O2", "-nogpulib", "-ffreestanding"]

        def build(folder: Path) -> None:
            run(llvm() / "clang", *flags, "-xc", "-", "-o", folder / "code", stdin=source)

        return cached(f"compare-{self.target}-{zlib.crc32(source.encode()):08x}", build) / "code"

    def start(self, job: Job, stack: Stack | None, *program: Argument) -> list[Argument]:
        """The words that start a program. The stopwatch comes after the shell that a stack needs, which is not timed."""
        stopwatch = [self.build("stopwatch.c")] if job.work == "process" else []
        if not stack:
            return [*stopwatch, *program]
        linker = shlex.join(map(str, [*stopwatch, stack.linker]))
        return ["sh", "-c", f'exec {linker} --library-path {stack.shell_path} "$@"', "sh", *program]

    def command(self, job: Job) -> Command:
        # Only a kernel that really runs can keep futures pending.
        env = {"AQLRT_EMULATE_SKIP_KERNELS": "0" if job.work == "futures" else "1"}
        if job.is_llama:
            packages = ["llama.cpp-tests", "libllama-dev", "libggml0-backend-hip"]
            stack = Stack((debian("sid", *packages, dependencies=True),))
            program = self.build_on(stack, "llama_rows.cpp", "llama", "ggml")
            backends = stack.find(f"{LIBRARIES}/ggml/backends*")
            words = self.start(job, stack, program, backends, llama.weights() / "Q8_0.gguf")
            env |= stacks.override(self.target)
        elif job.side in ("CuPy", "Python"):
            script = Path(__file__).with_name("python_rows.py")
            words = [*self.python.words, script, job.side, self.code_object(job)]
            env |= self.python.env
        elif job.side == "Rust":
            words = self.start(job, None, self.context.built / "rust-rows", self.code_object(job))
        else:
            program = self.hip_rows if job.side == "HIP" else self.hsa_rows
            words = self.start(job, self.stack, program, self.code_object(job))
        if job.work in ON_ONE_CORE:
            words[:0] = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        return Command([*words, job.work, str(job.number)], env)
