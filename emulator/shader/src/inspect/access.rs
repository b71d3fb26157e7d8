//! Shows a memory instruction to the inspector, and moves definedness between memory and registers.

use super::footprint::{FIRST_SCALAR, Footprint};
use super::{Inspection, MemoryUse, Misuse, Origin, Piece, Site, Space, Verb};
use crate::Coherence;
use crate::execute::Machine;
use crate::lanes::{bits, signed_bits};
use crate::memory::Exception;
use crate::operation::{Action, Address, Counter, Field, Operation};
use crate::plan::Planned;
use crate::wave::{Wave, scalar};

fn low_bytes(count: u8) -> u32 {
    Field { first: 0, count: 8 * u32::from(count) }.mask()
}

impl Inspection<'_> {
    #[inline(never)]
    pub(super) fn access(
        &mut self,
        machine: &mut Machine<'_>,
        wave: &mut Wave,
        (planned @ Planned { operation, .. }, footprint): (Planned, &Footprint),
        site: Site,
    ) -> Result<(), Exception> {
        let (action, coherence, address) = match operation {
            Operation::Memory(op) => (&op.action, op.coherence, Some(op.address)),
            Operation::ScalarMemory(op) => (&op.action, op.coherence, None),
            _ => unreachable!("only these touch memory"),
        };
        let lanes = if address.is_some() { wave.exec() } else { u64::MAX };
        self.check_address(footprint, lanes, site);
        machine.list_pieces(wave, operation);
        let mut pieces = std::mem::take(machine.pieces);
        let origin = self.shadow.undefined.origin_of(&footprint.data, lanes);
        if !footprint.data.is_empty() {
            self.read_data(wave, &mut pieces, origin.is_some());
        }
        let (counter, ticket) = self.issue(action, address, &pieces);
        let mut access = MemoryUse {
            site,
            verb: match *action {
                Action::Store { .. } => Verb::Store,
                Action::Atomic { name, returns, .. } => Verb::Atomic { name, returns },
                _ => Verb::Load,
            },
            coherence,
            is_scalar: address.is_none(),
            is_direct: false,
            polls: footprint.polls,
            tickets: self.shadow.counters.tickets(ticket),
            pieces: &mut pieces,
            origin: origin.unwrap_or_default(),
            lds: machine.lds,
        };
        self.inspector.begin_access(&mut access);
        if let Action::LoadToLds { bytes, .. } = *action {
            redirect_to_lds(&mut access, wave, operation, bytes);
            self.inspector.begin_access(&mut access);
        }
        let origin = access.origin;
        let outcome = machine.step_apart(wave, planned);
        self.inspector.end_access();
        if let Err(Exception::Vetoed) = outcome {
            // It may be run again, and has filled no register.
            return outcome;
        }

        let is_rearranged = matches!(operation, Operation::Memory(op) if op.transposed.is_some())
            || matches!(action, Action::LoadTiles { .. });
        for part in &footprint.writes {
            // With SRAM ECC a load clears the other half of its register.
            let bits = if machine.launch.dispatch.sram_ecc { u32::MAX } else { part.bits };
            self.shadow.undefined.define(&super::footprint::Part { bits, ..*part }, lanes);
        }
        if !is_rearranged && !footprint.writes.is_empty() && pieces.iter().any(|piece| piece.undefined != 0) {
            self.take_undefined(action, footprint, &pieces, origin);
        }
        self.shadow.counters.expect(counter, &footprint.writes, lanes, site);
        *machine.pieces = pieces;
        outcome
    }

    pub(super) fn check_address(&mut self, footprint: &Footprint, lanes: u64, site: Site) {
        let undefined = &mut self.shadow.undefined;
        for part in &footprint.reads {
            if let Some(lane) =
                undefined.may_affect(part, lanes).then(|| undefined.first_lane(part, lanes)).flatten()
            {
                let lane = if part.register < FIRST_SCALAR { lane as u8 } else { site.lane };
                self.inspector
                    .misuse(Site { lane, ..site }, Misuse::Address(undefined.origin(part.register)));
                undefined.define(part, lanes);
            }
        }
    }

    fn read_data(&self, wave: &Wave, pieces: &mut [Piece], has_undefined: bool) {
        for piece in pieces {
            let (register, lane, shift) = (piece.register, usize::from(piece.lane), 8 * piece.first_byte);
            let word = match register.checked_sub(FIRST_SCALAR) {
                Some(index) => wave.scalar(index as u8),
                None => wave.vector(register).0[lane % 64],
            };
            piece.value = word >> shift & low_bytes(piece.bytes);
            if has_undefined {
                piece.undefined =
                    self.shadow.undefined.in_lane(register, lane) >> shift & low_bytes(piece.bytes);
            }
        }
    }

    /// Counts the access, and gives the counter that tells of its end with its number there.
    fn issue(&mut self, action: &Action, address: Option<Address>, pieces: &[Piece]) -> (Counter, u32) {
        let counters = &mut self.shadow.counters;
        let returns = !matches!(action, Action::Store { .. } | Action::Atomic { returns: false, .. });
        let for_memory = if returns { Counter::Loads } else { counters.for_stores() };
        match address {
            None => {
                counters.issue(Counter::Scalar);
                (Counter::Scalar, 0)
            }
            Some(Address::Lds { .. }) => (Counter::Lds, counters.issue(Counter::Lds)),
            // A flat access counts on both, whichever memory it goes to.
            Some(Address::Flat(_)) => {
                counters.issue(Counter::Lds);
                let is_in_lds = pieces.first().is_some_and(|piece| piece.space == Space::Lds);
                (if is_in_lds { Counter::Lds } else { for_memory }, counters.issue(for_memory))
            }
            Some(_) => (for_memory, counters.issue(for_memory)),
        }
    }

    /// Passes the undefined bits that a load has found on to its registers.
    #[cold]
    fn take_undefined(&mut self, action: &Action, footprint: &Footprint, pieces: &[Piece], origin: Origin) {
        let first_data = footprint.data.first().map(|part| part.register);
        for (position, part) in (0..).zip(&footprint.writes) {
            // The pieces of an atomic name the registers of its operand.
            let named = first_data.map_or(part.register, |first| first + position);
            let mut mask = self.shadow.undefined.mask(part.register);
            for piece in pieces.iter().filter(|piece| piece.register == named && piece.undefined != 0) {
                let mut found = piece.undefined << (8 * piece.first_byte);
                if let Action::Load { bytes: bytes @ ..4, signed, field } = *action {
                    let extended = if signed { signed_bits(found, 0, 8 * bytes) as u32 } else { found };
                    found = field.insert(0, extended);
                }
                let lanes = if part.register < FIRST_SCALAR {
                    piece.lane.into()..usize::from(piece.lane) + 1
                } else {
                    0..64
                };
                mask.0[lanes].iter_mut().for_each(|word| *word |= found);
            }
            self.shadow.undefined.set(part.register, &mask, Some(origin));
        }
    }
}

/// Makes a load into LDS the store that follows it.
fn redirect_to_lds(access: &mut MemoryUse<'_>, wave: &Wave, operation: &Operation, bytes: u32) {
    let Operation::Memory(op) = operation else { return };
    let base = bits(wave.scalar(scalar::M0), 0, 18).wrapping_add_signed(op.offset) & !3;
    for piece in &mut *access.pieces {
        let slot = base.wrapping_add(u32::from(piece.lane) * bytes.next_power_of_two().max(4));
        let word = u32::from(piece.register - op.destination);
        (piece.space, piece.address, piece.bytes) = (Space::Lds, slot.wrapping_add(4 * word).into(), 4);
    }
    (access.verb, access.is_direct, access.coherence) = (Verb::Store, true, Coherence::Workgroup);
}
