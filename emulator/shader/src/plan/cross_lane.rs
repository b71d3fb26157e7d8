//! Steps for moves between lanes.

use super::Planner;
use super::transfer::has_all_lanes;
use crate::execute::Machine;
use crate::lanes::Width;
use crate::operation::{CrossLane, Pattern};
use crate::simd::Simd;
use crate::slot::{Slot, each};
use crate::step::Flow;
use crate::wave::Wave;

impl Planner<'_> {
    /// `ds_bpermute_b32` with every lane active, which reductions are made of.
    pub(super) fn cross_lane(&mut self, op: &CrossLane) -> Option<()> {
        let &CrossLane::Gather {
            destination, source, pattern: Pattern::Addressed { address, offset }, ..
        } = op
        else {
            return None;
        };
        let registers = [destination, source, address];
        match (self.launch.width, self.launch.isa.family.crossbar_lanes(self.launch.width)) {
            (Width::Wave32, _) => self.permute::<32, 32>(registers, offset),
            (Width::Wave64, 32) => self.permute::<64, 32>(registers, offset),
            (Width::Wave64, _) => self.permute::<64, 64>(registers, offset),
        }
        Some(())
    }

    fn permute<const LANES: usize, const REACH: usize>(
        &mut self,
        [destination, source, address]: [u16; 3],
        offset: u32,
    ) {
        let [destination, source, address] = [destination, source, address].map(Slot::halves);
        self.push(
            #[inline(always)]
            move |simd: Simd, wave: &mut Wave, _: &mut Machine| {
                if !has_all_lanes::<LANES>(wave) {
                    return Flow::General;
                }
                let (file, mut moved) = (&mut wave.vectors, [[0; 32]; 2]);
                for half in 0..LANES / 32 {
                    let origins = each(file.at(address[half], 0), |address| address.wrapping_add(offset) / 4);
                    moved[half] =
                        simd.look_up(*file.at(source[if REACH == 32 { half } else { 0 }], 0), origins);
                    if REACH == 64 {
                        let upper = simd.bits_of(each(&origins, |origin| (origin / 32 % 2).wrapping_neg()));
                        moved[half] =
                            simd.select(upper, simd.look_up(*file.at(source[1], 0), origins), moved[half]);
                    }
                }
                for half in 0..LANES / 32 {
                    *file.at_mut(destination[half], 0) = moved[half];
                }
                Flow::Next
            },
        );
    }
}
