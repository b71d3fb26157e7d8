//! Steps for branches, barriers and cache instructions.

use super::Planner;
use crate::execute::Machine;
use crate::operation::{Condition, Control};
use crate::step::Flow;
use crate::{CacheControl, WaveEvent};

impl Planner<'_> {
    pub(super) fn control(&mut self, control: Control) -> Option<()> {
        /// In each step, the kind of instruction is a constant.
        macro_rules! step {
            ($control:expr) => {
                self.push_scalar(
                    #[inline(always)]
                    move |wave, machine| {
                        machine.control(wave, &$control).map_or(Flow::Vetoed, |()| Flow::Next)
                    },
                )
            };
        }
        match control {
            Control::Branch { condition, expected, offset } => match condition {
                Condition::Always => {
                    step!(Control::Branch { condition: Condition::Always, expected, offset })
                }
                Condition::Scc => step!(Control::Branch { condition: Condition::Scc, expected, offset }),
                Condition::VccZero => {
                    step!(Control::Branch { condition: Condition::VccZero, expected, offset })
                }
                Condition::ExecZero => {
                    step!(Control::Branch { condition: Condition::ExecZero, expected, offset })
                }
            },
            Control::Barrier { signal, wait } => step!(Control::Barrier { signal, wait }),
            Control::End => step!(Control::End),
            _ => return None,
        }
        Some(())
    }

    pub(super) fn cache_control(&mut self, control: CacheControl) -> Option<()> {
        self.push_scalar(move |_, machine| machine.announce_control(control));
        Some(())
    }
}

impl Machine<'_> {
    #[inline(never)]
    fn announce_control(&self, control: CacheControl) -> Flow {
        self.memory.announce(WaveEvent::CacheControl(control)).map_or(Flow::Vetoed, |()| Flow::Next)
    }
}
