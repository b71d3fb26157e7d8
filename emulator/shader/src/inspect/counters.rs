//! The counters that `s_waitcnt` watches, and the registers that loads are yet to fill.

use super::footprint::{FIRST_SCALAR, Part, REGISTERS};
use super::{Misuse, Site, Tickets};
use crate::isa::Family;
use crate::operation::{COUNTERS, Counter, Wait};
use crate::wave::vector;

/// A load that has a register as its destination.
#[derive(Clone, Copy)]
struct Due {
    counter: Counter,
    ticket: u32,
    lanes: u64,
    bits: u32,
    pc: u64,
    mnemonic: &'static str,
}

pub(super) struct Counters {
    family: Family,
    /// For each counter, the numbers of the last access that was started and of the last that is known to be over.
    issued: [u32; COUNTERS],
    done: [u32; COUNTERS],
    /// What `issued` was when the wave started. The numbers run on, so that `due` need not be cleared.
    first: [u32; COUNTERS],
    due: Box<[Due; REGISTERS]>,
}

impl Counters {
    pub fn new() -> Self {
        let nothing = Due { counter: Counter::Loads, ticket: 0, lanes: 0, bits: 0, pc: 0, mnemonic: "" };
        Self {
            family: Family::Gfx9,
            issued: [0; _],
            done: [0; _],
            first: [0; _],
            due: Box::new([nothing; _]),
        }
    }

    pub fn start(&mut self, family: Family) {
        if self.issued.iter().any(|&count| count > 1 << 24) {
            *self = Self::new();
        }
        (self.family, self.done, self.first) = (family, self.issued, self.issued);
    }

    /// The counter of stores to global memory, which gfx9 counts with the loads.
    pub fn for_stores(&self) -> Counter {
        if self.family == Family::Gfx9 { Counter::Loads } else { Counter::Stores }
    }

    /// The counter of loads that use a sampler, which only gfx12 counts apart.
    pub fn for_samples(&self) -> Counter {
        if self.family == Family::Gfx12 { Counter::Samples } else { Counter::Loads }
    }

    /// Starts an access, and gives its number within the wave. A wave stalls while a counter is full.
    pub fn issue(&mut self, counter: Counter) -> u32 {
        let index = counter as usize;
        self.issued[index] = self.issued[index].saturating_add(1);
        let most = if (self.family, counter) == (Family::Gfx9, Counter::Lds) { 15 } else { 63 };
        if counter != Counter::Scalar {
            self.done[index] = self.done[index].max(self.issued[index].saturating_sub(most));
        }
        self.issued[index] - self.first[index]
    }

    /// Notes that the last access of a counter is to fill some lanes of some registers.
    pub fn expect(&mut self, counter: Counter, parts: &[Part], lanes: u64, Site { pc, mnemonic, .. }: Site) {
        let ticket = self.issued[counter as usize];
        for &Part { register, bits } in parts {
            self.due[usize::from(register)] = Due { counter, ticket, lanes, bits, pc, mnemonic };
        }
    }

    /// Scalar loads return in any order, so only a wait for all of them says anything.
    pub fn wait(&mut self, Wait(limits): Wait) {
        for (index, limit) in limits.into_iter().enumerate() {
            if let Some(limit) = limit.filter(|&limit| limit == 0 || index != Counter::Scalar as usize) {
                self.done[index] = self.done[index].max(self.issued[index].saturating_sub(limit.into()));
            }
        }
    }

    pub fn tickets(&self, own: u32) -> Tickets {
        let done = |counter: Counter| self.done[counter as usize] - self.first[counter as usize];
        Tickets { own, stores_done: done(self.for_stores()), loads_done: done(Counter::Loads) }
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.issued == self.done
    }

    #[inline(always)]
    pub fn is_due(&self, part: &Part, lanes: u64) -> bool {
        let due = &self.due[usize::from(part.register)];
        due.ticket > self.done[due.counter as usize] && due.lanes & lanes != 0 && due.bits & part.bits != 0
    }

    /// Describes the early use of a register, which then counts as filled.
    #[cold]
    pub fn blame(&mut self, register: u16, user: Site) -> Misuse {
        let due = &mut self.due[usize::from(register)];
        due.ticket = 0;
        let counter = match (due.counter, self.family == Family::Gfx12) {
            (Counter::Loads | Counter::Stores, false) => "vmcnt",
            (Counter::Lds | Counter::Scalar, false) => "lgkmcnt",
            (Counter::Loads | Counter::Stores, true) => "loadcnt",
            (Counter::Samples, _) => "samplecnt",
            (Counter::Lds, true) => "dscnt",
            (Counter::Scalar, true) => "kmcnt",
        };
        let register = match register {
            ..vector::ACCUMULATORS => ('v', register),
            vector::ACCUMULATORS..FIRST_SCALAR => ('a', register - vector::ACCUMULATORS),
            _ => ('s', register - FIRST_SCALAR),
        };
        Misuse::Early { register, load: Site { pc: due.pc, mnemonic: due.mnemonic, ..user }, counter }
    }
}
