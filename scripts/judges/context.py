"""What every judge gets: the options, the built binaries, and third-party tools installed on demand."""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).resolve().parent / "programs"
CACHE = Path(os.environ.get("AQLRT_INTEROP_CACHE", Path.home() / ".cache" / "aqlrt-interop"))
TARGETS = ("gfx90a", "gfx942", "gfx1032", "gfx1100", "gfx1201")

Argument = str | Path


class Failure(Exception):
    """A judge found a fault, or could not run."""


class Lacking(Failure):
    """A judge has nothing to check on the GPUs that --target chose."""


def expect(condition: object, message: str) -> None:
    if not condition:
        raise Failure(message)


def run(
    *command: Argument,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
    timeout: float = 600,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    """Runs a command with `env` added to the environment, and captures its output."""
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            input=stdin,
            capture_output=True,
            errors="replace",
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise Failure(f"no end after {timeout} s: {shlex.join(words)}") from error
    except FileNotFoundError as error:
        raise Failure(f"{words[0]} is not installed") from error
    if check and result.returncode != 0:
        output = (result.stdout + result.stderr)[-4000:]
        raise Failure(f"exit status {result.returncode}: {shlex.join(words)}\n{output}")
    return result


@contextmanager
def exclusively(name: str) -> Iterator[None]:
    """Keeps judges that run side by side from installing the same thing at once."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """A folder in the cache that `build` fills the first time."""
    folder, stamp = CACHE / name, CACHE / f"{name}.done"
    with exclusively(name):
        if not stamp.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            stamp.touch()
    return folder


@exclusively("apt")
def apt(*packages: str) -> None:
    """Installs Debian packages on this machine, unless they are there."""
    status = run("dpkg-query", "-W", "-f=${db:Status-Abbrev}\n", *packages, check=False)
    if status.returncode == 0 and set(status.stdout.split()) == {"ii"}:
        return
    root = [] if os.geteuid() == 0 else ["sudo"]
    run(*root, "apt-get", "update")
    install = ["apt-get", "install", "-y", "--no-install-recommends", *packages]
    run(*root, *install, env={"DEBIAN_FRONTEND": "noninteractive"}, timeout=1800)


def llvm() -> Path:
    """The folder of LLVM 22's programs: clang, ld.lld, llvm-mc, clang-offload-bundler and so on."""
    apt("clang-22", "lld-22", "llvm-22", "clang-tools-22")
    return Path("/usr/lib/llvm-22/bin")


def conda(name: str, *specs: str, dependencies: bool = True) -> Path:
    """The prefix of an environment of conda-forge packages."""

    def create(folder: Path) -> None:
        flags = [] if dependencies else ["--no-deps"]
        with exclusively("micromamba"):
            run("micromamba", "create", "-yq", "-p", folder / "env", "-c", "conda-forge", *flags, *specs)

    return cached(name, create) / "env"


def rocm() -> Path:
    """The prefix of ROCr and HIP 6.3.3."""
    return conda("rocm-6.3.3", "hip-runtime-amd=6.3.3", "rocr-runtime=6.3.3")


def device_libraries() -> Path:
    """The folder for clang's `--rocm-device-lib-path`."""
    return conda("device-libs-6.4.3", "rocm-device-libs=6.4.3", dependencies=False) / "lib/amdgcn/bitcode"


def debian(suite: str, *packages: str, dependencies: bool = False) -> Path:
    """The root of packages of any Debian suite, unpacked and not installed."""

    def unpack(folder: Path) -> None:
        state = folder / "apt"
        for part in ("lists/partial", "cache/archives/partial", "none"):
            (state / part).mkdir(parents=True)
        (state / "status").touch()
        find_mirror = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
        with exclusively("apt"):
            if not run(*find_mirror).stdout:
                run("apt-get", "update")
            mirror = run(*find_mirror).stdout.split()[0]
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        # Experimental is not a whole suite: its packages depend on sid's.
        suites = [suite, "sid"] if suite == "experimental" else [suite]
        (state / "list").write_text(
            "".join(f"deb [signed-by={keyring}] {mirror} {name} main\n" for name in suites)
        )
        private = {
            "Etc::sourcelist": "list",
            "Etc::sourceparts": "none",
            "State::lists": "lists",
            "State::status": "status",
            "Cache": "cache",
        }
        apt_get = ["apt-get", *(f"-oDir::{key}={state / part}" for key, part in private.items())]
        run(*apt_get, "update")
        fetch = ["-y", "-d", "--no-install-recommends", "install"] if dependencies else ["download"]
        run(*apt_get, "-t", suite, *fetch, *packages, cwd=state / "cache/archives", timeout=1800)
        for package in (state / "cache/archives").glob("*.deb"):
            run("dpkg-deb", "-x", package, folder / "root")
        shutil.rmtree(state)

    return cached("-".join([suite, *packages]), unpack) / "root"


def virtual_environment(name: str, *requirements: str) -> Path:
    """The `bin` folder of a Python environment with packages from PyPI."""

    def create(folder: Path) -> None:
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/pip", "install", "-q", *requirements, timeout=1800)

    return cached(name, create) / "bin"


@dataclass(frozen=True)
class Context:
    """One judge's run."""

    targets: Sequence[str]
    """The GPUs to test."""
    long: bool
    """Whether to run the full sweeps."""
    profile: str
    """The cargo profile of the binaries under test."""
    work: Path
    """An empty folder for this run's files."""
    findings: Path | None = None
    """If set, programs on our HSA library run under the checker, whose findings are added to this file."""

    @property
    def narrowed(self) -> bool:
        """Whether --target chose the GPUs. If not, a judge may test others than the usual ones."""
        return self.targets is not TARGETS

    @property
    def built(self) -> Path:
        """The folder of cargo's binaries and libraries."""
        target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
        return target / ("debug" if self.profile == "dev" else self.profile)

    @property
    def aqlrt(self) -> Path:
        """The `aqlrt` command."""
        return self.built / "aqlrt"

    def cargo_build(self, *arguments: Argument) -> None:
        run("cargo", "build", "--profile", self.profile, *arguments, cwd=ROOT, timeout=1800)
