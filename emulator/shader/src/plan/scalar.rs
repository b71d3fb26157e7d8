//! Steps for the scalar ALU.

use super::Planner;
use crate::alu::ScalarOperands;
use crate::operation::{ExecCopy, ScalarOp};
use crate::step::Flow;
use crate::wave::{Uniform, scalar};

impl Planner<'_> {
    pub(super) fn scalar(&mut self, op: &ScalarOp) -> Option<()> {
        if op.has_floats || op.relative.is_some() {
            return None;
        }
        let (function, is_wide) = (&op.function, op.function.result.is_wide());
        let [a, b] =
            [0, 1].map(|index| Uniform::words_of(op.sources[index], function.sources[index].is_wide()));
        let sources = [a?, b?];
        let pair = |first: u8| [first, if is_wide { first + 1 } else { scalar::DISCARD }];
        let compute = |planner: &mut Self, destination| {
            let (destination, flags_nonzero) = (pair(destination), function.flags_nonzero);
            let operands = ScalarOperands { sources, destination, flags_nonzero, is_wide };
            planner.steps.push(function.scalar_step(planner.simd, operands));
        };
        let (exec, held, destination) = (pair(scalar::EXEC), pair(scalar::HELD), pair(op.destination));
        match op.exec {
            None => compute(self, op.destination),
            Some(ExecCopy::New) => {
                compute(self, scalar::EXEC);
                self.copy_scalars(destination, exec);
            }
            Some(ExecCopy::Old) => {
                compute(self, scalar::HELD);
                self.push_scalar(move |wave, _| {
                    let old = [wave.scalar(exec[0]), wave.scalar(exec[1])];
                    *wave.scalar_mut(exec[0]) = wave.scalar(held[0]);
                    *wave.scalar_mut(exec[1]) = wave.scalar(held[1]);
                    [*wave.scalar_mut(destination[0]), *wave.scalar_mut(destination[1])] = old;
                    Flow::Next
                });
            }
        }
        Some(())
    }

    pub(super) fn copy_scalars(&mut self, to: [u8; 2], from: [u8; 2]) {
        self.push_scalar(move |wave, _| {
            [*wave.scalar_mut(to[0]), *wave.scalar_mut(to[1])] = [wave.scalar(from[0]), wave.scalar(from[1])];
            Flow::Next
        });
    }
}
