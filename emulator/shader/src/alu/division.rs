//! The three helpers around the Newton-Raphson steps of a correctly rounded division.
//!
//! `scale` moves the operands away from the ends of the range and flags a quotient that moved with them,
//! `fused_multiply_add` does the last step and moves it back, and `fix_up` handles the special cases.
//!
//! The manuals' pseudocode for the first two cannot divide. Their thresholds here are those measured on
//! gfx1100 and gfx1201, as tinygrad's hardware tests and AMD's rocjitsu report them.

macro_rules! helpers {
    ($module:ident, $float:ident, step: $step:literal, extreme_ratio: $extreme_ratio:literal) => {
        pub(super) mod $module {
            use crate::alu::value::power_of_two;

            const UP: $float = power_of_two($step) as $float;
            const DOWN: $float = power_of_two(-$step) as $float;
            const FRACTION_BITS: i32 = $float::MANTISSA_DIGITS as i32 - 1;

            /// The biased exponent.
            #[inline(always)]
            fn exponent(value: $float) -> i32 {
                (value.abs().to_bits() >> FRACTION_BITS) as i32
            }

            #[inline(always)]
            pub fn scale(value: $float, denominator: $float, numerator: $float) -> ($float, bool) {
                let ratio = exponent(numerator) - exponent(denominator);
                let (huge_quotient, tiny_quotient) = (ratio >= $extreme_ratio, ratio <= -$extreme_ratio);
                let tiny_reciprocal = denominator.abs() >= 1.0 / $float::MIN_POSITIVE;
                let either = |for_denominator: $float, for_numerator: $float| {
                    if value == denominator { for_denominator } else { for_numerator }
                };
                let factor = if (numerator == 0.0) | (denominator == 0.0) {
                    -$float::NAN
                } else if huge_quotient {
                    either(UP, 1.0)
                } else if tiny_quotient {
                    if tiny_reciprocal { either(DOWN, 1.0) } else { either(1.0, UP) }
                } else if tiny_reciprocal {
                    DOWN
                } else if (exponent(denominator) == 0) | (exponent(numerator) <= FRACTION_BITS + 1) {
                    UP
                } else {
                    1.0
                };
                (value * factor, huge_quotient | tiny_quotient)
            }

            #[inline(always)]
            pub fn fused_multiply_add(a: $float, b: $float, quotient: $float, moved: bool) -> $float {
                let sum = a.mul_add(b, quotient);
                let shrinks = moved & (quotient.abs() < 2.0);
                let result = sum
                    * if shrinks {
                        DOWN
                    } else if moved {
                        UP
                    } else {
                        1.0
                    };
                // A denormal result was rounded twice, which errs if the first rounding made a tie.
                let second_error = sum - result * UP;
                let first_error = a.mul_add(b, quotient - sum);
                let tie = second_error.abs() == $float::from_bits(1) * UP / 2.0;
                let wrong_way = (first_error != 0.0) & ((first_error < 0.0) == (second_error < 0.0));
                if shrinks & tie & wrong_way { (sum + second_error) * DOWN } else { result }
            }

            #[inline(always)]
            pub fn fix_up(quotient: $float, denominator: $float, numerator: $float) -> $float {
                let special = |value: $float| (value == 0.0) | !value.is_finite();
                let underflows =
                    exponent(numerator) - exponent(denominator) < $float::MIN_EXP - FRACTION_BITS - 2;
                let plain = numerator / denominator;
                if special(numerator) | special(denominator) | underflows {
                    plain
                } else if quotient.is_finite() {
                    quotient.copysign(plain)
                } else {
                    $float::INFINITY.copysign(plain)
                }
            }
        }
    };
}

helpers!(single, f32, step: 64, extreme_ratio: 96);
helpers!(double, f64, step: 128, extreme_ratio: 768);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// LLVM's expansion of `fdiv`, which refines the reciprocal twice for f64 and the quotient twice for f32.
    macro_rules! divide {
        ($module:ident, $numerator:expr, $denominator:expr, $twice:expr) => {{
            use super::$module::*;
            let (denominator, _) = scale($denominator, $denominator, $numerator);
            let (numerator, moved) = scale($numerator, $denominator, $numerator);
            let mut reciprocal = 1.0 / denominator;
            for _ in 0..if $twice { 2 } else { 1 } {
                reciprocal = (-denominator).mul_add(reciprocal, 1.0).mul_add(reciprocal, reciprocal);
            }
            let mut quotient = numerator * reciprocal;
            if !$twice {
                quotient = (-denominator).mul_add(quotient, numerator).mul_add(reciprocal, quotient);
            }
            let residue = (-denominator).mul_add(quotient, numerator);
            fix_up(fused_multiply_add(residue, reciprocal, quotient, moved), $denominator, $numerator)
        }};
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 50_000, ..Default::default() })]
        #[test]
        fn the_compilers_sequence_rounds_correctly(a: u64, b: u64, dropped in 0..52) {
            let (a, b) = (a >> dropped << dropped, b >> dropped << dropped);
            let (x, y) = (f64::from_bits(a), f64::from_bits(b));
            let quotient = divide!(double, x, y, true);
            prop_assert!(quotient.to_bits() == (x / y).to_bits() || quotient.is_nan() && (x / y).is_nan());
            let (x, y) = (f32::from_bits((a >> 32) as u32), f32::from_bits((b >> 32) as u32));
            let quotient = divide!(single, x, y, false);
            prop_assert!(quotient.to_bits() == (x / y).to_bits() || quotient.is_nan() && (x / y).is_nan());
        }
    }
}
