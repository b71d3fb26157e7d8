"""ROCm OpenCL 7.2 runs on our HSA library: clinfo, and piglit's `cl` profile with the passes of ROCr 7.2."""

from . import stacks
from .clients import LIBRARIES
from .context import Context, debian, expect
from .hsa_opencl import check_clinfo, check_piglit
from .opencl import OpenCl, piglit


def install() -> OpenCl:
    stack = stacks.rocm7()
    folders = [stack.search_path, debian("trixie", "ocl-icd-libopencl1") / LIBRARIES, piglit() / "lib"]
    env = {"OCL_ICD_VENDORS": str(stack.find("etc/OpenCL/vendors")), "AMD_COMGR_CACHE": "0"}
    # Some of piglit's kernels convert pointers in a way that clang 22 makes an error.
    env["AMD_OCL_BUILD_OPTIONS_APPEND"] = "-Wf,-Wno-incompatible-pointer-types"
    return OpenCl([stack.linker, "--library-path", ":".join(map(str, folders))], env, [])


def run(context: Context) -> None:
    client = install()
    check_clinfo(context, client, ",".join(context.targets))
    differing = sum(check_piglit(context, client, target) for target in context.targets)
    expect(differing == 0, f"{differing} of piglit's tests pass on ROCr and not on our library")
