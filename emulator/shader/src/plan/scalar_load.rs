//! Steps for scalar loads of whole dwords from one mapping.

use std::sync::atomic::Ordering;

use super::Planner;
use crate::execute::Machine;
use crate::operation::{Action, ScalarMemoryOp};
use crate::step::Flow;
use crate::wave::Uniform;
use crate::{Access, Coherence};

impl Planner<'_> {
    pub(super) fn scalar_load(&mut self, op: &ScalarMemoryOp) -> Option<()> {
        match op.action {
            _ if op.is_buffer => None,
            Action::Load { bytes: 4, .. } => self.load_scalars::<1>(op),
            Action::Load { bytes: 8, .. } => self.load_scalars::<2>(op),
            Action::Load { bytes: 12, .. } => self.load_scalars::<3>(op),
            Action::Load { bytes: 16, .. } => self.load_scalars::<4>(op),
            Action::Load { bytes: 32, .. } => self.load_scalars::<8>(op),
            Action::Load { bytes: 64, .. } => self.load_scalars::<16>(op),
            _ => None,
        }
    }

    fn load_scalars<const DWORDS: usize>(&mut self, op: &ScalarMemoryOp) -> Option<()> {
        let ScalarMemoryOp { base, offset, data, coherence, .. } = *op;
        let scalar_offset = Uniform::of(op.scalar_offset)?;
        self.push_scalar(
            #[inline(always)]
            move |wave, machine| {
                let distance = u64::from(scalar_offset.read(wave)).wrapping_add_signed(offset.into());
                let address = wave.pair(base).wrapping_add(distance) & !3;
                let registers =
                    wave.scalars[data.into()..].first_chunk_mut::<DWORDS>().expect("there is room");
                machine.memory.forget_untouched();
                if coherence == Coherence::Workgroup
                    && let Some(values) = machine.memory.passed.repeat(address)
                {
                    *registers = values;
                    return Flow::Next;
                }
                machine.load_scalars(address, coherence, registers)
            },
        );
        Some(())
    }
}

impl Machine<'_> {
    #[inline(never)]
    fn load_scalars<const DWORDS: usize>(
        &mut self,
        address: u64,
        coherence: Coherence,
        registers: &mut [u32; DWORDS],
    ) -> Flow {
        if coherence == Coherence::Workgroup
            && let Some(values) = self.memory.pass_line(address)
        {
            *registers = values;
            return Flow::Next;
        }
        let bytes = 4 * DWORDS as u64;
        let Some(words) =
            self.memory.words(address & !7, (address % 8 + bytes).div_ceil(8) as usize, Access::Read)
        else {
            return Flow::General;
        };
        let run = address..address + bytes;
        if !self.passes_run(coherence, &run) && self.announce_load(coherence, &[run]) != Flow::Next {
            return Flow::Vetoed;
        }
        // Each word is read once.
        let mut values = [0; 9];
        values.iter_mut().zip(words).for_each(|(value, word)| *value = word.load(Ordering::Acquire));
        registers.copy_from_slice(&bytemuck::cast_slice(&values)[address as usize / 4 % 2..][..DWORDS]);
        Flow::Next
    }
}
