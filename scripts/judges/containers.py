"""Containers made by LLVM's own tools load and run, and its other outputs are each recognised."""

import hashlib
import struct
import zlib
from pathlib import Path

from . import context as tools
from .command import inspect, launch
from .context import PROGRAMS, Argument, Context, expect

SOURCE = PROGRAMS / "contained.hip"
VALUES = {"first": 11, "second": 22}
DECOY = "gfx906"


class Maker:
    """Builds files for one GPU, with code for another beside it."""

    def __init__(self, context: Context, target: str) -> None:
        self.target = target
        self.folder = context.work / target
        self.folder.mkdir()

    def tool(self, name: str, program: str, *arguments: Argument, env: dict[str, str] | None = None) -> Path:
        tools.run(tools.llvm() / program, *arguments, "-o", self.folder / name, env=env)
        return self.folder / name

    def hip(self, name: str, *flags: str, kernel: str = "first", env: dict[str, str] | None = None) -> Path:
        targets = [self.target] if "--no-gpu-bundle-output" in flags else [DECOY, self.target]
        options = [
            "-x",
            "hip",
            "-O2",
            "-fPIC",
            "-nogpuinc",
            "-nogpulib",
            f"--offload-arch={','.join(targets)}",
        ]
        defines = [f"-DNAME={kernel}", f"-DVALUE={VALUES[kernel]}"]
        return self.tool(name, "clang", *options, *defines, *flags, SOURCE, env=env)

    def bare(self, name: str, *flags: str) -> Path:
        return self.hip(name, "--cuda-device-only", "--no-gpu-bundle-output", *flags)

    def write(self, name: str, contents: bytes) -> Path:
        (self.folder / name).write_bytes(contents)
        return self.folder / name

    def repack(self, name: str, version: int, method: int, payload: bytes, bundle: bytes) -> Path:
        """A compressed bundle that LLVM 22 no longer writes. It must still read it."""
        size = {1: struct.pack("<I", len(bundle)), 2: struct.pack("<II", 24 + len(payload), len(bundle))}
        sizes = size.get(version, struct.pack("<QQ", 32 + len(payload), len(bundle)))
        digest = hashlib.md5(bundle, usedforsecurity=False).digest()[:8]
        file = self.write(name, b"CCOB" + struct.pack("<HH", version, method) + sizes + digest + payload)
        listed = tools.run(tools.llvm() / "clang-offload-bundler", "--list", "--type=o", f"--input={file}")
        expect(self.target in listed.stdout, f"clang-offload-bundler does not read {name}")
        return file

    def with_one_kernel(self) -> list[Path]:
        files = [self.bare(f"v{version}.hsaco", f"-mcode-object-version={version}") for version in (4, 5, 6)]
        plain = self.hip("plain.hipfb", "--cuda-device-only", "-fuse-cuid=none")
        for version in (2, 3):
            env = {"COMPRESSED_BUNDLE_FORMAT_VERSION": str(version)}
            flags = ("--cuda-device-only", "-fuse-cuid=none", "--offload-compress")
            files.append(self.hip(f"zstd{version}.ccob", *flags, env=env))
            expect(
                files[-1].read_bytes()[4:8] == bytes([version, 0, 1, 0]), f"not version {version} with zstd"
            )
        bundle = plain.read_bytes()
        files.append(self.repack("zstd1.ccob", 1, 1, files[-1].read_bytes()[32:], bundle))
        files += [self.repack(f"zlib{v}.ccob", v, 0, zlib.compress(bundle), bundle) for v in (1, 2, 3)]
        images = [
            f"--image=file={self.write('k.ptx', b'.version 8.0')},triple=nvptx64-nvidia-cuda,arch=sm_80",
            f"--image=file={files[2]},triple=amdgcn-amd-amdhsa,arch={self.target},kind=openmp",
        ]
        return [*files, plain, self.tool("offload.bin", "llvm-offload-binary", *images)]

    def with_two_kernels(self) -> list[Path]:
        objects = [
            self.hip("first.o", "-c"),
            self.hip("second.o", "-c", "--offload-compress", kernel="second"),
        ]
        main = self.write("main.c", b"int main(void) { return 0; }")
        second = self.hip("second.hipfb", "--cuda-device-only", kernel="second").read_bytes()
        return [
            self.tool("library.so", "clang", "-shared", *objects),
            self.tool("program", "clang", main, *objects, "-Wl,--unresolved-symbols=ignore-all"),
            self.write("concatenated", (self.folder / "zlib1.ccob").read_bytes() + second),
        ]

    def wrong(self) -> dict[Path, str]:
        """Files that cannot be loaded, and what the error must say."""
        code = self.write("k.c", b"__attribute__((amdgpu_kernel)) void k(void) {} void *p = &p;")
        amdgcn: list[Argument] = ["-nogpulib", f"-mcpu={self.target}", code, "-target"]
        unlinked = self.tool("k.o", "clang", "-c", *amdgcn, "amdgcn-amd-amdhsa")
        plain = self.write("plain.c", b"int f(void) { return 1; }")
        stripped = self.tool("stripped", "llvm-strip", "--strip-sections", self.folder / "v5.hsaco")
        return {
            unlinked: "ld.lld -shared",
            self.tool(
                "relr", "ld.lld", "-shared", "-Bsymbolic", "--pack-dyn-relocs=relr", unlinked
            ): "packed",
            self.tool("k.bc", "clang", "-c", "-emit-llvm", *amdgcn, "amdgcn-amd-amdhsa"): "LLVM bitcode",
            self.tool("k.txt", "clang", "-S", *amdgcn, "amdgcn-amd-amdhsa"): "source code",
            self.tool("mesa.o", "clang", "-c", *amdgcn, "amdgcn-mesa-mesa3d"): "Mesa",
            self.tool("ptx", "clang", "-S", "-target", "nvptx64", "-march=sm_52", plain): "PTX",
            self.tool("host.o", "clang", "-c", plain): "no AMD GPU code",
            self.hip("rdc.o", "-c", "-fgpu-rdc", "--no-offload-new-driver"): "--hip-link",
            self.hip("rdc-new.o", "-c", "-fgpu-rdc", "--offload-new-driver"): "LLVM bitcode",
            self.hip(
                "rdc.hipfb", "--cuda-device-only", "-fgpu-rdc", "-c", "--gpu-bundle-output"
            ): "LLVM bitcode",
            self.write("cut", (self.folder / "library.so").read_bytes()[:-100]): "truncated",
            stripped: "section table",
            self.write("source.txt", SOURCE.read_bytes()): "source code",
        }


def check_runs(context: Context, target: str, file: Path, kernels: list[str]) -> None:
    images = [image for image in inspect(context, file) if image.get("target") == target]
    listed = [kernel["name"] for image in images for kernel in image["kernels"]]
    expect(listed == kernels, f"{file.name} lists {listed} for {target}")
    for kernel in kernels:
        result = launch(context, target, file, kernel, "out:i32:1")
        expect(result == [[VALUES[kernel]]], f"{kernel} of {file.name} gives {result} on {target}")


def run(context: Context) -> None:
    for target in context.targets:
        maker = Maker(context, target)
        single, double = maker.with_one_kernel(), maker.with_two_kernels()
        for file in single + double:
            check_runs(context, target, file, list(VALUES) if file in double else ["first"])
        wrong = maker.wrong()
        for file, words in wrong.items():
            result = tools.run(context.aqlrt, "run", file, "k", env={"AQLRT_EMULATE": target}, check=False)
            expect(result.returncode == 1 and words in result.stderr, f"{file.name}: {result.stderr}")
        print(f"{target}: {len(single + double)} containers run, {len(wrong)} wrong files are explained")
