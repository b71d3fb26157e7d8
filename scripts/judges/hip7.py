"""Programs of unmodified HIP 7.2 run on ROCr 7.2 and on our HSA library: those of HIP 6.3.3, and virtual memory."""

from pathlib import Path

from . import context as tools
from . import hip, hsa_hip, hsa_images, hsa_together, stacks
from .clients import expect_scenarios, hsa_kernels
from .context import PROGRAMS, Argument, Context, expect, llvm
from .stacks import RUNTIMES, on_runtime

VIRTUAL_MEMORY = ["pool", "graph_memory", "growing", "aliases", "exported", "peer_mapping"]
# ROCr 7.2 sizes gfx1151's save area rightly only if the driver publishes the size.
APU = "gfx1151,driver=1.18"


def build(context: Context, target: str, name: str) -> Path:
    stack, program = stacks.rocm7(), context.work / f"{name}.{target}"
    flags = ["-x", "hip", "-O2", f"--offload-arch={target}", *stacks.hip_flags(stack)]
    tools.run(llvm() / "clang++", *flags, "-c", PROGRAMS / f"{name}.hip", "-o", f"{program}.o")
    link = [*stack.link_flags("amdhip64", "hiprtc"), f"-Wl,--dynamic-linker={stack.linker}"]
    tools.run(llvm() / "clang++", f"{program}.o", *link, "-o", program)
    return stack.launcher(program)


def check(context: Context, machine: str, command: list[Argument], scenarios: list[str], **env: str) -> None:
    for hsa, runtime in RUNTIMES.items():
        result = on_runtime(context, hsa, machine, *command, *scenarios, env=env)
        expect_scenarios(result, f"{runtime}, {machine}", scenarios)
        printed = "item 5 says hello 2.50\n" in result.stdout
        expect(printed or "printf" not in scenarios, f"on {machine}, printf gave:\n{result.stdout}")


def check_fatal(context: Context, target: str, program: Path, scenario: str) -> None:
    """HIP 7 gives the program an error where HIP 6 aborts it."""
    for hsa, runtime in RUNTIMES.items():
        result = on_runtime(context, hsa, target, program, scenario, timeout=120)
        expect(f"ok {scenario}\n" in result.stdout, f"{scenario} on {runtime}, {target}:\n{result.stdout}")
        expect(scenario != "assert" or hip.FATAL["assert"] in result.stderr, f"it says {result.stderr}")
        print(f"{runtime}, {target}: {scenario}", flush=True)


def check_target(context: Context, target: str) -> None:
    client, features = build(context, target, "hip_client"), build(context, target, "hip_features")
    pair = f"{target},{target}"
    check(context, pair, [client], [*hip.ORDINARY, "peers"])
    check(context, f"{target}:small-bar,{target}:small-bar", [client], ["launch", "memory", "peers"])
    for scenario in hip.FATAL:
        check_fatal(context, target, client, scenario)
    code = hsa_kernels(context, target)
    check(context, pair, [features, code], [*hsa_hip.FEATURES, "discrete", "peer_access"])
    check(context, pair, [build(context, target, "hip_virtual_memory")], VIRTUAL_MEMORY)
    together = build(context, target, "hip_together")
    check(context, target, [together], hsa_together.SCENARIOS)
    if target in hsa_together.RETRYING_TARGETS:
        check(context, target, [together], hsa_together.WITH_XNACK, **hsa_together.XNACK)
    if target != hsa_images.WITHOUT_IMAGES:
        textures = on_runtime(
            context, "aqlrt", target, build(context, target, "hip_textures"), *hsa_images.TEXTURES
        )
        expect_scenarios(textures, f"aqlrt, {target}", hsa_images.TEXTURES)
    if target == context.targets[-1]:
        hsa_hip.check(context, f"{target}:vram=1G", [features, "-"], hsa_hip.HUNGRY)


def run(context: Context) -> None:
    for target in context.targets:
        check_target(context, target)
    check(context, APU, [build(context, "gfx1151", "hip_features"), "-"], ["integrated", "kinds"])
