"""Every example runs on each target, and finds its own result correct."""

from . import context as tools
from .context import ROOT, Context, expect


def run(context: Context) -> None:
    context.cargo_build("-p", "aqlrt-examples", "--examples")
    names = sorted(source.stem for source in (ROOT / "examples/examples").glob("*.rs"))
    names.remove("rocblas")  # The judge `sharing` has the library for it.
    expect(names, "there are no examples")
    for target in context.targets:
        for name in names:
            machine = f"{target},gfx1100" if name == "two_gpus" else target
            result = tools.run(
                context.built / "examples" / name, env={"AQLRT_EMULATE": machine}, cwd=context.work
            )
            expect(result.stdout and not result.stderr, f"{name} on {target}: {result.stdout}{result.stderr}")
        print(f"{target}: {', '.join(names)}")
