"""Cases for the forms of image instruction that HIP's and OpenCL's device library does not use.

The table of registers serves as an image of 16 rows of 256 bytes.
"""

from collections.abc import Callable, Iterator

from .assembly import Case, Lane, f32_bits, joined, parts

# The formats 32_UINT, 16_16_UINT and 8_8_8_8_SRGB as each family numbers them, and their place in the second word.
FORMATS = {
    ("gfx900", "gfx906"): ((4 | 4 << 6, 5 | 4 << 6, 10 | 9 << 6), 20),
    ("gfx10",): ((20, 27, 130), 20),
    ("gfx11",): ((20, 27, 66), 20),
    ("gfx12",): ((20, 27, 66), 17),
}
SELECTS = (4 | 4 << 3 | 4 << 6 | 4 << 9, 4 | 5 << 3, 4 | 5 << 3 | 6 << 6 | 7 << 9)
WORDS, HALVES, SRGB = range(3)


def descriptors(targets: tuple[str, ...], kind: int) -> str:
    """Puts the image in s[44:51], and a sampler that takes the nearest texel and clamps in s[52:55]."""
    codes, shift = FORMATS[targets]
    second, last = codes[kind] << shift, SELECTS[kind] | 9 << 28
    if targets[0] == "gfx900":
        rest = [63 | 15 << 14, last, 63 << 13]
    else:
        second, rest = second | 3 << 30, [15 | 15 << 14 | (targets[0] == "gfx10") << 31, last, 0]
    words = enumerate([*rest, 0, 0, 0, 2 | 2 << 3 | 1 << 15, 0, 0, 0], 46)
    moves = "".join(f"s_mov_b32 s{register}, {word:#x};" for register, word in words)
    return f"s_lshr_b64 s[44:45], s[20:21], 8; s_or_b32 s45, s45, {second:#x}; {moves}"


def linear(byte: int) -> float:
    return byte / 255 / 12.92 if byte / 255 <= 0.04045 else ((byte / 255 + 0.055) / 1.055) ** 2.4


def of_family(targets: tuple[str, ...]) -> Iterator[Case]:
    plane = "" if targets[0] == "gfx900" else "dim:SQ_RSRC_IMG_2D"
    pair = "[v1, v2]" if plane else "v[1:2]"
    many = "[v8, v9, v10, v[11:13]]" if targets[0] == "gfx12" else "v[8:13]"

    def case(kind: int, text: str, expected: Callable[[Lane], int]) -> Case:
        # Each lane's texel is in the third row, at its own number.
        return Case(
            f"{descriptors(targets, kind)} v_mov_b32 v1, v7; v_mov_b32 v2, 2; {text}", expected, targets
        )

    def word(v: Lane) -> int:
        return v.load(512 + 4 * v.number)

    load = f"{pair}, s[44:51] {{}} {plane}".format
    yield case(WORDS, f"v_lshl_or_b32 v1, v2, 16, v1; image_load v0, v1, s[44:51] dmask:1 {plane} a16", word)
    yield case(WORDS, f"v_add_lshl_u32 v2, v2, v2, 2; image_load v0, {load('dmask:1')}", lambda v: 0)
    yield case(HALVES, f"image_load v0, {load('dmask:3')} d16", word)
    yield case(HALVES, f"image_load v0, {load('dmask:2')}", lambda v: word(v) >> 16)
    yield case(SRGB, f"image_load v0, {load('dmask:2')}", lambda v: f32_bits(linear(parts(word(v), 8)[1])))
    yield case(SRGB, f"image_load v0, {load('dmask:8')}", lambda v: f32_bits((word(v) >> 24) / 255))
    yield case(
        WORDS,
        f"image_get_resinfo v[0:1], v15, s[44:51] dmask:3 {plane}; v_lshl_or_b32 v0, v1, 16, v0",
        lambda v: joined(64, 16),
    )
    yield case(
        WORDS,
        f"v_cvt_f32_u32 v12, v1; v_mov_b32 v13, 2.5; image_sample_d v0, {many}, s[44:51], s[52:55] dmask:1 {plane}",
        word,
    )


IMAGES = [case for targets in FORMATS for case in of_family(targets)]
