"""Assembly, and the v0 that AMD's ISA manuals say it leaves. It has none of the waits that a card needs."""

import math
import struct
from collections.abc import Callable, Iterator
from fractions import Fraction

from .assembly import (
    CDNA2,
    CDNA3,
    DOT,
    FMA_MIX,
    GFX9,
    GFX10,
    GFX10_1,
    GFX10_3,
    GFX10_DOT,
    GFX11,
    GFX12,
    NO_SRAM_ECC,
    RDNA,
    SDWA,
    SRAM_ECC,
    TRUE16,
    Case,
    Lane,
    f16_pair,
    f32_bits,
    joined,
    limit,
    parts,
)
from .instruction_images import IMAGES


def moved(
    control: str, origin: Callable[[int], int | None], targets: tuple[str, ...] = ("gfx",)
) -> Iterator[Case]:
    """A DPP control, with each way of treating a lane that has no origin."""

    def keeping(v: Lane) -> int:
        lane = origin(v.number)
        return v[0] if lane is None else v.of(lane)

    def zeroing(v: Lane) -> int:
        lane = origin(v.number)
        return v[2] ^ (0 if lane is None else v.of(lane))

    yield Case(f"v_mov_b32_dpp v0, v1 {control}", keeping, targets)
    yield Case(f"v_xor_b32_dpp v0, v1, v2 {control} bound_ctrl:1", zeroing, targets)


def dot(v: Lane, size: int, signed: tuple[bool, bool]) -> int:
    factors = zip(parts(v[1], size, signed[0]), parts(v[2], size, signed[1]), strict=True)
    return sum(a * b for a, b in factors)


def in_mode(bits: int, first: int, count: int, text: str) -> str:
    field = f"hwreg(HW_REG_MODE, {first}, {count})"
    return f"s_getreg_b32 s28, {field}; s_setreg_imm32_b32 {field}, {bits}; {text}; s_setreg_b32 {field}, s28"


def signed(word: int) -> int:
    return parts(word, 32, True)[0]


DPP = [
    *moved("quad_perm:[2,0,3,3]", lambda n: n - n % 4 + (2, 0, 3, 3)[n % 4]),
    *moved("row_shl:3", lambda n: n + 3 if n % 16 < 13 else None),
    *moved("row_shr:5", lambda n: n - 5 if n % 16 >= 5 else None),
    *moved("row_ror:2", lambda n: n - n % 16 + (n - 2) % 16),
    *moved("row_mirror", lambda n: n - n % 16 + 15 - n % 16),
    *moved("row_half_mirror", lambda n: n - n % 8 + 7 - n % 8),
    *moved("wave_shl:1", lambda n: n + 1 if n < 63 else None, GFX9),
    *moved("wave_shr:1", lambda n: n - 1 if n else None, GFX9),
    *moved("wave_rol:1", lambda n: (n + 1) % 64, GFX9),
    *moved("wave_ror:1", lambda n: (n - 1) % 64, GFX9),
    *moved("row_newbcast:6", lambda n: n - n % 16 + 6, CDNA2),
    *moved("row_share:9", lambda n: n - n % 16 + 9, RDNA),
    *moved("row_xmask:5", lambda n: n ^ 5, RDNA),
    Case(
        "v_mov_b32_dpp v0, v1 row_bcast:15 row_mask:0xa",
        lambda v: v.of(v.number // 16 * 16 - 1) if v.number & 16 else v[0],
        GFX9,
    ),
    Case(
        "v_mov_b32_dpp v0, v1 row_bcast:31 row_mask:0xc", lambda v: v.of(31) if v.number > 31 else v[0], GFX9
    ),
    Case(
        "v_mov_b32_dpp v0, v1 row_mirror bank_mask:0x4",
        lambda v: v.of(v.number ^ 15) if v.number % 16 // 4 == 2 else v[0],
    ),
    Case("EVEN_LANES; v_mov_b32_dpp v0, v1 row_mirror; ALL_LANES", lambda v: v[0]),
    Case(
        "EVEN_LANES; v_mov_b32_dpp v0, v1 row_mirror fi:1; ALL_LANES",
        lambda v: v[0] if v.number % 2 else v.of(v.number ^ 15),
        RDNA,
    ),
    Case(
        "v_mov_b32_dpp v0, v1 dpp8:[7,0,1,2,3,4,5,6]",
        lambda v: v.of(v.number // 8 * 8 + (v.number - 1) % 8),
        RDNA,
    ),
    Case(
        "v_subrev_f32_dpp v0, -|v8|, v9 row_mirror",
        lambda v: f32_bits(v.f32(9) + abs(Lane(v.wave, v.number ^ 15, b"").f32(8))),
    ),
    Case("v_add3_u32_e64_dpp v0, v1, v2, v3 row_mirror", lambda v: v.of(v.number ^ 15) + v[2] + v[3], TRUE16),
    Case(
        "v_mov_b64_dpp v[0:1], v[2:3] row_newbcast:1; v_mov_b32 v0, v1",
        lambda v: v.of(v.number // 16 * 16 + 1, 3),
        CDNA3,
    ),
]

LANES = [
    Case("v_readlane_b32 s24, v1, 19; v_mov_b32 v0, s24", lambda v: v.of(19)),
    Case(
        "EVEN_LANES; s_bitset0_b32 exec_lo, 0; v_readfirstlane_b32 s24, v1; ALL_LANES; v_mov_b32 v0, s24",
        lambda v: v.of(2),
    ),
    Case("EVEN_LANES; v_writelane_b32 v0, 42, 3; ALL_LANES", lambda v: 42 if v.number == 3 else v[0]),
    Case("v_mbcnt_lo_u32_b32 v0, -1, 0; v_mbcnt_hi_u32_b32 v0, -1, v0", lambda v: v.number),
    Case("v_xor_b32 v2, 20, v14; ds_bpermute_b32 v0, v2, v1", lambda v: v.of(v.number ^ 5)),
    Case(
        "v_xor_b32 v2, 128, v14; ds_bpermute_b32 v0, v2, v1",
        lambda v: v.of((v.number ^ 32) % len(v.wave)),
        GFX9 + GFX12,
    ),
    Case("v_xor_b32 v2, 128, v14; ds_bpermute_b32 v0, v2, v1", lambda v: v[1], GFX10 + GFX11),
    Case("EVEN_LANES; ds_bpermute_b32 v0, v14, v1 offset:4; ALL_LANES", lambda v: v[0] * (v.number % 2)),
    Case(
        "v_and_b32 v2, -8, v14; ds_permute_b32 v0, v2, v1",
        lambda v: 0 if v.number % 2 else v.of(v.number + 1),
    ),
    Case("ds_swizzle_b32 v0, v1 offset:swizzle(SWAP,8)", lambda v: v.of(v.number ^ 8)),
    Case("ds_swizzle_b32 v0, v1 offset:swizzle(BROADCAST,8,3)", lambda v: v.of(v.number // 8 * 8 + 3)),
    Case(
        "ds_swizzle_b32 v0, v1 offset:swizzle(QUAD_PERM,1,2,3,0)",
        lambda v: v.of(v.number // 4 * 4 + (v.number + 1) % 4),
    ),
    Case("ds_swizzle_b32 v0, v1 offset:0xc020", lambda v: v.of(v.number // 32 * 32 + (v.number + 1) % 32)),
    Case(
        "s_mov_b32 s24, 0x89abcdef; v_permlane16_b32 v0, v1, s24, 0x01234567",
        lambda v: v.of(v.number ^ 15),
        RDNA,
    ),
    Case(
        "s_mov_b32 s24, 0x76543210; v_permlanex16_b32 v0, v1, s24, 0xfedcba98",
        lambda v: v.of(v.number ^ 16),
        RDNA,
    ),
    Case("v_permlanex16_var_b32 v0, v1, v2", lambda v: v.of((v.number ^ 16) // 16 * 16 + v[2] % 16), GFX12),
    Case("v_permlane64_b32 v0, v1", lambda v: v.of(v.number ^ 32) if len(v.wave) == 64 else v[0], TRUE16),
    Case(
        "v_permlane32_swap_b32 v0, v1", lambda v: v.of(v.number - 32) if v.number > 31 else v[0], ("gfx950",)
    ),
    Case(
        "s_setvskip 4, 2; v_mov_b32 v0, 0; ds_swizzle_b32 v0, v1; s_mov_b32 s24, 9; s_setvskip 4, 1; v_xor_b32 v0, s24, v0",
        lambda v: v[0] ^ 9,
        GFX9,
    ),
    Case("v_swap_b32 v0, v1; v_not_b32 v1, v1; v_and_b32 v0, v0, v1", lambda v: v[1] & ~v[0]),
]

INDEXING = [
    Case("s_mov_b32 m0, 2; v_movrels_b32 v0, v1", lambda v: v[3], RDNA),
    Case("s_mov_b32 m0, 2; v_movreld_b32 v1, v5; v_mov_b32 v0, v3", lambda v: v[5], RDNA),
    Case("s_mov_b32 m0, 0x10003; v_movrelsd_2_b32 v1, v2; v_mov_b32 v0, v2", lambda v: v[5], RDNA),
    Case(
        "s_set_gpr_idx_on 2, gpr_idx(SRC1); v_xor_b32 v0, v1, v2; s_set_gpr_idx_off",
        lambda v: v[1] ^ v[4],
        GFX9,
    ),
    Case(
        "s_set_gpr_idx_on 3, gpr_idx(DST); v_mov_b32 v0, v1; s_set_gpr_idx_off; v_mov_b32 v0, v3",
        lambda v: v[1],
        GFX9,
    ),
    Case(
        "s_mov_b32 m0, 2; s_mov_b32 s24, 5; s_movreld_b32 s25, s24; s_movrels_b32 s28, s25; v_mov_b32 v0, s28",
        lambda v: 5,
    ),
]

SUB_DWORD = [
    # v_mov_b16 v0.h, v1.l, which llvm-mc assembles for gfx12 only on request.
    Case(".long 0x7f003901", lambda v: joined(v[0], v[1]), TRUE16),
    Case(
        "v_xor_b32_sdwa v0, sext(v1), v2 src0_sel:BYTE_2 src1_sel:WORD_1",
        lambda v: parts(v[1], 8, True)[2] ^ v[2] >> 16,
        SDWA,
    ),
    Case("v_mov_b32_sdwa v0, v1 dst_sel:BYTE_1 dst_unused:UNUSED_PAD", lambda v: (v[1] & 255) << 8, SDWA),
    Case(
        "v_mov_b32_sdwa v0, v1 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT",
        lambda v: parts(v[1], 8, True)[0] << 8,
        SDWA,
    ),
    Case(
        "v_mov_b32_sdwa v0, v1 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE", lambda v: joined(v[0], v[1]), SDWA
    ),
    Case(
        "v_mul_f16_sdwa v0, -v4, |v5| clamp dst_unused:UNUSED_PAD src0_sel:WORD_1",
        lambda v: f16_pair(limit(-v.f16(4, 1) * abs(v.f16(5, 0)), 0, 1)),
        SDWA,
    ),
    Case(
        "v_cmp_lt_u32_sdwa VCC, v1, v2 src0_sel:BYTE_3 src1_sel:BYTE_0; v_cndmask_b32 v0, 0, 1, VCC",
        lambda v: v[1] >> 24 < v[2] & 255,
        SDWA,
    ),
    Case("v_add_f16 v0, v4, v5", lambda v: f16_pair(v.f16(4, 0) + v.f16(5, 0)), GFX9),
    Case("v_add_f16 v0, v4, v5", lambda v: joined(f16_pair(v.f16(4, 0) + v.f16(5, 0)), v[0] >> 16), GFX10),
    Case(
        "v_mad_u16 v0, v1, v2, v3 op_sel:[1,0,1,1]",
        lambda v: joined(v[0], (v[1] >> 16) * v[2] + (v[3] >> 16)),
        SDWA,
    ),
    Case("v_add_f16 v0.h, v4.h, v5.l", lambda v: joined(v[0], f16_pair(v.f16(4, 1) + v.f16(5, 0))), GFX11),
]

PACKED = [
    Case(
        "v_pk_sub_i16 v0, v1, v2 clamp",
        lambda v: joined(
            *(
                int(limit(a - b, -32768, 32767))
                for a, b in zip(parts(v[1], 16, True), parts(v[2], 16, True), strict=True)
            )
        ),
    ),
    Case(
        "v_pk_mad_u16 v0, v1, v2, 3 op_sel:[1,0,0] op_sel_hi:[0,1,0]",
        lambda v: joined((v[1] >> 16) * v[2] + 3, v[1] * (v[2] >> 16) + 3),
    ),
    Case(
        "v_pk_fma_f16 v0, v4, v5, v6 neg_lo:[1,0,0] neg_hi:[0,0,1]",
        lambda v: f16_pair(-v.f16(4, 0) * v.f16(5, 0) + v.f16(6, 0), v.f16(4, 1) * v.f16(5, 1) - v.f16(6, 1)),
    ),
    Case(
        "v_pk_add_f16 v0, v4, 1.0 clamp",
        lambda v: f16_pair(limit(v.f16(4, 0) + 1, 0, 1), limit(v.f16(4, 1), 0, 1)),
    ),
    Case(
        "v_pk_fmac_f16 v6, v4, v5; v_mov_b32 v0, v6",
        lambda v: f16_pair(*(v.f16(4, h) * v.f16(5, h) + v.f16(6, h) for h in (0, 1))),
        RDNA,
    ),
    Case(
        "v_pk_mul_f32 v[0:1], v[8:9], v[10:11] op_sel_hi:[0,1] neg_hi:[1,0]; v_mov_b32 v0, v1",
        lambda v: f32_bits(-v.f32(8) * v.f32(11)),
        CDNA2,
    ),
    Case(
        "v_pk_mov_b32 v[0:1], v[0:1], v[2:3] op_sel:[1,0]; v_xor_b32 v0, v0, v1", lambda v: v[1] ^ v[2], CDNA2
    ),
    Case(
        "v_fma_mix_f32 v0, -v4, |v8|, v5 op_sel:[1,0,0] op_sel_hi:[1,0,1]",
        lambda v: f32_bits(-v.f16(4, 1) * abs(v.f32(8)) + v.f16(5, 0)),
        FMA_MIX,
    ),
    Case(
        "v_fma_mixhi_f16 v0, v8, v9, v10",
        lambda v: joined(v[0], f16_pair(v.f32(8) * v.f32(9) + v.f32(10))),
        FMA_MIX,
    ),
    Case(
        "v_mad_mixlo_f16 v0, v8, v9, v10",
        lambda v: joined(f16_pair(v.f32(8) * v.f32(9) + v.f32(10)), v[0] >> 16),
        ("gfx900",),
    ),
]

DOTS = [
    Case("v_dot4_u32_u8 v0, v1, v2, v3", lambda v: dot(v, 8, (False, False)) + v[3], DOT + TRUE16),
    Case(
        "v_dot8_u32_u4 v0, v1, v2, v3 clamp",
        lambda v: min(dot(v, 4, (False, False)) + v[3], 2**32 - 1),
        DOT + TRUE16,
    ),
    Case("v_dot4_i32_i8 v0, v1, v2, v3", lambda v: dot(v, 8, (True, True)) + v[3], DOT),
    Case("v_dot4c_i32_i8 v0, v1, v2", lambda v: dot(v, 8, (True, True)) + v[0], CDNA2 + GFX10_DOT),
    Case(
        "v_dot2_i32_i16 v0, v1, v2, v3 clamp",
        lambda v: int(limit(dot(v, 16, (True, True)) + signed(v[3]), -(2**31), 2**31 - 1)),
        DOT,
    ),
    Case("v_dot4_i32_iu8 v0, v1, v2, v3 neg_lo:[0,1,0]", lambda v: dot(v, 8, (False, True)) + v[3], TRUE16),
    Case("v_dot8_i32_iu4 v0, v1, v2, v3 neg_lo:[1,0,0]", lambda v: dot(v, 4, (True, False)) + v[3], TRUE16),
    Case(
        "v_dot2_f32_f16 v0, v4, v5, v8 neg_hi:[1,0,0]",
        lambda v: f32_bits(v.f16(4, 0) * v.f16(5, 0) - v.f16(4, 1) * v.f16(5, 1) + v.f32(8)),
        DOT + TRUE16,
    ),
    Case(
        "v_dot2_f32_f16 v0, v4, 2.0, v8 op_sel_hi:[1,0,1]",
        lambda v: f32_bits(2 * v.f16(4, 0) + 2 * v.f16(4, 1) + v.f32(8)),
        ("gfx906", *GFX10_DOT),
    ),
    Case(
        "v_and_b32 v8, 0xffff0000, v8; v_dot2_f32_bf16 v0, v8, 0x40004000, v9",
        lambda v: f32_bits(2 * v.f32(8) + v.f32(9)),
        TRUE16,
    ),
    Case(
        "v_sad_u8 v0, v1, v2, v3",
        lambda v: sum(abs(a - b) for a, b in zip(parts(v[1], 8), parts(v[2], 8), strict=True)) + v[3],
    ),
    Case(
        "v_lerp_u8 v0, v1, v2, -1",
        lambda v: joined(*((a + b + 1) // 2 for a, b in zip(parts(v[1], 8), parts(v[2], 8), strict=True))),
    ),
    Case("v_bitop3_b32 v0, v1, v2, v3 bitop3:0xca", lambda v: v[1] & v[2] | ~v[1] & v[3], ("gfx950",)),
]

FLOAT_MODES = [
    Case(in_mode(3, 4, 2, "v_add_f32 v0, v12, v13"), lambda v: f32_bits(v.f32(12) + v.f32(13))),
    Case(in_mode(1, 4, 2, "v_add_f32 v0, v12, v13"), lambda v: f32_bits(v.f32(12) + v.f32(13)) & 1 << 31),
    Case(in_mode(1, 4, 2, "v_mul_f32 v0, 0x5d800000, v12"), lambda v: f32_bits(v.f32(12) * 2**60)),
    Case(in_mode(2, 4, 2, "v_mul_f32 v0, 0x5d800000, v12"), lambda v: v[12] & 1 << 31),
    Case(in_mode(0, 4, 2, "v_cmp_eq_f32 VCC, 0, v12; v_cndmask_b32 v0, 0, 1, VCC"), lambda v: 1),
    Case(
        in_mode(0, 4, 2, "v_mov_b32 v1, 0x90; v_cmp_class_f32 VCC, v12, v1; v_cndmask_b32 v0, 0, 1, VCC"),
        lambda v: 1,
    ),
    Case(in_mode(0, 6, 2, "v_pk_mul_f16 v0, v7, 1.0"), lambda v: 0),
    Case(in_mode(0, 6, 2, "v_mov_b32 v3, 1; v_add_f64 v[0:1], v[2:3], v[2:3]"), lambda v: 0),
    Case(in_mode(3, 6, 2, "v_mov_b32 v3, 1; v_add_f64 v[0:1], v[2:3], v[2:3]"), lambda v: 2 * v[2]),
    Case(in_mode(0, 4, 6, "v_add_f32 v0, v8, v9 mul:4"), lambda v: f32_bits(4 * (v.f32(8) + v.f32(9)))),
    Case(in_mode(3, 4, 2, "v_sqrt_f32 v0, |v12|"), lambda v: 0),
    Case("v_fract_f32 v0, 0x80000001", lambda v: 0x3F7FFFFF),
    Case("v_frexp_mant_f32 v0, v12", lambda v: f32_bits(math.frexp(v.f32(12))[0])),
    Case("v_frexp_exp_i32_f32 v0, v12", lambda v: math.frexp(v.f32(12))[1]),
    Case("v_med3_f32 v0, v8, v9, v10", lambda v: f32_bits(sorted(map(v.f32, (8, 9, 10)))[1])),
    Case("v_exp_f32 v0, v8", lambda v: f32_bits(2 ** v.f32(8))),
    Case(
        "v_cvt_f32_u32 v0, v7; v_mul_f32 v0, 0x3e800000, v0; v_cos_f32 v0, v0; v_cvt_i32_f32 v0, v0",
        lambda v: (1, 0, -1, 0)[v.number % 4],
    ),
    Case("v_trig_preop_f64 v[0:1], 1.0, 0", lambda v: int(2 / math.pi * 2**53) - 1),
    Case("v_mov_b32 v1, 0x477fffff; v_cvt_pkrtz_f16_f32 v0, v8, v1", lambda v: f16_pair(v.f32(8), 65504)),
    Case("v_cvt_pknorm_u16_f32 v0, v8, 1.0", lambda v: joined(round(limit(v.f32(8), 0, 1) * 65535), 65535)),
]


def rounded(exact: Fraction, mode: int, digits: int) -> float:
    """`exact`, a normal number or zero, rounded up (mode 1), down (2) or towards zero (3)."""
    unit = Fraction(2) ** (math.frexp(exact)[1] - digits)
    if exact == 0:
        return -0.0 if mode == 2 else 0.0
    return float((math.ceil, math.floor, math.trunc)[mode - 1](exact / unit) * unit)


def directed(mode: int) -> Iterator[Case]:
    third, tiny = Fraction(0xAAAAAB, 2**25), Fraction(1, 2**80)

    def single(text: str, exact: Callable[[Lane], Fraction]) -> Case:
        return Case(in_mode(mode, 0, 2, text), lambda v: f32_bits(rounded(exact(v), mode, 24)))

    def low_word(value: float) -> int:
        return int.from_bytes(struct.pack("<d", value)[:4], "little")

    yield single("v_sub_f32 v0, v8, v8", lambda v: Fraction(0))
    yield single("v_or_b32 v1, 1, v1; v_cvt_f32_i32 v0, v1", lambda v: Fraction(signed(v[1] | 1)))
    yield single(
        "v_mov_b32 v1, 0x3eaaaaab; v_fma_f32 v0, v8, v1, v9",
        lambda v: Fraction(v.f32(8)) * third + Fraction(v.f32(9)),
    )
    yield Case(
        in_mode(mode, 2, 2, "v_mul_f32 v1, 0x3eaaa000, v8; v_cvt_f16_f32 v0, v1; v_and_b32 v0, 0xffff, v0"),
        lambda v: f16_pair(rounded(Fraction(v.f32(8)) * 0xAAA / 2**13, mode, 11) if v[8] else 0),
        SDWA,
    )
    yield Case(
        in_mode(
            mode,
            2,
            2,
            "v_cvt_f64_u32 v[0:1], v1; v_mov_b32 v2, 0; v_mov_b32 v3, 0x3af00000; v_add_f64 v[0:1], v[0:1], v[2:3]",
        ),
        lambda v: low_word(rounded(v[1] + tiny, mode, 53)),
    )


ROUNDING = [case for mode in (1, 2, 3) for case in directed(mode)]

MEMORY = [
    Case(
        "ds_write_b32 v15, v15 offset:8; s_mov_b32 m0, 0; ds_append v1 offset:8; ds_consume v0 offset:8",
        lambda v: len(v.wave),
    ),
    Case(
        "RESOURCE; s_movk_i32 s26, 100; buffer_load_dword v0, v14, s[24:27], NO_OFFSET offen offset:8",
        lambda v: v.load(v[14] + 8) * (v[14] < 92),
    ),
    Case(
        "RESOURCE; s_movk_i32 s26, 100; buffer_load_dwordx2 v[0:1], v14, s[24:27], NO_OFFSET offen",
        lambda v: v.load(v[14]) * (v[14] < 100),
    ),
    Case(
        "RESOURCE; s_movk_i32 s26, 100; buffer_load_sbyte v0, v14, s[24:27], NO_OFFSET offen offset:3",
        lambda v: v.load(v[14] + 3, 1, True) * (v[14] < 100),
    ),
    Case(
        "RESOURCE; s_movk_i32 s26, 4096; s_movk_i32 s28, 64; buffer_load_dword v0, v14, s[24:27], s28 offen",
        lambda v: v.load(v[14] + 64),
    ),
    Case(
        "RESOURCE; s_or_b32 s25, s25, 0x400000; s_mov_b32 s26, 9; s_mov_b32 s27, INDEXED; buffer_load_dword v0, v7, s[24:27], NO_OFFSET idxen offset:4",
        lambda v: v.load(64 * v.number + 4) * (v.number < 9),
    ),
    Case(
        "RESOURCE; s_movk_i32 s26, 4200; v_or_b32 v3, 4096, v14; global_store_dword v3, v1, s[20:21]; buffer_store_dword v2, v3, s[24:27], NO_OFFSET offen; global_load_dword v0, v3, s[20:21]",
        lambda v: v[2] if v[14] < 104 else v[1],
    ),
    Case(
        "RESOURCE; s_movk_i32 s26, 4200; v_or_b32 v3, 4096, v14; global_store_dword v3, v1, s[20:21]; buffer_atomic_add v0, v3, s[24:27], NO_OFFSET offen RETURN",
        lambda v: v[1] * (v[14] < 104),
    ),
    Case(
        "RESOURCE; s_mov_b32 s26, 8; s_buffer_load_dwordx2 s[28:29], s[24:27], 4; v_mov_b32 v0, s28; v_xor_b32 v0, s29, v0",
        lambda v: v.load(4),
    ),
    Case("global_load_dword v0, v14, s[20:21] offset:3", lambda v: v.load(v[14] + 3)),
    Case(
        "v_or_b32 v2, 256, v14; global_load_short_d16_hi v0, v2, s[20:21] offset:-2; v_lshrrev_b32 v0, 16, v0",
        lambda v: v.load(v[14] + 254, 2),
    ),
    Case("s_load_i8 s24, s[20:21], 7; v_mov_b32 v0, s24", lambda v: v.load(7, 1, True), GFX12),
    Case(
        "v_or_b32 v3, 4096, v14; global_store_dword v3, v1, s[20:21]; global_atomic_inc v3, v2, s[20:21]; global_load_dword v0, v3, s[20:21]",
        lambda v: (v[1] + 1) * (v[1] < v[2]),
    ),
    Case(
        "v_or_b32 v3, 4096, v14; global_store_dword v3, v8, s[20:21]; global_atomic_add_f32 v3, v9, s[20:21]; global_load_dword v0, v3, s[20:21]",
        lambda v: f32_bits(v.f32(8) + v.f32(9)),
        CDNA2 + TRUE16,
    ),
    Case(
        "v_or_b32 v3, 4096, v14; global_store_dword v3, v4, s[20:21]; global_atomic_pk_add_f16 v3, v5, s[20:21]; global_load_dword v0, v3, s[20:21]",
        lambda v: f16_pair(*(v.f16(4, h) + v.f16(5, h) for h in (0, 1))),
        CDNA2 + GFX12,
    ),
    Case("ds_write2st64_b32 v14, v1, v2 offset0:1 offset1:3; ds_read_b32 v0, v14 offset:768", lambda v: v[2]),
    Case("ds_write_b32 v14, v1 offset:2048; ds_read_b32 v0, v14 offset:2048", lambda v: 0),
    Case("ds_write_b32 v14, v1 offset:1; ds_read_u16 v0, v14 offset:3", lambda v: v[1] >> 16),
    Case(
        "ds_write_b32 v14, v1; ds_mskor_b32 v14, v2, v3; ds_wrxchg_rtn_b32 v0, v14, v4",
        lambda v: v[1] & ~v[2] | v[3],
    ),
    Case(
        "s_mov_b32 m0, 16; ds_write_addtid_b32 v1; v_lshlrev_b32 v2, 2, v7; ds_read_b32 v0, v2 offset:16",
        lambda v: v[1],
    ),
    Case(
        "RESOURCE; s_mov_b32 s26, -1; s_mov_b32 m0, 8; buffer_load_dword v14, s[24:27], 0 offen offset:4 lds; ds_read_b32 v0, v14 offset:12",
        lambda v: v.load(v[14] + 4),
        GFX9,
    ),
]


def into_half(text: str, high: bool, value: Callable[[Lane], int]) -> Iterator[Case]:
    """A load into half of v0. SRAM ECC clears the other half, which AMD's matrix kernels rely on."""

    def merged(v: Lane, old: int) -> int:
        return joined(old, value(v)) if high else joined(value(v), old >> 16)

    yield Case(text, lambda v: merged(v, v[0]), NO_SRAM_ECC)
    yield Case(text, lambda v: merged(v, 0), SRAM_ECC)


HALF_LOADS = [
    *into_half("global_load_short_d16 v0, v14, s[20:21]", False, lambda v: v.load(v[14], 2)),
    *into_half("global_load_sbyte_d16_hi v0, v14, s[20:21]", True, lambda v: v.load(v[14], 1, True)),
    *into_half(
        "v_mov_b32 v2, s20; v_mov_b32 v3, s21; flat_load_ubyte_d16 v0, v[2:3]", False, lambda v: v.load(0, 1)
    ),
    *into_half("ds_write_b32 v14, v1; ds_read_u16_d16_hi v0, v14", True, lambda v: v[1]),
    *into_half("ds_write_b32 v14, v1; ds_read_u8_d16 v0, v14", False, lambda v: v[1] & 255),
    *into_half(
        "RESOURCE; s_movk_i32 s26, 100; buffer_load_short_d16_hi v0, v14, s[24:27], NO_OFFSET offen",
        True,
        lambda v: v.load(v[14], 2) * (v[14] < 100),
    ),
]

BUFFER_RANGES = [
    Case(
        "RESOURCE; s_movk_i32 s26, 100; s_movk_i32 s28, 64; buffer_load_dword v0, v14, s[24:27], s28 offen",
        lambda v: v.load(v[14] + 64) * (v[14] < 36),
    ),
    Case(
        "RESOURCE; s_movk_i32 s26, 100; s_movk_i32 s28, 128; buffer_load_dword v0, v14, s[24:27], s28 offen",
        lambda v: 0,
    ),
    Case(
        "RESOURCE; s_movk_i32 s26, 4200; s_movk_i32 s28, 4096; v_or_b32 v3, 4096, v14; global_store_dword v3, v1, s[20:21]; buffer_store_dword v2, v14, s[24:27], s28 offen; global_load_dword v0, v3, s[20:21]",
        lambda v: v[2] if v[14] < 104 else v[1],
    ),
    # Kernels turn a lane off with an offset of -1. None of its dwords wraps round to the buffer's start.
    Case(
        "RESOURCE; s_mov_b32 s26, -1; v_mov_b32 v4, -1; buffer_load_dwordx4 v[0:3], v4, s[24:27], NO_OFFSET offen; v_or3_b32 v0, v0, v1, v2; v_or_b32 v0, v0, v3",
        lambda v: 0,
    ),
    Case(
        "RESOURCE; s_mov_b32 s26, -1; v_mov_b32 v4, -1; buffer_store_dwordx4 v[0:3], v4, s[24:27], NO_OFFSET offen; global_load_dword v0, v14, s[20:21]",
        lambda v: v.load(v[14]),
    ),
    Case(
        "RESOURCE; s_movk_i32 s26, 100; v_mov_b32 v4, -4; buffer_load_dwordx2 v[0:1], v4, s[24:27], NO_OFFSET offen offset:8; v_xor_b32 v0, v0, v1",
        lambda v: v.load(4) ^ v.load(8),
        GFX9 + GFX10 + GFX11,
    ),
]


def scaled(value: float, denominator: float, numerator: float, result: float, flag: int) -> Iterator[Case]:
    """`v_div_scale_f32`: its result, unless that is a NaN, and its flag."""
    moves = (f"v_mov_b32 v{1 + n}, {f32_bits(x)}" for n, x in enumerate([value, denominator, numerator]))
    text = "; ".join([*moves, "v_div_scale_f32 v0, VCC, v1, v2, v3"])
    if math.isnan(result):
        yield Case(f"{text}; v_cmp_u_f32 VCC, v0, v0; v_cndmask_b32 v0, 0, 1, VCC", lambda v: 1)
    else:
        yield Case(text, lambda v: f32_bits(result))
    yield Case(f"{text}; v_cndmask_b32 v0, 0, 1, VCC", lambda v: flag)


def scaled_back(addend: float, step: int) -> Iterator[Case]:
    """`v_div_fmas` of 2, 3 and `addend`, with VCC set in the odd lanes. It scales an f64 twice as far."""
    odd = "v_and_b32 v1, 1, v7; v_cmp_eq_u32 VCC, 1, v1"
    yield Case(
        f"{odd}; v_mov_b32 v2, 3.0; v_div_fmas_f32 v0, 2.0, v2, {addend}",
        lambda v: f32_bits(math.ldexp(6 + addend, step * (v.number % 2))),
    )
    yield Case(
        f"{odd}; v_cvt_f64_u32 v[2:3], 3; v_div_fmas_f64 v[0:1], 2.0, v[2:3], {addend}; v_mov_b32 v0, v1",
        lambda v: struct.unpack("<2I", struct.pack("<d", math.ldexp(6 + addend, 2 * step * (v.number % 2))))[
            1
        ],
    )


# The manuals are wrong about these. The values are what tinygrad's hardware tests and AMD's rocjitsu found on cards.
DIVISION = [
    *scaled(2, 4, 2, 2, 0),
    *scaled(1, 0, 1, math.nan, 1),
    *scaled(0, 1, 0, math.nan, 1),
    *scaled(0, 0, 0, math.nan, 0),
    *scaled(1, 1, 2.0**127, 2.0**64, 1),
    *scaled(2.0**-126, 1, 2.0**-126, 2.0**-62, 1),
    *scaled(1, 2.0**127, 1, 1, 1),
    *scaled(2.0**-96, 1, 2.0**-96, 2.0**-32, 1),
    *scaled(2.0**-95, 1, 2.0**-95, 2.0**-95, 0),
    *scaled_back(1.0, -64),
    *scaled_back(2.0, 64),
]

# flat_load_dword v0, v[2:3] offset:4, which llvm-mc refuses for gfx10.1, since that drops the offset.
FLAT_WITH_OFFSET = "v_mov_b32 v2, s20; v_mov_b32 v3, s21; .long 0xdc300004, 0x007d0002"
FIRST_RDNA = [
    Case(FLAT_WITH_OFFSET, lambda v: v.load(0), GFX10_1),
    Case(FLAT_WITH_OFFSET, lambda v: v.load(4), GFX10_3),
    Case("v_madak_f32 v0, v8, v9, 0x40400000", lambda v: f32_bits(v.f32(8) * v.f32(9) + 3), GFX10_1),
    Case(
        "v_mov_b32 v0, 1.0; v_mov_b32 v1, 0x7f800000; v_mac_legacy_f32 v0, 0, v1",
        lambda v: f32_bits(1),
        GFX10_1,
    ),
    Case(
        "s_mov_b32 s24, 77; s_store_dword s24, s[20:21], 4096; s_dcache_wb; s_load_dword s25, s[20:21], 4096; v_mov_b32 v0, s25",
        lambda v: 77,
        GFX9 + GFX10_1,
    ),
]


def transposed(size: int, row: str, column: str) -> Iterator[Case]:
    """gfx12's transposing load of a 16 x 16 matrix of `size`-byte elements, whose rows are 64 bytes apart.

    `row` and `column` put in v4 and v5 where the eight elements start that each lane addresses.
    """
    load = f"{row}; {column}; v_lshl_add_u32 v4, v4, 6, v5; global_load_tr_b{64 * size} v[0:{2 * size - 1}], v4, s[20:21] offset:2"

    def register(index: int) -> Case:
        def expected(v: Lane) -> int:
            first = v.number // 16 * 8 + index * 4 // size
            return joined(
                *(v.load(64 * k + 2 + v.number % 16 * size, size) for k in range(first, first + 4 // size))
            )

        return Case(f"{load}; v_mov_b32 v0, v{index}", expected, GFX12, wave_sizes=(32,))

    return map(register, range(2 * size))


def stochastic(name: str, one: int, steps: int, select: str, targets: tuple[str, ...]) -> Case:
    """A value that is a quarter of a step above 1, whose code is `one`, goes up for a quarter of the seeds."""
    return Case(
        f"v_mov_b32 v2, {f32_bits(1 + 0.25 / steps)}; v_cvt_sr_{name}_f32 v0, v2, v1 {select}",
        lambda v: v[0] & ~0xFF0000 | (one + (v[1] >= 3 << 30)) << 16,
        targets,
    )


# Factors of 2^-24 and 2^15, of which the first is denormal.
TINY_FACTOR = "v_mov_b32 v6, 1; v_mov_b32 v7, 0; v_mov_b32 v8, 0x7800; v_mov_b32 v9, 0"
TINY_DOT = f"{TINY_FACTOR}; v_dot2_f32_f16 v0, v6, v8, 0"
TINY_MATRIX = f"{TINY_FACTOR}; v_mfma_f32_4x4x4f16 v[0:3], v[6:7], v[8:9], 0"
FOR_MATRICES = [
    *transposed(
        1,
        "v_lshrrev_b32 v4, 3, v7; v_and_b32 v5, 3, v7; v_lshl_add_u32 v4, v4, 2, v5",
        "v_and_b32 v5, 4, v7; v_lshlrev_b32 v5, 1, v5",
    ),
    *transposed(
        2,
        "v_lshrrev_b32 v4, 4, v7; v_and_b32 v5, 7, v7; v_lshl_add_u32 v4, v4, 3, v5",
        "v_and_b32 v5, 8, v7; v_lshlrev_b32 v5, 1, v5",
    ),
    stochastic("fp8", 0x40, 8, "op_sel:[0,0,0,1]", ("gfx942",)),
    stochastic("bf8", 0x40, 4, "op_sel:[0,0,0,1]", ("gfx942",)),
    stochastic("fp8", 0x38, 8, "byte_sel:2", GFX12),
    stochastic("bf8", 0x3C, 4, "byte_sel:2", GFX12),
    *(Case(text, lambda v: 0, ("gfx90a",)) for text in (TINY_DOT, TINY_MATRIX)),
    *(Case(text, lambda v: f32_bits(2**-9), CDNA3) for text in (TINY_DOT, TINY_MATRIX)),
]

CASES = [
    *(*DPP, *LANES, *INDEXING, *SUB_DWORD, *PACKED, *DOTS, *FLOAT_MODES, *ROUNDING, *DIVISION),
    *(*MEMORY, *HALF_LOADS, *BUFFER_RANGES, *FIRST_RDNA, *FOR_MATRICES, *IMAGES),
]
