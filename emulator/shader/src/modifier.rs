//! What the modifiers of a vector operation do to one lane.

use crate::alu::Type;
use crate::lanes::{bits, signed_bits};
use crate::operation::{Field, Source, Unused, VectorOp};
use crate::wave::mode;

/// Which bits of its register a source is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Selection {
    Unsigned(Field),
    Signed(Field),
    /// The first bits of what become the low and the high half.
    Halves([u32; 2]),
}

impl Selection {
    pub const WORD: Self = Self::Unsigned(Field::WORD);

    #[inline(always)]
    pub fn of(self, word: u32) -> u32 {
        match self {
            Self::Unsigned(Field { first, count }) => bits(word, first, count),
            Self::Signed(Field { first, count }) => signed_bits(word, first, count) as u32,
            Self::Halves([low, high]) => bits(word, low, 16) | word >> high << 16,
        }
    }
}

/// The output modifier and the clamp of a float result.
#[derive(Clone, Copy)]
pub(crate) struct Adjustment {
    scale: f32,
    clamps: bool,
    nan_to_zero: bool,
}

impl Adjustment {
    #[inline(always)]
    pub fn of(self, value: f64) -> f64 {
        match value * f64::from(self.scale) {
            value if !self.clamps => value,
            value if value <= 0.0 || value.is_nan() && self.nan_to_zero => 0.0,
            value => value.clamp(0.0, 1.0),
        }
    }

    #[inline(always)]
    pub fn of_word(self, word: u32) -> u32 {
        (self.of(f32::from_bits(word).into()) as f32).to_bits()
    }
}

/// Where a result goes within its register.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    field: Field,
    /// The bits that hold the result or its sign.
    filled: u32,
    /// The bits of the register that change.
    pub written: u32,
}

impl Placement {
    #[inline(always)]
    pub fn of(self, result: u32) -> u32 {
        (signed_bits(result, 0, self.field.count) as u32) << self.field.first & self.filled
    }
}

impl Source {
    pub fn selection(&self) -> Selection {
        match self.halves {
            Some(halves) => Selection::Halves(halves.map(|high| Field::half(high).first)),
            None if self.sign_extend => Selection::Signed(self.field),
            None => Selection::Unsigned(self.field),
        }
    }
}

impl VectorOp {
    pub fn flushes_source(&self, kind: Type, mode: u32) -> bool {
        kind.denormal_mode() & !mode != 0 && !self.function.keeps_denormals
    }

    pub fn flushes_result(&self, mode: u32) -> bool {
        self.function.result.denormal_mode() << 1 & !mode != 0
    }

    pub fn adjustment(&self, mode: u32) -> Option<Adjustment> {
        // Hardware ignores the output modifier in IEEE mode and where denormal results are kept.
        let scale = if self.flushes_result(mode) && mode & mode::IEEE == 0 { self.scale } else { 1.0 };
        let adjustment = Adjustment { scale, clamps: self.clamp, nan_to_zero: mode & mode::DX10_CLAMP != 0 };
        (self.function.result.is_float() && (scale != 1.0 || self.clamp)).then_some(adjustment)
    }

    pub fn placement(&self) -> Placement {
        let (field, mask) = (self.field, self.field.mask());
        match self.unused {
            Unused::Zero => Placement { field, filled: mask, written: u32::MAX },
            Unused::SignExtend => Placement { field, filled: u32::MAX, written: u32::MAX },
            Unused::Preserve => Placement { field, filled: mask, written: mask },
        }
    }
}
