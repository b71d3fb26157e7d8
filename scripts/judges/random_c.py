"""Seeded random C functions with no undefined behaviour, over programs/differential.h."""

import random
from dataclasses import dataclass, field

INTEGERS = ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64"]
FLOATS = ["f16", "bf16", "f32", "f64"]
VECTORS = ["u8x4", "i8x4", "u16x2", "i16x2", "f16x2", "f32x2"]
SCALARS = [*INTEGERS, "u32", "i32", *FLOATS, "f32"]
COMPARISONS = ["<", "<=", "==", "!=", ">", ">="]
ARRAY_LENGTHS = [4, 8, 16, 64]


def width(kind: str) -> int:
    return int(kind.split("x")[0].lstrip("uibf"))


@dataclass
class Generator:
    """Writes one function. Its names start with `name`."""

    name: str
    random: random.Random
    variables: dict[str, list[str]] = field(default_factory=dict)
    arrays: list[tuple[str, str, int]] = field(default_factory=list)
    callees: list[str] = field(default_factory=list)
    uniform: bool = False
    """Whether to use only what is the same in every lane, which makes scalar instructions."""

    def pick(self, *choices: str) -> str:
        return self.random.choice(choices)

    def constant(self, kind: str) -> str:
        if kind in FLOATS:
            # Not +0, since clang 22 can turn 0 - x into -x.
            value = self.pick(
                "-0.0", "0.5", "1.0", "-1.0", "2.0", "-4.0", "0.15915494", "3.25", "1e-3", "777.0"
            )
            return f"({kind}){value}f"
        power = 1 << self.random.randrange(width(kind))
        bits = self.random.choice(
            [self.random.randint(-16, 64), power, power - 1, self.random.getrandbits(64)]
        )
        return f"({kind}){bits % 2**64:#x}ul"

    def leaf(self, kind: str) -> str:
        names = [name for name in self.variables.get(kind, []) if not self.uniform or name.startswith("s")]
        arrays = [array for array in self.arrays if array[1] == kind and not self.uniform]
        if arrays and self.random.random() < 0.3:
            return self.element(self.random.choice(arrays))
        if kind in SCALARS and self.random.random() < 0.15:
            return self.constant(kind)
        if names and self.random.random() < 0.9:
            return self.pick(*names)
        return self.from_bits(kind, "shared" if self.uniform else self.pick("x", "y"))

    def from_bits(self, kind: str, source: str) -> str:
        bits = f"({source} >> {self.random.randrange(0, 65 - width(kind), 8)})"
        if kind in VECTORS:
            part, count = kind.split("x")
            return f"({kind}){{{', '.join(self.from_bits(part, source) for _ in range(int(count)))}}}"
        if kind in INTEGERS:
            return f"({kind}){bits}"
        return self.pick(f"from_bits_{kind}({bits})", f"({kind})(({kind})(i16){bits} / ({kind})64)")

    def element(self, array: tuple[str, str, int]) -> str:
        name, _, length = array
        return f"{name}[{self.leaf(self.pick('u32', 'u8'))} % {length}]"

    def expression(self, kind: str, depth: int) -> str:
        if depth == 0:
            return self.leaf(kind)
        chance = self.random.random()
        if kind in VECTORS:
            text = self.vector(kind, depth - 1)
        elif chance < 0.2:
            text = self.conversion(kind, depth - 1)
        elif chance < 0.3:
            a, b = (self.expression(kind, depth - 1) for _ in range(2))
            text = f"{self.condition(depth - 1)} ? {a} : {b}"
        else:
            text = (self.integer if kind in INTEGERS else self.floating)(kind, depth - 1)
        # The cast also drops any excess precision.
        return f"(({kind})({text}))"

    def condition(self, depth: int) -> str:
        kind = self.pick(*SCALARS)
        a, b = self.expression(kind, depth), self.leaf(kind)
        forms = [f"({a} {self.pick(*COMPARISONS)} {b})"] * 3 + [f"!({a} {self.pick(*COMPARISONS)} {b})"]
        if kind in FLOATS:
            forms.append(
                f"__builtin_isfpclass({a}, {self.random.randrange(256) * 4 + self.random.choice([0, 3])})"
            )
        return self.pick(*forms)

    def conversion(self, kind: str, depth: int) -> str:
        parts = [vector for vector in VECTORS if vector.startswith(f"{kind}x")]
        if parts and self.random.random() < 0.4:
            return f"({self.expression(self.pick(*parts), depth)}).{self.pick('x', 'y')}"
        source = self.pick(*SCALARS)
        value = self.expression(source, depth)
        if kind == "f16" and source in ("f32", "f64"):
            # Narrowing a product, clang 22 adds +0 to it anyway, which would show if it were -0.
            # Not for bf16, where it would move this addition to after the narrowing.
            return f"{value} + 0.0f"
        if source in INTEGERS or kind in FLOATS:
            return f"(f32){value}" if "bf16" in (source, kind) else value
        limit = 2.0 ** (width(kind) - kind.startswith("i"))
        least = -limit if kind.startswith("i") else 0.0
        truncated = f"TRUNCATE({kind}, {'f64' if source == 'f64' else 'f32'}, {value}, {least}f, {limit}f)"
        return self.pick(truncated, truncated, f"bits_{source}({value})")

    def integer(self, kind: str, depth: int) -> str:
        a, b, c = self.expression(kind, depth), self.expression(kind, depth), self.leaf(kind)
        bits = width(kind)
        # Unsigned and at least as wide as int, so that nothing overflows.
        wide, unsigned = f"(u{max(bits, 32)})", f"(u{bits})"
        count = self.pick(f"({b} & {bits - 1})", str(self.random.randrange(bits)))
        builtin = f"__builtin_elementwise_{self.pick('min', 'max', 'add_sat', 'sub_sat')}"
        forms = [
            f"{wide}{a} {self.pick('+', '-', '*')} {b}",
            f"{wide}{a} {self.pick('+', '-', '*')} {b} {self.pick('+', '^', '|')} {wide}{c}",
            f"{a} {self.pick('&', '|', '^')} {self.pick('', '~')}{b}",
            f"({a} & {c}) | ({b} & ~{c})",
            f"{a} {self.pick('/', '%')} divisor_{kind}({b})",
            f"({wide}{a} << {count}) {self.pick('+', '|')} {c}",
            f"({a} >> {count}) {self.pick('', f'& {2 ** self.random.randrange(1, bits) - 1}ul')}",
            f"{builtin}(({kind}){a}, ({kind}){b})",
            f"{builtin}(({kind})__builtin_elementwise_{self.pick('min', 'max')}(({kind}){a}, ({kind}){c}), ({kind}){b})",
            f"__builtin_rotate{self.pick('left', 'right')}{bits}({a}, {b})",
            # With a default of -1, clang 22 counts a narrow type's zeros as if it had 32 bits.
            f"__builtin_{self.pick('clzg', 'ctzg')}({unsigned}{a}, {self.pick('-1', '64') if bits > 16 else bits})",
            f"__builtin_popcountg({unsigned}{a}) + {wide}{b}",
            # At -O0 for gfx11, clang 22 copies only half of each word of a 64-bit byte swap.
            f"__builtin_{self.pick('bitreverse', 'bswap' if bits in (16, 32) else 'bitreverse')}{bits}({a})",
            f"{a} < 0 ? -{wide}{a} : {a}" if depth == 0 else f"-{wide}{a}",
            f"({{ {kind} out; __builtin_{self.pick('add', 'sub', 'mul')}_overflow({a}, {b}, &out) + {wide}out; }})",
            f"{self.condition(depth)} + {wide}{b}",
            f"(u128){a} * {b} >> {bits}",
            # In 32 bits only: in 64, clang 22 makes this a v_mad_u64_u32 and loses the masks.
            f"((u32){a} & 0xffffff) * ((u32){b} & 0xffffff) + (u32){c}",
        ]
        if self.callees and not self.uniform:
            forms.append(f"{self.pick(*self.callees)}({a}, {b}, {self.leaf('u64')})")
        return self.pick(*forms)

    def floating(self, kind: str, depth: int) -> str:
        a, b, c = self.expression(kind, depth), self.expression(kind, depth), self.leaf(kind)
        b = self.pick(b, b, f"(-{b})", f"__builtin_elementwise_abs(({kind}){b})")
        forms = [f"{a} {operator} {b}" for operator in "++-**/"]
        # The host has these for float and double alone; narrower types widen exactly.
        suffix, host = ("", "f64") if kind == "f64" else ("f", "f32")
        rounding = self.pick("floor", "ceil", "trunc", "rint", "round")
        forms += [
            f"__builtin_{rounding}{suffix}({a})",
            f"__builtin_sqrt{suffix}({a})",
            f"__builtin_fma{suffix}({a}, {b}, {c})",
            # Adding zero hides which zero was chosen.
            f"__builtin_f{self.pick('min', 'max')}{suffix}({a}, {b}) + ({host})0",
            f"__builtin_fmin{suffix}(__builtin_fmax{suffix}({a}, 0), {self.pick('1', '4')}) + ({host})0",
            f"__builtin_ldexp{suffix}({a}, {self.leaf('i8')})",
        ]
        return self.pick(*forms)

    def vector(self, kind: str, depth: int) -> str:
        part, count = kind.split("x")
        a, b = self.expression(kind, depth), self.expression(kind, depth)
        order = "".join(self.random.choice("xyzw"[: int(count)]) for _ in range(int(count)))
        forms = [f"({a}).{order}", f"({kind}){{{', '.join(self.expression(part, depth) for _ in order)}}}"]
        if part in FLOATS:
            forms += [f"{a} {operator} {self.pick('', '-')}({b}).{order}" for operator in "+-*"]
            return self.pick(*forms, f"{a} * {self.constant(part)}")
        unsigned = f"(u{kind[1:]})"
        forms += [f"{unsigned}{a} {operator} {unsigned}({b}).{order}" for operator in "+-*^"]
        forms += [
            f"{unsigned}{a} << ({unsigned}{b} & (u{part[1:]})7)",
            f"{a} >> ({b} & ({part})7)",
            f"__builtin_elementwise_{self.pick('min', 'max', 'add_sat', 'sub_sat')}({a}, {b})",
        ]
        return self.pick(*forms)

    def statement(self, depth: int) -> str:
        chance = self.random.random()
        if depth and chance < 0.15:
            return (
                f"if ({self.condition(1)}) {{ {self.block(depth - 1)} }} else {{ {self.block(depth - 1)} }}"
            )
        if depth and chance < 0.3:
            counter, trips = f"n{depth}", self.leaf(self.pick("u8", "u32"))
            leave = f"if ({self.condition(0)}) {self.pick('break', 'continue')};"
            body = f"{self.block(depth - 1)} {leave} y += {counter};"
            return f"for (u32 {counter} = {trips} % 6; {counter}--;) {{ {body} }}"
        if depth and chance < 0.35:
            cases = " ".join(
                f"case {case}: {self.statement(0)} {self.pick('break;', '')}" for case in range(3)
            )
            return f"switch ({self.leaf('u8')} % 4) {{ {cases} }}"
        if self.arrays and chance < 0.5:
            array = self.random.choice(self.arrays)
            return f"{self.element(array)} = {self.expression(array[1], 2)};"
        kind = self.pick(*self.variables)
        name = self.pick(*self.variables[kind])
        self.uniform = name.startswith("s")
        text = f"{name} = {self.expression(kind, self.random.randint(1, 3))};"
        self.uniform = False
        return f"{text} {self.absorb(kind, name)}"

    def block(self, depth: int) -> str:
        return " ".join(self.statement(depth) for _ in range(self.random.randint(1, 2)))

    def absorb(self, kind: str, value: str) -> str:
        """Mixes a value into the result, so that no error is overwritten unseen."""
        if kind in VECTORS:
            part, count = kind.split("x")
            return " ".join(self.absorb(part, f"{value}.{axis}") for axis in "xyzw"[: int(count)])
        return f"hash = mix(hash, {f'bits_{kind}({value})' if kind in FLOATS else value});"

    def function(self, statements: int, attributes: str) -> str:
        lines = [f"{attributes} u64 {self.name}(u64 x, u64 y, u64 shared) {{", "u64 hash = 0;"]
        for index in range(statements + 2):
            kind, self.uniform = self.pick(*SCALARS, *VECTORS), self.random.random() < 0.3
            name = f"{'s' if self.uniform else 'v'}{index}"
            lines.append(f"{kind} {name} = {self.expression(kind, 1)};")
            self.variables.setdefault(kind, []).append(name)
        self.uniform = False
        for index in range(self.random.randint(0, 2)):
            kind, length = self.pick(*SCALARS), self.random.choice(ARRAY_LENGTHS)
            fill = f"a{index}[n] = {self.from_bits(kind, '(x * (n + 1))')}"
            lines.append(f"{kind} a{index}[{length}]; for (u32 n = 0; n < {length}; n++) {fill};")
            self.arrays.append((f"a{index}", kind, length))
        lines += [self.statement(2) for _ in range(statements)]
        lines += [self.absorb(array[1], self.element(array)) for array in self.arrays]
        return "\n  ".join([*lines, "return hash;"]) + "\n}\n"


def program(seed: int) -> str:
    """The source of `run_p<seed>`."""
    source, name = random.Random(seed), f"p{seed}"
    callees = [f"{name}_callee"] * source.randint(0, 1)
    parts = [Generator(callee, source).function(1, "static __attribute__((noinline))") for callee in callees]
    main = Generator(name, source, callees=callees).function(5, "static")
    return "".join([*parts, main, f"PROGRAM({name})\n"])
