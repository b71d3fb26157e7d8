//! The instructions that wait for memory.

use super::Decoder;
use crate::isa::Family;
use crate::operation::{COUNTERS, Counter, Operation, Wait};

impl Decoder {
    /// The instruction called `name`, which starts with `wait`. Some wait for what no kernel here uses.
    pub(super) fn wait(&self, name: &str) -> Operation {
        let field = |first, count| self.field(first, count) as u8;
        let mut limits = [None; COUNTERS];
        let mut set = |counters: &[Counter], limit| {
            counters.iter().for_each(|&each| limits[each as usize] = Some(limit))
        };
        let shared = &[Counter::Lds, Counter::Scalar];
        match (name, self.isa.family) {
            ("waitcnt", Family::Gfx9 | Family::Gfx10) => {
                set(&[Counter::Loads], field(0, 4) | field(14, 2) << 4);
                set(shared, field(8, if self.isa.family == Family::Gfx9 { 4 } else { 6 }));
            }
            ("waitcnt", Family::Gfx11) => {
                set(&[Counter::Loads], field(10, 6));
                set(shared, field(4, 6));
            }
            ("waitcnt" | "wait_idle", _) => {
                set(&[Counter::Loads, Counter::Stores, Counter::Lds, Counter::Scalar, Counter::Samples], 0)
            }
            ("waitcnt_vmcnt" | "wait_loadcnt", _) => set(&[Counter::Loads], field(0, 6)),
            ("waitcnt_vscnt" | "wait_storecnt", _) => set(&[Counter::Stores], field(0, 6)),
            ("waitcnt_lgkmcnt", _) => set(shared, field(0, 6)),
            ("wait_dscnt", _) => set(&[Counter::Lds], field(0, 6)),
            ("wait_samplecnt", _) => set(&[Counter::Samples], field(0, 6)),
            ("wait_kmcnt", _) => set(&[Counter::Scalar], field(0, 5)),
            ("wait_loadcnt_dscnt" | "wait_storecnt_dscnt", _) => {
                set(&[if name.contains("load") { Counter::Loads } else { Counter::Stores }], field(8, 6));
                set(&[Counter::Lds], field(0, 6));
            }
            _ => return Operation::Nop,
        }
        Operation::Wait(Wait(limits))
    }
}
