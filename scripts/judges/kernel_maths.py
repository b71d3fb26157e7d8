"""The maths of aqlrt-compile's own header is within a few ULP of the host's, which works in `long double`."""

import ctypes
import math
import random
import struct
from collections.abc import Callable
from pathlib import Path

from . import context as tools
from .compiling import SOURCES, aqlrt_run
from .context import Context, expect

# The most that each may be off by, in units of the last place. None is above OpenCL's limit for it.
UNARY = {
    **dict.fromkeys("sqrt floor ceil trunc rint round".split(), 0),
    **dict.fromkeys("exp exp2 exp10 expm1 log log2 log10 log1p sin cos sinpi cospi cbrt rsqrt".split(), 2),
    **dict.fromkeys("tan asin acos atan sinh cosh tanh asinh acosh atanh erf".split(), 4),
    "erfc": 6,
}
BINARY = {
    **dict.fromkeys("fmod remainder fdim nextafter copysign".split(), 0),
    "hypot": 2,
    "atan2": 3,
    "pow": 3,
}
SPECIAL = [0.0, 0.5, 1.0, 2.0, 3.0, 1e-40, 5e-324, 3e38, 1.7e308, math.pi, math.pi / 2, math.inf, math.nan]
LIBM = ctypes.CDLL("libm.so.6")


def reference(name: str, code: str) -> Callable[..., float]:
    def half_turns(x: float, quarters: int) -> float:
        if not math.isfinite(x):
            return math.nan
        halves = 2 * math.fmod(x, 2)
        quarters, rest = quarters + round(halves), (halves - round(halves)) * math.pi / 2
        return (math.cos(rest) if quarters % 2 else math.sin(rest)) * (-1 if quarters % 4 > 1 else 1)

    derived: dict[str, Callable[[float], float]] = {
        "sinpi": lambda x: half_turns(x, 0),
        "cospi": lambda x: half_turns(x, 1),
        "rsqrt": lambda x: math.copysign(math.inf, x) if x == 0 else x**-0.5 if x > 0 else math.nan,
    }
    if name in derived:
        return derived[name]
    kind: type = ctypes.c_longdouble
    if name in ("nextafter", "fdim", "sqrt"):
        # These depend on the type, or would be rounded twice.
        kind, function = (ctypes.c_float, LIBM[name + "f"]) if code == "f" else (ctypes.c_double, LIBM[name])
    else:
        function = LIBM[name + "l"]
    function.restype, function.argtypes = kind, [kind] * (2 if name in BINARY else 1)
    return function


def rounded(code: str, x: float) -> float:
    return ctypes.c_float(x).value if code == "f" else x


def distance(code: str, a: float, b: float) -> float:
    """How many numbers of the type lie between two."""
    if math.isnan(a) or math.isnan(b):
        return 0 if math.isnan(a) and math.isnan(b) else math.inf
    ranks = [int.from_bytes(struct.pack("<" + code, abs(x)), "little") * (-1 if x < 0 else 1) for x in (a, b)]
    return abs(ranks[0] - ranks[1])


def arguments(code: str, count: int) -> list[tuple[float, float]]:
    generator, widest = random.Random(1), 127 if code == "f" else 1023

    def draw() -> float:
        near_one = 1 + generator.uniform(-1, 1) * 2 ** -generator.uniform(0, 20)
        anywhere = 2 ** generator.uniform(-widest - 20, widest)
        moderate = [generator.uniform(0, top) for top in (1, 4, 30, widest, 1e5)]
        size = generator.choice([near_one, anywhere, generator.randrange(40), *moderate])
        return size * generator.choice([1, 1, -1])

    special = [sign * x for x in SPECIAL for sign in (1, -1)]
    pairs = [(x, y) for x in special for y in special]
    pairs += [(draw(), draw()) for _ in range(count - len(pairs))]
    return [(rounded(code, x), rounded(code, y)) for x, y in pairs]


def save(path: Path, code: str, values: list[float]) -> str:
    header = f"{{'descr': '<f{struct.calcsize(code)}', 'fortran_order': False, 'shape': ({len(values)},)}}\n"
    data = struct.pack(f"<{len(values)}{code}", *values)
    path.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data)
    return f"in:{path}"


def check(context: Context, target: str, real: str, count: int) -> None:
    code, limits, output = real[0], UNARY | BINARY, context.work / "results.npy"
    pairs = arguments(code, count)
    inputs = [save(context.work / f"{axis}.npy", code, [pair[axis] for pair in pairs]) for axis in (0, 1)]
    calls = " ".join(f"X({name}({'x, y' if name in BINARY else 'x'}))" for name in limits)
    options = [f"-DREAL={real}", f"-DFUNCTIONS={calls}", f"--items={count}", f"--save={output}", "--no-check"]
    aqlrt_run(
        context, target, SOURCES / "maths.hip", "evaluate", *inputs, f"out:{len(limits)}x{count}", *options
    )
    layout = struct.Struct(f"<{len(limits) * count}{code}")
    results, worst, wrong = layout.unpack(output.read_bytes()[-layout.size :]), {}, []
    for row, (name, limit) in enumerate(limits.items()):
        function, arity = reference(name, code), 2 if name in BINARY else 1
        cases = zip(pairs, results[row * count :], strict=False)
        worst[name], pair, got = max(
            (distance(code, got, rounded(code, function(*pair[:arity]))), pair, got) for pair, got in cases
        )
        if worst[name] > limit:
            wrong.append(f"{name}{pair[:arity]} is {got!r}, {worst[name]} ULP off")
    expect(not wrong, f"{real} on {target}: " + "\n".join(wrong))
    print(
        f"{real} on {target}, worst ULP of {count}:",
        ", ".join(f"{name} {ulp}" for name, ulp in worst.items()),
    )


def run(context: Context) -> None:
    tools.llvm()
    for target in context.targets if context.long else context.targets[-1:]:
        for real in ("float", "double"):
            check(context, target, real, 1 << (17 if context.long else 12))
