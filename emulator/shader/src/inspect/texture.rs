//! Shows an image or formatted buffer instruction to the inspector. A component is undefined as a whole or not at all.

use super::footprint::Footprint;
use super::{Inspection, MemoryUse, Origin, Piece, Site, Verb};
use crate::execute::Machine;
use crate::isa::Family;
use crate::memory::Exception;
use crate::operation::{Counter, Operation, TextureAction, TextureOp};
use crate::texture::{Format, Selected};
use crate::wave::Wave;

impl Inspection<'_> {
    #[inline(never)]
    pub(super) fn texture(
        &mut self,
        machine: &mut Machine<'_>,
        wave: &mut Wave,
        (operation, op, footprint): (&Operation, &TextureOp, &Footprint),
        site: Site,
    ) -> Result<(), Exception> {
        let (isa, lanes, stores) = (machine.launch.isa, wave.exec(), op.action == TextureAction::Store);
        self.check_address(footprint, lanes, site);
        let counters = &mut self.shadow.counters;
        let counter = match op.action {
            TextureAction::Store => counters.for_stores(),
            TextureAction::Sample(_) | TextureAction::Gather(_) => counters.for_samples(),
            TextureAction::Load | TextureAction::Query => Counter::Loads,
        };
        let ticket = counters.issue(counter);
        let format =
            op.texels(isa, wave).ok().filter(|_| op.action != TextureAction::Query).map(|found| found.format);
        let mut origin = self.shadow.undefined.origin_of(&footprint.data, lanes).unwrap_or_default();
        machine.list_pieces(wave, operation);
        let mut pieces = std::mem::take(machine.pieces);
        if let Some(format) = format {
            if stores {
                pieces
                    .iter_mut()
                    .for_each(|piece| self.describe_store(op, (isa.family, format), wave, piece));
            }
            let mut access = MemoryUse {
                site,
                verb: if stores { Verb::Store } else { Verb::Load },
                coherence: op.coherence,
                is_scalar: false,
                is_direct: false,
                polls: false,
                tickets: self.shadow.counters.tickets(ticket),
                pieces: &mut pieces,
                origin,
                lds: machine.lds,
            };
            self.inspector.begin_access(&mut access);
            origin = access.origin;
        }
        let outcome = machine.general(wave, operation);
        self.inspector.end_access();
        outcome?;
        footprint.writes.iter().for_each(|part| self.shadow.undefined.define(part, lanes));
        if let Some(format) = format {
            for piece in pieces.iter().filter(|piece| !stores && piece.undefined != 0) {
                self.take_undefined_texel(op, format, piece, origin);
            }
        }
        self.shadow.counters.expect(counter, &footprint.writes, lanes, site);
        *machine.pieces = pieces;
        Ok(())
    }

    fn describe_store(
        &self,
        op: &TextureOp,
        (family, format): (Family, Format),
        wave: &Wave,
        piece: &mut Piece,
    ) {
        let (lane, shift, sources) = (usize::from(piece.lane), 32 * piece.register, op.sources(family));
        piece.value = (op.stored_texel(family, format, wave, lane) >> shift) as u32;
        for (channel, component) in format.stored() {
            let is_undefined = sources[component].is_some_and(|(register, field)| {
                self.shadow.undefined.in_lane(register, lane) & field.mask() != 0
            });
            piece.undefined |= if is_undefined { (format.mask(channel) >> shift) as u32 } else { 0 };
        }
    }

    #[cold]
    fn take_undefined_texel(&mut self, op: &TextureOp, format: Format, piece: &Piece, origin: Origin) {
        let undefined_bits = u128::from(piece.undefined) << (32 * piece.register);
        for (position, place) in op.places().into_iter().enumerate() {
            let gathers = matches!(op.action, TextureAction::Gather(_));
            let component = if gathers { op.components.trailing_zeros() as usize } else { position };
            if let (Some((register, field)), Selected::Channel(channel)) = (place, format.selected[component])
                && format.mask(channel) & undefined_bits != 0
            {
                let mut mask = self.shadow.undefined.mask(register);
                mask.0[usize::from(piece.lane)] |= field.mask();
                self.shadow.undefined.set(register, &mask, Some(origin));
            }
        }
    }
}
