//! Compiles an ALU function into steps: one for scalar registers, and one for 32 lanes.

use std::marker::PhantomData;

use bytemuck::cast;

use super::integer::add_with_carry;
use super::{Body, Closure, Signature, Type};
use crate::lanes::{join, lanes_in};
use crate::simd::Simd;
use crate::slot::{Slot, Words, each};
use crate::step::{Flow, Step};
use crate::wave::{Uniform, Wave, scalar};

#[derive(Clone, Copy)]
pub(crate) struct ScalarOperands {
    /// The low and the high word of each.
    pub sources: [[Uniform; 2]; 2],
    /// The registers for the low and the high word of the result.
    pub destination: [u8; 2],
    /// Whether SCC is to say that the result is not zero.
    pub flags_nonzero: bool,
    /// Whether the high word counts for that.
    pub is_wide: bool,
}

/// A source for 32 lanes. One of 64 bits continues in the next register, and is never uniform.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Input {
    Lanes(Slot),
    Uniform(Uniform),
}

impl Input {
    #[inline(always)]
    fn read(&self, simd: Simd, wave: &Wave) -> Words {
        match self {
            Self::Lanes(slot) => simd.whole(*wave.vectors.at(*slot, 0)),
            Self::Uniform(uniform) => simd.whole([uniform.read(wave); 32]),
        }
    }

    #[inline(always)]
    fn read_high(&self, wave: &Wave) -> Words {
        match self {
            Self::Lanes(slot) => *wave.vectors.at(*slot, 1),
            Self::Uniform(_) => [0; 32],
        }
    }

    fn read_lane(&self, wave: &Wave, lane: usize) -> u64 {
        match *self {
            Self::Lanes(slot) => join(wave.vectors.at(slot, 0)[lane], wave.vectors.at(slot, 1)[lane]),
            Self::Uniform(uniform) => uniform.read(wave).into(),
        }
    }
}

/// Each mask is one scalar register.
#[derive(Clone, Copy)]
pub(crate) struct VectorOperands {
    pub sources: [Input; 3],
    /// It may be a source too.
    pub destination: Slot,
    pub exec: u8,
    pub flags_in: u8,
    pub flags_out: u8,
}

impl ScalarOperands {
    pub(super) fn has_high_words(&self) -> bool {
        self.is_wide || self.sources.iter().any(|[_, high]| *high != Uniform::ZERO)
    }
}

impl VectorOperands {
    pub(super) fn discards_flags(&self) -> bool {
        (scalar::DISCARD..scalar::HELD).contains(&self.flags_out)
    }
}

/// Where the f16 operands are in their registers, for a step that converts them itself.
#[derive(Clone, Copy)]
pub(crate) struct HalfPlaces {
    /// A bit for each source that is a high half.
    pub high_sources: u8,
    pub result: HalfResult,
}

#[derive(Clone, Copy)]
pub(crate) enum HalfResult {
    /// It starts at this bit, and the rest of the register is cleared.
    Alone(u8),
    /// Likewise, but the rest is kept.
    Beside(u8),
    /// It is the low half. The high half gets a second result, for which these sources are high halves.
    Packed(u8),
}

/// Many functions are written for 64 bits and serve for 32 as well, which leaves the high words out.
#[inline(always)]
pub(super) fn scalar<A, F: Signature<A>, const IS_WIDE: bool>(
    simd: Simd,
    function: F,
    operands: ScalarOperands,
) -> Step {
    Step::without_avx512(
        simd,
        #[inline(always)]
        move |_, wave, _| {
            let [a, b] = &operands.sources;
            let source =
                |[low, high]: &[Uniform; 2]| join(low.read(wave), if IS_WIDE { high.read(wave) } else { 0 });
            let sources = [source(a), source(b), 0, 0];
            let (value, flag) = function.apply(sources, wave.scc);
            let (low, high) = (value as u32, (value >> 32) as u32);
            if F::HAS_FLAG {
                wave.scc = flag;
            } else if operands.flags_nonzero {
                wave.scc = (low != 0) | (high != 0) & IS_WIDE & operands.is_wide;
            }
            if F::RESULT != Type::None {
                *wave.scalar_mut(operands.destination[0]) = low;
            }
            if F::RESULT.is_wide() && IS_WIDE {
                *wave.scalar_mut(operands.destination[1]) = high;
            }
            Flow::Next
        },
    )
}

#[inline(always)]
pub(super) fn vectorised<A, F: Signature<A>, const WRITES_FLAGS: bool>(
    simd: Simd,
    function: F,
    operands: VectorOperands,
) -> Step {
    Step::new(
        simd,
        #[inline(always)]
        move |simd, wave, _| {
            let (exec, mut flags) = (wave.scalar(operands.exec), 0);
            if exec != 0 {
                let (mut high, mut sources) = ([0; 32], [[0; 32]; 3]);
                for (words, input) in sources.iter_mut().zip(&operands.sources).take(F::SOURCES.len()) {
                    *words = input.read(simd, wave);
                }
                let values;
                if F::HAS_WIDE_OPERAND {
                    ([values, high], flags) =
                        apply_to_pairs(simd, &function, (wave, &operands), &sources, exec);
                } else {
                    (values, flags) =
                        apply_to_words(simd, &function, &sources, wave.scalar(operands.flags_in));
                }
                if F::RESULT != Type::None {
                    simd.merge(wave.vectors.at_mut(operands.destination, 0), values, exec);
                }
                if F::RESULT.is_wide() {
                    simd.merge(wave.vectors.at_mut(operands.destination, 1), high, exec);
                }
            }
            if WRITES_FLAGS {
                *wave.scalar_mut(operands.flags_out) = flags & exec;
            }
            Flow::Next
        },
    )
}

/// [`vectorised`] for a function of f16 with no flags, which is given them as they are in the registers.
#[inline(always)]
pub(super) fn on_halves<A, F: Signature<A>>(
    simd: Simd,
    function: F,
    operands: VectorOperands,
    places: HalfPlaces,
) -> Step {
    let (VectorOperands { sources: inputs, destination, exec, .. }, high_sources) =
        (operands, places.high_sources);
    let (first, keeps_rest) = match places.result {
        HalfResult::Alone(first) => (first, false),
        HalfResult::Beside(first) => (first, true),
        HalfResult::Packed(high) => return packed(simd, function, operands, [high_sources, high]),
    };
    Step::new(
        simd,
        #[inline(always)]
        move |simd, wave, _| {
            let mut sources = [[0; 32]; 3];
            for (index, (words, &kind)) in sources.iter_mut().zip(F::SOURCES).enumerate() {
                *words = inputs[index].read(simd, wave);
                if kind == Type::F16 {
                    *words = simd.widen_f16(each(words, |word| word >> start_of_half(high_sources, index)));
                }
            }
            let (mut values, _) = apply_to_words(simd, &function, &sources, 0);
            let (exec, register) = (wave.scalar(exec), wave.vectors.at_mut(destination, 0));
            if F::RESULT == Type::F16 {
                values = each(&simd.narrow_f16(values), |half| half << first);
                if keeps_rest {
                    for (value, old) in values.iter_mut().zip(simd.whole(*register)) {
                        *value |= old & !(0xffff << first);
                    }
                }
            }
            simd.merge(register, values, exec);
            Flow::Next
        },
    )
}

#[inline(always)]
fn start_of_half(high_sources: u8, source: usize) -> u8 {
    16 * (high_sources >> source & 1)
}

/// Packed maths, for which 32 words are 64 f16 in a row. `high_sources` are those of the low and of the high result.
#[inline(always)]
fn packed<A, F: Signature<A>>(
    simd: Simd,
    function: F,
    operands: VectorOperands,
    high_sources: [u8; 2],
) -> Step {
    if F::RESULT != Type::F16 || F::SOURCES.iter().any(|&kind| kind != Type::F16) {
        return Step::GENERAL;
    }
    let VectorOperands { sources: inputs, destination, exec, .. } = operands;
    let moved_sources = high_sources[0] | !high_sources[1];
    Step::new(
        simd,
        #[inline(always)]
        move |simd, wave, _| {
            let mut halves = [[[0; 32]; 2]; 3];
            for (index, halves) in halves.iter_mut().enumerate().take(F::SOURCES.len()) {
                let mut words = inputs[index].read(simd, wave);
                if moved_sources >> index & 1 != 0 {
                    let [low, high] = high_sources.map(|sources| start_of_half(sources, index));
                    words = each(&words, |word| word >> low & 0xffff | word >> high << 16);
                }
                *halves = cast(simd.whole(words));
            }
            let results =
                [apply_to_halves(simd, &function, &halves, 0), apply_to_halves(simd, &function, &halves, 1)];
            let exec = wave.scalar(exec);
            simd.merge(wave.vectors.at_mut(destination, 0), cast(results), exec);
            Flow::Next
        },
    )
}

/// Applies a function to the first or the second 32 f16 of each source.
#[inline(always)]
fn apply_to_halves<A, F: Signature<A>>(
    simd: Simd,
    function: &F,
    halves: &[[[u16; 32]; 2]; 3],
    part: usize,
) -> [u16; 32] {
    let mut sources = [[0; 32]; 3];
    for (words, halves) in sources.iter_mut().zip(halves).take(F::SOURCES.len()) {
        *words = simd.widen_halves(halves[part]);
    }
    simd.narrow_halves(apply_to_words(simd, function, &sources, 0).0)
}

/// The loop that the compiler vectorises. Gives the results and the flags.
#[inline(always)]
fn apply_to_words<A, F: Signature<A>>(
    simd: Simd,
    function: &F,
    [a, b, c]: &[Words; 3],
    flags: u32,
) -> (Words, u32) {
    let (mut values, mut flags) = ([0; 32], simd.masks_of(flags));
    for lane in 0..32 {
        let sources = [a[lane].into(), b[lane].into(), c[lane].into(), 0];
        let (value, flag) = function.apply(sources, flags[lane] >> 31 != 0);
        (values[lane], flags[lane]) = (value as u32, u32::from(flag).wrapping_neg());
    }
    (values, if F::HAS_FLAG { simd.bits_of(flags) } else { 0 })
}

/// [`apply_to_words`] for a function with a 64-bit operand, which takes sixteen lanes at a time.
#[inline(always)]
fn apply_to_pairs<A, F: Signature<A>>(
    simd: Simd,
    function: &F,
    (wave, operands): (&Wave, &VectorOperands),
    low_words: &[Words; 3],
    exec: u32,
) -> ([Words; 2], u32) {
    let mut high_words = [[0; 32]; 3];
    for ((words, input), kind) in high_words.iter_mut().zip(&operands.sources).zip(F::SOURCES) {
        if kind.is_wide() {
            *words = input.read_high(wave);
        }
    }
    let (mut low, mut high) = ([[0; 16]; 2], [[0; 16]; 2]);
    let mut flags: [[u32; 16]; 2] = cast(simd.masks_of(wave.scalar(operands.flags_in)));
    for part in 0..2 {
        // Only floats take long enough to be worth a branch.
        if F::HAS_FLOATS && exec >> (16 * part) & 0xffff == 0 {
            continue;
        }
        let mut sources = [[0; 16]; 3];
        for (index, values) in sources.iter_mut().enumerate() {
            *values = simd.join(low_words[index].as_chunks().0[part], high_words[index].as_chunks().0[part]);
        }
        let (mut values, mut wide_flags) = ([0; 16], simd.join(flags[part], flags[part]));
        for index in 0..16 {
            let sources = [sources[0][index], sources[1][index], sources[2][index], 0];
            let (value, flag) = function.apply(sources, wide_flags[index] >> 63 != 0);
            (values[index], wide_flags[index]) = (value, u64::from(flag).wrapping_neg());
        }
        [low[part], high[part]] = simd.split(values);
        flags[part] = simd.split(wide_flags)[0];
    }
    (cast([low, high]), if F::HAS_FLAG { simd.bits_of(cast(flags)) } else { 0 })
}

#[inline(always)]
pub(super) fn lane_by_lane<A: 'static, F: Signature<A>>(
    simd: Simd,
    function: F,
    operands: VectorOperands,
) -> Step {
    let body = Closure::<F, A, false>(function, PhantomData);
    Step::without_avx512(simd, move |_, wave, _| {
        apply_to_each(&body, F::RESULT, F::HAS_FLAG, wave, &operands);
        Flow::Next
    })
}

#[inline(never)]
fn apply_to_each(body: &dyn Body, result: Type, has_flag: bool, wave: &mut Wave, operands: &VectorOperands) {
    let (flags_in, mut flags_out) = (wave.scalar(operands.flags_in), 0);
    for lane in lanes_in(wave.scalar(operands.exec).into()).map(|lane| lane % 32) {
        let [a, b, c] = &operands.sources;
        let (a, b, c) = (a.read_lane(wave, lane), b.read_lane(wave, lane), c.read_lane(wave, lane));
        let ((value, flag), file) = (body.lane(a, b, c, flags_in >> lane & 1 != 0), &mut wave.vectors);
        if result != Type::None {
            file.at_mut(operands.destination, 0)[lane] = value as u32;
        }
        if result.is_wide() {
            file.at_mut(operands.destination, 1)[lane] = (value >> 32) as u32;
        }
        flags_out |= u32::from(flag) << lane;
    }
    if has_flag {
        *wave.scalar_mut(operands.flags_out) = flags_out;
    }
}

/// An addition that starts a carry, and then one that takes it: a 64-bit sum, as every address needs.
#[derive(Clone, Copy)]
pub(crate) struct LongSum {
    pub terms: [[Input; 2]; 2],
    pub destinations: [Slot; 2],
    pub exec: u8,
    pub carries_out: [u8; 2],
}

impl LongSum {
    /// One step for both, which keeps the carry in the host's registers.
    pub fn step(self, simd: Simd) -> Step {
        Step::new(
            simd,
            #[inline(always)]
            move |simd, wave, _| {
                let (exec, mut carries) = (wave.scalar(self.exec), [0; 32]);
                self.add(simd, wave, (0, exec), &mut carries);
                self.add(simd, wave, (1, exec), &mut carries);
                Flow::Next
            },
        )
    }

    #[inline(always)]
    fn add(&self, simd: Simd, wave: &mut Wave, (word, exec): (usize, u32), carries: &mut Words) {
        let (mut sums, others) = (self.terms[word][0].read(simd, wave), self.terms[word][1].read(simd, wave));
        for lane in 0..32 {
            let (sum, carry) = add_with_carry(sums[lane], others[lane], carries[lane] != 0);
            (sums[lane], carries[lane]) = (sum, u32::from(carry).wrapping_neg());
        }
        if word == 0 || self.carries_out[word] < scalar::DISCARD {
            *wave.scalar_mut(self.carries_out[word]) = simd.bits_of(*carries) & exec;
        }
        simd.merge(wave.vectors.at_mut(self.destinations[word], 0), sums, exec);
    }
}
