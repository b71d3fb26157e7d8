//! The few vector operations that the compiler does not find by itself. They only move, pack and convert.
//!
//! Each `unsafe` block here calls intrinsics. A [`Simd`] proves that the processor has those of AVX2, and those of
//! AVX-512 in the branch that is taken if it says so.

use std::arch::asm;
use std::arch::x86_64::*;
use std::sync::atomic::AtomicU64;

use bytemuck::cast;

use super::Simd;
use crate::slot::{Words, each};

/// Makes the compiler forget where a value came from.
#[target_feature(enable = "avx")]
#[inline]
fn opaque_eight(mut value: __m256i) -> __m256i {
    // SAFETY: it has no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) value, options(pure, nomem, nostack, preserves_flags)) };
    value
}

#[target_feature(enable = "avx512f")]
#[inline]
fn opaque_sixteen(mut value: __m512i) -> __m512i {
    // SAFETY: it has no instruction.
    unsafe { asm!("/* {} */", inout(zmm_reg) value, options(pure, nomem, nostack, preserves_flags)) };
    value
}

/// Gives the [`Words`] that an expression makes of each vector of 16 or of 8 lanes, from the vector's number.
macro_rules! by_vectors {
    (16, |$index:ident| $vector:expr) => {
        cast::<[__m512i; 2], Words>(by_vectors!($index in [0, 1], $vector))
    };
    (8, |$index:ident| $vector:expr) => {
        cast::<[__m256i; 4], Words>(by_vectors!($index in [0, 1, 2, 3], $vector))
    };
    ($index:ident in [$($number:literal),*], $vector:expr) => {
        [$({ let $index: usize = $number; $vector }),*]
    };
}

#[inline(always)]
fn sixteens(words: Words) -> [__m512i; 2] {
    cast(words)
}

#[inline(always)]
fn eights(words: Words) -> [__m256i; 4] {
    cast(words)
}

impl Simd {
    /// Keeps the compiler from taking the vectors apart, and from storing them in parts or under a mask. A load that
    /// follows such a store has to wait for it.
    #[inline(always)]
    pub fn whole(self, words: Words) -> Words {
        // SAFETY: see the module.
        unsafe {
            match self.has_avx512 {
                true => by_vectors!(16, |index| opaque_sixteen(sixteens(words)[index])),
                false => by_vectors!(8, |index| opaque_eight(eights(words)[index])),
            }
        }
    }

    /// `new` in the lanes that have a bit in `lanes`, and `old` in the others.
    #[inline(always)]
    pub fn select(self, lanes: u32, new: Words, old: Words) -> Words {
        // SAFETY: see the module.
        unsafe {
            match self.has_avx512 {
                true => by_vectors!(16, |index| {
                    _mm512_mask_blend_epi32(
                        (lanes >> (16 * index)) as u16,
                        sixteens(old)[index],
                        sixteens(new)[index],
                    )
                }),
                false => by_vectors!(8, |index| {
                    let signs = eights(self.masks_of(lanes))[index];
                    cast(_mm256_blendv_ps(cast(eights(old)[index]), cast(eights(new)[index]), cast(signs)))
                }),
            }
        }
    }

    /// Writes the lanes that have a bit in `lanes`.
    #[inline(always)]
    pub fn merge(self, to: &mut Words, mut from: Words, lanes: u32) {
        if lanes != u32::MAX {
            std::hint::cold_path();
            from = self.select(lanes, from, *to);
        }
        *to = self.whole(from);
    }

    /// Words whose top bits are the bits of `lanes`.
    #[inline(always)]
    pub fn masks_of(self, lanes: u32) -> Words {
        // SAFETY: see the module.
        unsafe {
            match self.has_avx512 {
                true => by_vectors!(16, |index| _mm512_movm_epi32((lanes >> (16 * index)) as u16)),
                false => by_vectors!(8, |index| {
                    let shifts = _mm256_sub_epi32(
                        cast([31, 30, 29, 28, 27, 26, 25, 24]),
                        _mm256_set1_epi32(8 * index as i32),
                    );
                    _mm256_sllv_epi32(_mm256_set1_epi32(lanes.cast_signed()), shifts)
                }),
            }
        }
    }

    /// A bit for each lane, from words that are 0 or all ones.
    #[inline(always)]
    pub fn bits_of(self, masks: Words) -> u32 {
        // SAFETY: see the module.
        unsafe {
            if self.has_avx512 {
                let [low, high] = sixteens(masks);
                return u32::from(_mm512_movepi32_mask(low)) | u32::from(_mm512_movepi32_mask(high)) << 16;
            }
            let [a, b, c, d] = eights(masks);
            let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
            _mm256_movemask_epi8(_mm256_permutevar8x32_epi32(bytes, cast([0, 4, 1, 5, 2, 6, 3, 7]))) as u32
        }
    }

    /// Whether no word has any of the bits of `mask`.
    #[inline(always)]
    pub fn all_lack(self, mask: u32, words: Words) -> bool {
        // SAFETY: see the module.
        unsafe {
            if self.has_avx512 {
                let [low, high] = sixteens(words);
                return _mm512_test_epi32_mask(
                    _mm512_or_si512(low, high),
                    _mm512_set1_epi32(mask.cast_signed()),
                ) == 0;
            }
            let [a, b, c, d] = eights(words);
            let bits = _mm256_or_si256(_mm256_or_si256(a, b), _mm256_or_si256(c, d));
            _mm256_testz_si256(bits, _mm256_set1_epi32(mask.cast_signed())) != 0
        }
    }

    /// The lowest word.
    #[inline(always)]
    pub fn lowest(self, words: Words) -> u32 {
        // SAFETY: see the module.
        unsafe {
            let [a, b, c, d] = eights(words);
            let [low, high]: [__m128i; 2] =
                cast(_mm256_min_epu32(_mm256_min_epu32(a, b), _mm256_min_epu32(c, d)));
            let four = _mm_min_epu32(low, high);
            let two = _mm_min_epu32(four, _mm_shuffle_epi32::<0x4e>(four));
            _mm_cvtsi128_si32(_mm_min_epu32(two, _mm_shuffle_epi32::<0xb1>(two))).cast_unsigned()
        }
    }

    /// How far each word is past the first of its eight.
    #[inline(always)]
    pub fn distances_in_eights(self, words: &Words) -> Words {
        // SAFETY: see the module.
        unsafe {
            match self.has_avx512 {
                true => by_vectors!(16, |index| {
                    let words = opaque_sixteen(sixteens(*words)[index]);
                    _mm512_sub_epi32(words, _mm512_permutexvar_epi32(cast([[0; 8], [8; 8]]), words))
                }),
                false => by_vectors!(8, |index| {
                    let first = opaque_eight(_mm256_set1_epi32(words[8 * index].cast_signed()));
                    _mm256_sub_epi32(eights(*words)[index], first)
                }),
            }
        }
    }

    /// The value of `window` at each index, of which three bits count.
    #[inline(always)]
    pub fn pick(self, window: [u32; 8], indices: [u32; 8]) -> [u32; 8] {
        // SAFETY: see the module.
        cast(unsafe { _mm256_permutevar8x32_epi32(cast(window), cast(indices)) })
    }

    /// The value of `table` at each index, of which five bits count.
    #[inline(always)]
    pub fn look_up(self, table: Words, indices: Words) -> Words {
        // SAFETY: see the module.
        unsafe {
            if self.has_avx512 {
                let [low, high] = sixteens(table);
                return by_vectors!(16, |index| _mm512_permutex2var_epi32(
                    low,
                    sixteens(indices)[index],
                    high
                ));
            }
            by_vectors!(8, |index| {
                let indices = eights(indices)[index];
                let [a, b, c, d] = by_vectors!(part in [0, 1, 2, 3], _mm256_permutevar8x32_ps(cast(eights(table)[part]), indices));
                let (odd, upper) =
                    (cast(_mm256_slli_epi32::<28>(indices)), cast(_mm256_slli_epi32::<27>(indices)));
                cast(_mm256_blendv_ps(_mm256_blendv_ps(a, b, odd), _mm256_blendv_ps(c, d, odd), upper))
            })
        }
    }

    /// Sixteen 64-bit values from their low and high words, in an order that only [`Self::split`] knows.
    /// Keeping the lanes' order, as the compiler must, takes shuffles across the parts of a register.
    #[inline(always)]
    pub fn join(self, low: [u32; 16], high: [u32; 16]) -> [u64; 16] {
        // SAFETY: see the module.
        unsafe {
            if self.has_avx512 {
                let (low, high) = (cast(low), cast(high));
                return cast([_mm512_unpacklo_epi32(low, high), _mm512_unpackhi_epi32(low, high)]);
            }
            let [a, b, c, d] = eights(cast([low, high]));
            cast([
                _mm256_unpacklo_epi32(a, c),
                _mm256_unpackhi_epi32(a, c),
                _mm256_unpacklo_epi32(b, d),
                _mm256_unpackhi_epi32(b, d),
            ])
        }
    }

    #[inline(always)]
    pub fn split(self, values: [u64; 16]) -> [[u32; 16]; 2] {
        // SAFETY: see the module.
        unsafe {
            if self.has_avx512 {
                let [a, b]: [__m512; 2] = cast(values);
                return cast([_mm512_shuffle_ps::<0x88>(a, b), _mm512_shuffle_ps::<0xdd>(a, b)]);
            }
            let [a, b, c, d]: [__m256; 4] = cast(values);
            cast([
                [_mm256_shuffle_ps::<0x88>(a, b), _mm256_shuffle_ps::<0x88>(c, d)],
                [_mm256_shuffle_ps::<0xdd>(a, b), _mm256_shuffle_ps::<0xdd>(c, d)],
            ])
        }
    }

    /// Turns up to four dwords of each of eight lanes into as many registers.
    #[inline(always)]
    pub fn transpose<const DWORDS: usize>(self, lane: impl Fn(usize) -> [u32; DWORDS]) -> [[u32; 8]; DWORDS] {
        let (mut lanes, mut registers) = ([[0; 4]; 8], [[0; 8]; DWORDS]);
        for (index, words) in lanes.iter_mut().enumerate() {
            words[..DWORDS].copy_from_slice(&lane(index));
        }
        // SAFETY: see the module.
        let all: [[u32; 8]; 4] = unsafe {
            match DWORDS {
                1 => [by_vectors!(lane in [0, 1, 2, 3, 4, 5, 6, 7], lanes[lane][0]); 4],
                2 => {
                    let pairs: [u64; 8] =
                        by_vectors!(lane in [0, 1, 4, 5, 2, 3, 6, 7], cast([lanes[lane][0], lanes[lane][1]]));
                    let [a, b]: [__m256; 2] = cast(pairs);
                    cast([[_mm256_shuffle_ps::<0x88>(a, b), _mm256_shuffle_ps::<0xdd>(a, b)]; 2])
                }
                _ => {
                    let [a, b, c, d] =
                        eights(cast(by_vectors!(lane in [0, 4, 1, 5, 2, 6, 3, 7], lanes[lane])));
                    let low = [_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)];
                    let high = [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)];
                    cast([
                        _mm256_unpacklo_epi64(low[0], low[1]),
                        _mm256_unpackhi_epi64(low[0], low[1]),
                        _mm256_unpacklo_epi64(high[0], high[1]),
                        _mm256_unpackhi_epi64(high[0], high[1]),
                    ])
                }
            }
        };
        registers.copy_from_slice(&all[..DWORDS]);
        registers
    }

    /// Reads `PARTS` runs of 32 bytes, from an offset into memory that others may be writing. No aligned word is torn.
    #[inline(always)]
    pub fn load_shared<const PARTS: usize>(self, words: &[AtomicU64], offset: usize) -> [[u32; 8]; PARTS] {
        #[target_feature(enable = "avx")]
        #[inline]
        unsafe fn eight(bytes: *const u8) -> __m256i {
            let value;
            // SAFETY: the caller vouches for the bytes.
            unsafe {
                asm!("vmovdqu {}, [{}]", out(ymm_reg) value, in(reg) bytes, options(nostack, preserves_flags))
            };
            value
        }
        #[target_feature(enable = "avx512f")]
        #[inline]
        unsafe fn sixteen(bytes: *const u8) -> __m512i {
            let value;
            // SAFETY: the caller vouches for the bytes.
            unsafe {
                asm!("vmovdqu32 {}, [{}]", out(zmm_reg) value, in(reg) bytes, options(nostack, preserves_flags))
            };
            value
        }
        assert!(size_of_val(words).checked_sub(32 * PARTS).is_some_and(|last| offset <= last));
        let (bytes, mut parts) = (words.as_ptr().cast::<u8>(), [[0; 8]; PARTS]);
        // SAFETY: `self` proves the features, and the bytes lie within `words`. The processor splits a load only between
        // cache lines, so these do what atomic loads of the words would.
        unsafe {
            if self.has_avx512 && PARTS.is_multiple_of(2) {
                for (index, pair) in parts.as_chunks_mut::<2>().0.iter_mut().enumerate() {
                    *pair = cast(sixteen(bytes.add(offset + 64 * index)));
                }
            } else {
                for (index, part) in parts.iter_mut().enumerate() {
                    *part = cast(eight(bytes.add(offset + 32 * index)));
                }
            }
        }
        parts
    }

    /// [`widen_f16`](crate::alu::widen_f16) of each word.
    #[inline(always)]
    pub fn widen_f16(self, words: Words) -> Words {
        // SAFETY: see the module.
        self.widen_halves(unsafe {
            if self.has_avx512 {
                cast(by_vectors!(part in [0, 1], _mm512_cvtepi32_epi16(sixteens(words)[part])))
            } else {
                let [a, b, c, d] = eights(each(&words, |word| word & 0xffff));
                let packed = [_mm256_packus_epi32(a, b), _mm256_packus_epi32(c, d)];
                cast(by_vectors!(part in [0, 1], _mm256_permute4x64_epi64::<0xd8>(packed[part])))
            }
        })
    }

    /// The same for f16 that lie side by side.
    #[inline(always)]
    pub fn widen_halves(self, halves: [u16; 32]) -> Words {
        // SAFETY: see the module.
        let mut widened = self.whole(unsafe {
            match self.has_avx512 {
                true => by_vectors!(16, |index| cast(_mm512_cvtph_ps(cast::<_, [_; 2]>(halves)[index]))),
                false => by_vectors!(8, |index| cast(_mm256_cvtph_ps(cast::<_, [_; 4]>(halves)[index]))),
            }
        });
        // The processor has made each signalling NaN quiet.
        if self.any_is(0x7e00, 0x7c00, halves) {
            std::hint::cold_path();
            for (wide, half) in widened.iter_mut().zip(halves) {
                *wide &= if half & 0x7e00 == 0x7c00 { !(1 << 22) } else { u32::MAX };
            }
        }
        self.whole(widened)
    }

    /// Whether any half has a `value` in the bits of `mask`.
    #[inline(always)]
    fn any_is(self, mask: i16, value: i16, halves: [u16; 32]) -> bool {
        // SAFETY: see the module.
        unsafe {
            if self.has_avx512 {
                let bits = _mm512_and_si512(cast(halves), _mm512_set1_epi16(mask));
                return _mm512_cmpeq_epi16_mask(bits, _mm512_set1_epi16(value)) != 0;
            }
            let [a, b] = by_vectors!(part in [0, 1], _mm256_cmpeq_epi16(
                _mm256_and_si256(cast::<_, [_; 2]>(halves)[part], _mm256_set1_epi16(mask)),
                _mm256_set1_epi16(value)
            ));
            _mm256_movemask_epi8(_mm256_or_si256(a, b)) != 0
        }
    }

    /// [`narrow_f16`](crate::alu::narrow_f16) of each word.
    #[inline(always)]
    pub fn narrow_f16(self, words: Words) -> Words {
        let halves = self.narrow_halves(words);
        // SAFETY: see the module.
        unsafe {
            match self.has_avx512 {
                true => by_vectors!(16, |index| _mm512_cvtepu16_epi32(cast::<_, [_; 2]>(halves)[index])),
                false => by_vectors!(8, |index| _mm256_cvtepu16_epi32(cast::<_, [_; 4]>(halves)[index])),
            }
        }
    }

    /// The same, side by side.
    #[inline(always)]
    pub fn narrow_halves(self, words: Words) -> [u16; 32] {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        // SAFETY: see the module.
        unsafe {
            match self.has_avx512 {
                true => {
                    cast(by_vectors!(part in [0, 1], _mm512_cvtps_ph::<NEAREST>(cast(sixteens(words)[part]))))
                }
                false => cast(
                    by_vectors!(part in [0, 1, 2, 3], _mm256_cvtps_ph::<NEAREST>(cast(eights(words)[part]))),
                ),
            }
        }
    }
}
