"""The crates, a git dependency, `cargo install` and the tarball each work outside the checkout.

The git checks see the last commit, not the working tree. Builds are unoptimised unless the run is long.
"""

import json
import shutil
from pathlib import Path

from . import c_binding, hip
from . import context as tools
from .c_binding import KERNELS
from .context import PROGRAMS, ROOT, Context, expect

GIT_URL = ROOT.as_uri()


def cargo(context: Context, *arguments: str | Path, cwd: Path) -> str:
    """Other people's crates are built once, in a folder that is not the workspace's."""
    env = {"CARGO_TARGET_DIR": str(context.work / "target"), "CARGO_PROFILE_DEV_DEBUG": "false"}
    return tools.run("cargo", *arguments, cwd=cwd, env=env, timeout=1800).stdout


def check_consumer(context: Context, name: str, source: str, patches: str = "") -> None:
    folder = context.work / name
    (folder / "src").mkdir(parents=True)
    shutil.copy(PROGRAMS / "consumer.rs", folder / "src/main.rs")
    dependency = f'aqlrt = {{ {source}, features = ["emulator"] }}'
    (folder / "Cargo.toml").write_text(
        f'[package]\nname = "{name}"\nedition = "2024"\n[dependencies]\n{dependency}\n{patches}'
    )
    printed = cargo(context, "run", KERNELS, cwd=folder)
    expect(printed == "[11.0, 22.0]\n", f"{name} prints {printed}")


def check_crates(context: Context) -> None:
    members = json.loads(cargo(context, "metadata", "--no-deps", "--format-version=1", cwd=ROOT))["packages"]
    published = [member for member in members if member["publish"] != []]
    # The consumer below builds most of them from the packages. A long run has cargo build each one too.
    cargo(
        context,
        "package",
        "--workspace",
        "--allow-dirty",
        *([] if context.long else ["--no-verify"]),
        cwd=ROOT,
    )
    patches = "[patch.crates-io]\n"
    for member in published:
        fields = ("description", "license", "readme", "keywords", "categories", "rust_version")
        lacking = [field for field in fields if not member[field]]
        stem = f"{member['name']}-{member['version']}"
        tools.run("tar", "-xf", context.work / f"target/package/{stem}.crate", "-C", context.work)
        lacking += [
            name for name in ("LICENSE-MIT", "LICENSE-APACHE") if not (context.work / stem / name).is_file()
        ]
        expect(not lacking, f"{stem} lacks {lacking}")
        patches += f'{member["name"]} = {{ path = "../{stem}" }}\n'
    check_consumer(context, "from_packages", f'version = "{published[0]["version"]}"', patches)
    print(f"{len(published)} crates are packaged, and a new crate runs on them")


def check_git(context: Context) -> None:
    commit = tools.run("git", "rev-parse", "HEAD", cwd=ROOT).stdout.strip()
    check_consumer(context, "from_git", f'git = "{GIT_URL}", rev = "{commit}"')
    options = ["--locked", "--git", GIT_URL, "--rev", commit, *([] if context.long else ["--debug"])]
    cargo(context, "install", *options, "--root", context.work / "installed", "aqlrt-cli", cwd=context.work)
    aqlrt = context.work / "installed/bin/aqlrt"
    printed = tools.run(
        aqlrt, "run", KERNELS, "scale", "inout:f32:3", "f32:2", env={"AQLRT_EMULATE": "gfx942"}
    )
    expect(printed.stdout == "6.0\n", f"the installed command prints {printed.stdout}")
    refusal = tools.run(aqlrt, "exec", "--emulate", "gfx942", "--", "true", check=False).stderr
    expect("scripts/package" in refusal, f"exec does not say how to get its libraries: {refusal}")
    print("a git dependency and cargo install work")


def check_tarball(context: Context) -> None:
    made = tools.run(ROOT / "scripts/package", context.work, env={"PROFILE": context.profile}, timeout=1800)
    prefix = context.work / "elsewhere"
    prefix.mkdir()
    tools.run("tar", "-xf", made.stdout.strip(), "-C", prefix, "--strip-components=1")
    on_gpu: list[str | Path] = [prefix / "bin/aqlrt", "exec", "--emulate", "gfx1100", "--"]
    rocminfo = tools.debian("bookworm", "rocminfo") / "usr/bin/rocminfo"
    expect("gfx1100" in tools.run(*on_gpu, rocminfo).stdout, "rocminfo does not list the GPU")
    result = tools.run(*on_gpu, hip.build(context, "gfx1100"), "launch", env={"LD_DEBUG": "files"})
    expect("ok launch" in result.stdout, f"the HIP program prints {result.stdout}")
    started = [
        line for line in result.stderr.splitlines() if "calling init" in line and "libhsa-runtime" in line
    ]
    expect(len(started) == 1 and str(tools.rocm()) not in started[0], f"the HIP program ran on {started}")

    tools.apt("pkg-config")
    search = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = tools.run("pkg-config", "--cflags", "--libs", "--static", "aqlrt", env=search).stdout.split()
    static = ["-l:libaqlrt_c.a" if flag == "-laqlrt_c" else flag for flag in flags]
    for link, env in ((flags, {"LD_LIBRARY_PATH": str(prefix / "lib")}), (static, {})):
        tools.run(
            c_binding.compile_c(context, c_binding.EXAMPLE, *link),
            KERNELS,
            env={"AQLRT_EMULATE": "gfx1201", **env},
        )
    tools.run("bash", prefix / "share/bash-completion/completions/aqlrt")
    print("the tarball runs rocminfo, a HIP program and the C example")


def run(context: Context) -> None:
    check_crates(context)
    check_git(context)
    check_tarball(context)
