"""Images have ROCr's formats, sizes and descriptors, and HIP's textures and surfaces give the host's values.

The software GPU reads no tiled image, so a tool has ROCr lay out its own linearly.
"""

from . import context as tools
from . import hip
from .clients import emulated, expect_scenarios, hsa_kernels
from .context import PROGRAMS, Argument, Context, expect, llvm
from .differences import ABSENT, Comparison, Difference, labelled
from .hsa_common import on_our_library
from .rocr_versions import Rocr, current, pinned

WITHOUT_IMAGES = "gfx942"
TEXTURES = ["filters", "linear_memory", "pitched", "layers_and_gathers", "surfaces"]
# Without this, an assertion of ROCr 7.2 fails on a linear volume of gfx11.
PLAIN_VOLUMES = {"HSA_IMAGE_ENABLE_3D_SWIZZLE_DEBUG": "1"}
LAID_OUT = ".* bytes at 256: .*"
FROM_GFX10_3 = {
    "the descriptor has no field for this pitch, so with ROCr kernels use other texels than the host": [
        Difference(r"^geometry \d, width 63, pitch 768", LAID_OUT, "refused"),
    ],
}
OF_TARGET = {
    "gfx1201": {
        "AMD's address library says that this GPU aligns such rows to 128 bytes": [
            Difference(r"^geometry [2347], width (1|4097),", LAID_OUT, "refused"),
        ]
    },
    "gfx1100": {
        "ROCr makes no linear volume, though `Gfx11Rsrc3dSwModeMask` of its address library allows one": [
            Difference(r"^geometry 2, .*pitch", "refused", LAID_OUT),
            Difference(r"^geometry 2, format", ABSENT, r"\w+"),
        ]
    },
}


def linear_images(context: Context) -> dict[str, str]:
    """The environment in which ROCr makes no tiled image."""
    tool = context.work / "linear.so"
    if not tool.exists():
        flags = ["-std=c++20", "-shared", "-fPIC", "-fno-exceptions", f"-I{pinned().headers}"]
        tools.run(llvm() / "clang", *flags, PROGRAMS / "tools/linear.cpp", "-o", tool)
    return {"HSA_TOOLS_LIB": str(tool)}


def compare(context: Context, rocr: Rocr, targets: list[str]) -> None:
    # Debian builds ROCr with its assertions, and one fails on a pitch that is not aligned.
    program = rocr.build(context, PROGRAMS / "hsa_images.c", *["-DHAS_ASSERTIONS"][: rocr.version == "7.2"])
    for target in targets:
        of_family = {} if target.startswith(("gfx9", "gfx101")) else FROM_GFX10_3
        comparison = Comparison(rocr.version, of_family, OF_TARGET.get(target, {}))
        command = [*program, hsa_kernels(context, target), *(["large"] if target == targets[0] else [])]
        outputs = (
            emulated(context, target, *command, hsa=hsa, env=PLAIN_VOLUMES).stdout
            for hsa in ("system", "aqlrt")
        )
        comparison.add(target, *map(labelled, outputs))
        comparison.finish()


def check_textures(context: Context, target: str, is_checked: bool) -> None:
    program = hip.build(context, target, "hip_textures")
    expect_scenarios(on_our_library(context, target, program, *TEXTURES), target, TEXTURES)
    # The first scenario needs a linear volume.
    witnessed = TEXTURES[target.startswith("gfx11") :]
    theirs = emulated(context, target, program, *witnessed, env=linear_images(context))
    expect_scenarios(theirs, f"ROCr, {target}", witnessed)
    if is_checked:
        check: list[Argument] = [context.aqlrt, "check", "--emulate", target, "--", program]
        tools.run(*check, *TEXTURES)
        found = tools.run(*check, "race", check=False).stderr
        expect("race" in found and "collide" in found, f"the checker misses a race on a texel:\n{found}")
        tiled = emulated(context, target, program, "surfaces", check=False).stderr
        expect("not-emulated" in tiled and "tiled image" in tiled, f"a tiled image gives:\n{tiled}")


def run(context: Context) -> None:
    targets = [target for target in context.targets if target != WITHOUT_IMAGES]
    compare(context, pinned(), [*targets, "gfx906", "gfx1010"])
    if context.long:
        compare(context, current(), [*targets, "gfx906", "gfx1010"])
    for target in targets if context.long else targets[-1:]:
        check_textures(context, target, is_checked=context.long or target == targets[-1])
