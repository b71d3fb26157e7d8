//! Samplers: which texels a coordinate reads, and with what weights.

use crate::isa::Family;
use crate::lanes::{bit, bits};
use crate::memory::Exception;

/// A coordinate has this many steps within a texel.
const STEPS: i64 = 256;
const WRAP: u32 = 0;
const MIRROR: u32 = 1;
const CLAMP_LAST_TEXEL: u32 = 2;
const CLAMP_BORDER: u32 = 6;

pub(super) struct Sampler {
    edges: [u32; 3],
    is_unnormalised: bool,
    truncates: bool,
    pub is_linear: [bool; 3],
}

impl Sampler {
    /// The fields that choose among mipmap levels mean nothing for an image of one, if both filters are the same.
    pub fn new(family: Family, words: [u32; 4], is_unnormalised: bool) -> Result<Self, Exception> {
        let edges = [0, 3, 6].map(|first| bits(words[0], first, 3));
        let [magnifier, minifier, depth_filter] = [20, 22, 24].map(|first| bits(words[2], first, 2));
        // Bit 28 is for cubes, and gfx9's bit 31 makes it behave as later GPUs do.
        let known = 0x1800_81ff | u32::from(family == Family::Gfx9) << 31;
        let absent =
            if !edges.iter().all(|edge| [WRAP, MIRROR, CLAMP_LAST_TEXEL, CLAMP_BORDER].contains(edge)) {
                "a sampler that mirrors once or clamps to half the border"
            } else if words[0] & !known != 0 || magnifier > 1 || depth_filter > 2 {
                "a sampler that is anisotropic, compares, changes gamma or takes a minimum or maximum"
            } else if magnifier != minifier {
                "a sampler with two different filters"
            } else if words[3] != 0 {
                "a border that is not transparent black"
            } else {
                let is_linear = magnifier == 1;
                return Ok(Self {
                    edges,
                    is_unnormalised: is_unnormalised || bit(words[0], 15),
                    truncates: bit(words[0], 27),
                    is_linear: [
                        is_linear,
                        is_linear,
                        if depth_filter == 0 { is_linear } else { depth_filter == 2 },
                    ],
                });
            };
        Err(Exception::NotEmulated(absent))
    }

    /// Two neighbours along an axis, and the weight of the second. An index outside the image means the border.
    ///
    /// The coordinate is rounded to a step first. AMD's device library relies on that, since for the nearest texel
    /// it gives that texel's very edge, by way of a reciprocal.
    pub fn neighbours(&self, axis: usize, coordinate: f32, size: u32) -> ([i64; 2], f32) {
        let scale = if self.is_unnormalised { 1 } else { size };
        let steps = f64::from(coordinate) * f64::from(scale) * STEPS as f64;
        let is_linear = self.is_linear[axis];
        let steps = if self.truncates && !is_linear { steps.floor() } else { (steps + 0.5).floor() };
        let steps = (steps as i64).clamp(-1 << 60, 1 << 60) - if is_linear { STEPS / 2 } else { 0 };
        let (first, size) = (steps.div_euclid(STEPS), i64::from(size));
        let indices = [first, first + 1].map(|index| match self.edges[axis] {
            WRAP => index.rem_euclid(size),
            MIRROR => index.rem_euclid(2 * size).min((!index).rem_euclid(2 * size)),
            CLAMP_LAST_TEXEL => index.clamp(0, size - 1),
            _ => index,
        });
        (indices, if is_linear { steps.rem_euclid(STEPS) as f32 / STEPS as f32 } else { 0.0 })
    }
}
