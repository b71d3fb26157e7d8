"""One case of the `instructions` judge, and the registers that it starts from."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

GFX9, GFX10, GFX11, GFX12 = ("gfx9",), ("gfx10",), ("gfx11",), ("gfx12",)
RDNA, SDWA, TRUE16 = ("gfx1",), GFX9 + GFX10, GFX11 + GFX12
CDNA3 = ("gfx942", "gfx950")
CDNA2 = ("gfx90a", *CDNA3)
GFX10_1, GFX10_3 = ("gfx101",), ("gfx103",)
GFX10_DOT = ("gfx1011", "gfx1012", *GFX10_3)
SRAM_ECC = ("gfx906", "gfx908", *CDNA2)
NO_SRAM_ECC = ("gfx900", "gfx902", "gfx904", "gfx909", "gfx90c", *RDNA)
DOT = SRAM_ECC + GFX10_DOT
FMA_MIX = ("gfx904", *SRAM_ECC, *RDNA)


def f32_bits(value: float) -> int:
    return int.from_bytes(struct.pack("<f", value), "little")


def f16_pair(low: float, high: float = 0.0) -> int:
    return int.from_bytes(struct.pack("<2e", low, high), "little")


def parts(word: int, size: int, signed: bool = False) -> list[int]:
    values = [word >> first & (1 << size) - 1 for first in range(0, 32, size)]
    return [value - (value >> (size - 1) << size) * signed for value in values]


def joined(*values: int) -> int:
    size = 32 // len(values)
    return sum(value % (1 << size) << size * index for index, value in enumerate(values))


def limit(value: float, least: float, most: float) -> float:
    return min(most, max(least, value))


@dataclass(frozen=True)
class Lane:
    """One lane's registers before a case.

    v0 to v3 are any bits, v4 to v6 pairs of f16, v7 the lane number, v8 to v11 f32, v12 and v13 f32
    denormals, v14 four times the item number, and v15 zero. s[20:21] points at `table`.
    """

    wave: Sequence[Sequence[int]]
    number: int
    table: bytes

    def __getitem__(self, register: int) -> int:
        return self.wave[self.number][register]

    def of(self, lane: int, register: int = 1) -> int:
        return self.wave[lane][register]

    def f32(self, register: int) -> float:
        return float(struct.unpack("<f", struct.pack("<I", self[register]))[0])

    def f16(self, register: int, half: int) -> float:
        return float(struct.unpack("<2e", struct.pack("<I", self[register]))[half])

    def load(self, offset: int, size: int = 4, signed: bool = False) -> int:
        return int.from_bytes(self.table[offset : offset + size], "little", signed=signed)


@dataclass(frozen=True)
class Case:
    """`text` is instructions separated by `;`, for the targets whose names start with one of `targets`."""

    text: str
    expected: Callable[[Lane], int]
    targets: tuple[str, ...] = ("gfx",)
    wave_sizes: tuple[int, ...] = (32, 64)

    def assembly(self, target: str, wave_size: int) -> str:
        words = {
            "EVEN_LANES": "s_mov_b32 exec_lo, 0x55555555; s_mov_b32 exec_hi, 0x55555555",
            "ALL_LANES": "s_mov_b64 exec, -1" if wave_size == 64 else "s_mov_b32 exec_lo, -1",
            "RESOURCE": "s_mov_b64 s[24:25], s[20:21]; s_mov_b32 s27, RAW",
            "RAW": "0x27000" if target.startswith(GFX9) else "0x31014000",
            "INDEXED": "0x27000" if target.startswith(GFX9) else "0x11014000",
            "NO_OFFSET": "null" if target.startswith(GFX12) else "0",
            "RETURN": "th:TH_ATOMIC_RETURN"
            if target.startswith(GFX12)
            else "sc0"
            if target in CDNA3
            else "glc",
            "VCC": "vcc" if wave_size == 64 else "vcc_lo",
        }
        text = self.text
        for word, meaning in words.items():
            text = text.replace(word, meaning)
        return text
