//! Branches, barriers, messages and hardware registers.

use super::Machine;
use crate::isa::Family;
use crate::lanes::{bit, bits};
use crate::memory::Exception;
use crate::operation::{Control, Field};
use crate::trap::{Cause, Layout};
use crate::wave::{State, Wave, hardware, mode, scalar};
use crate::{GridStep, Veto};

/// The id of the trap that a handler steps over unless a debugger is attached.
const DEBUG_TRAP: u32 = 3;

impl Machine<'_> {
    #[inline(always)]
    pub fn control(&mut self, wave: &mut Wave, control: &Control) -> Result<(), Exception> {
        match *control {
            Control::Branch { condition, expected, offset } => {
                if wave.holds(condition) == expected {
                    wave.pc = wave.pc.wrapping_add_signed(offset.into());
                }
            }
            Control::GlobalBarrier { resource, count, waits } => {
                return self.global_barrier(wave, resource, count, waits);
            }
            Control::End => wave.state = State::Ended,
            Control::Barrier { signal, wait } => {
                wave.arrivals += u64::from(signal);
                if wait {
                    wave.state = State::AtBarrier;
                }
            }
            _ => self.rare_control(wave, *control),
        }
        Ok(())
    }

    /// A wave waits by running the instruction again and again.
    #[inline(never)]
    fn global_barrier(
        &mut self,
        wave: &mut Wave,
        resource: u32,
        count: u16,
        waits: bool,
    ) -> Result<(), Exception> {
        let resource = resource + bits(wave.scalar(scalar::M0), 16, 6);
        let count = wave.vector(count).0[usize::from(wave.first_lane())];
        let step = match wave.awaited_opening {
            Some(_) => GridStep::Look,
            None if waits => GridStep::Arrive { others_next: count },
            None => GridStep::Initialise { others: count },
        };
        // Past the barrier, other workgroups may have stored to memory that was untouched.
        self.memory.finish(false);
        let openings = self.memory.bus.global_barrier(resource, step).map_err(|Veto| Exception::Vetoed)?;
        wave.awaited_opening =
            (waits && wave.awaited_opening.is_none_or(|before| before == openings)).then_some(openings);
        if wave.awaited_opening.is_some() {
            wave.pc -= 8;
        }
        Ok(())
    }

    #[inline(never)]
    fn rare_control(&mut self, wave: &mut Wave, control: Control) {
        let layout = Layout::of(self.launch.isa.family);
        let own_address = wave.pc.wrapping_sub(4);
        if matches!(control, Control::Trap(id) if id != DEBUG_TRAP) {
            self.memory.bus.note_trap(wave.site(own_address, "s_trap"));
        }
        match control {
            // The last two are handled by the loop over blocks, and the others above.
            Control::Branch { .. }
            | Control::End
            | Control::Barrier { .. }
            | Control::GlobalBarrier { .. }
            | Control::Sleep
            | Control::InvalidateInstructions => {}
            Control::Call { link, target, offset } => {
                let target = target.map_or(wave.pc, |target| wave.uniform(target, true));
                wave.set(link, wave.pc, true);
                wave.pc = target.wrapping_add_signed(offset.into()) & !3;
            }
            // The driver's workaround for saving waves makes those of gfx11.0 privileged, and such waves cannot trap.
            Control::Trap(_) if self.launch.dispatch.gfx_target_version / 100 == 1100 => {}
            Control::Trap(id) => self.trap(wave, wave.site(own_address, "s_trap"), Cause::Instruction(id)),
            Control::Illegal => self.trap(wave, wave.site(own_address, ""), Cause::IllegalInstruction),
            Control::ReturnFromTrap(target) => {
                (wave.pc, wave.in_trap) = (wave.uniform(target, true) & 0xffff_ffff_fffc, false);
                layout.apply_halt(wave);
            }
            Control::Interrupt { halt } => {
                self.memory.bus.interrupt(wave.scalar(scalar::M0));
                wave.hardware[layout.status] |= u32::from(halt) << layout.halt_bit;
                layout.apply_halt(wave);
            }
            Control::Doorbell(destination) => {
                wave.set(destination, self.memory.bus.doorbell_id().into(), false)
            }
            Control::Clock { destination, wide } => wave.set(destination, self.memory.bus.clock(), wide),
            Control::GetRegister { register, field, destination } => {
                let value = bits(self.hardware_register(wave, register), field.first, field.count);
                wave.set(destination, value.into(), false);
            }
            Control::SetRegister { register, field, source } => {
                let value = field.insert(self.hardware_register(wave, register), wave.word(source));
                match self.flat_scratch_word(register) {
                    Some(index) => wave.set(index, value.into(), false),
                    None => wave.hardware[register] = value,
                }
                if register == layout.status {
                    wave.scc = bit(value, layout.scc_bit);
                    layout.apply_halt(wave);
                }
            }
            Control::SkipVectors { word, index } => {
                let skips = bit(wave.word(word), wave.word(index) % 32);
                let others = wave.mode() & !mode::SKIP_VECTORS;
                wave.hardware[hardware::MODE] = others | (u32::from(skips) * mode::SKIP_VECTORS);
            }
            Control::Indexing { index, operands, enable } => {
                let mut m0 = wave.scalar(scalar::M0);
                m0 = index.map_or(m0, |index| Field::byte(0).insert(m0, wave.word(index)));
                m0 = operands.map_or(m0, |operands| Field { first: 12, count: 4 }.insert(m0, operands));
                wave.set(scalar::M0, m0.into(), false);
                if let Some(enable) = enable {
                    let others = wave.mode() & !mode::VGPR_INDEXING;
                    wave.hardware[hardware::MODE] = others | (u32::from(enable) * mode::VGPR_INDEXING);
                }
            }
        }
    }

    /// From gfx10, `FLAT_SCRATCH` is a pair of hardware registers.
    fn flat_scratch_word(&self, register: usize) -> Option<u8> {
        let is_one = matches!(register, hardware::FLAT_SCRATCH_LO | hardware::FLAT_SCRATCH_HI);
        (is_one && self.launch.isa.family != Family::Gfx9).then(|| scalar::FLAT_SCRATCH + register as u8 % 2)
    }

    fn hardware_register(&self, wave: &Wave, register: usize) -> u32 {
        let layout = Layout::of(self.launch.isa.family);
        match register {
            _ if register == layout.status => layout.read_status(wave),
            hardware::SHADER_CYCLES => self.memory.bus.clock() as u32,
            hardware::GFX12_SHADER_CYCLES_HI => (self.memory.bus.clock() >> 32) as u32,
            _ => self.flat_scratch_word(register).map_or(wave.hardware[register], |index| wave.scalar(index)),
        }
    }
}
