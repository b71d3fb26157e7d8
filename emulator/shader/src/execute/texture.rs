//! Loads, stores and samples of texels.

use super::announce::include;
use super::{Location, Machine};
use crate::lanes::lanes_in;
use crate::memory::Exception;
use crate::operation::{Field, TextureAction, TextureAddress, TextureOp};
use crate::texture::{Format, Tap, Texels, read};
use crate::wave::Wave;
use crate::{Effect, WaveEvent};

fn set_components(wave: &mut Wave, op: &TextureOp, lane: usize, components: [u32; 4]) {
    for (place, value) in op.places().into_iter().zip(components) {
        if let Some((register, field)) = place {
            let word = &mut wave.vector_mut(register).0[lane];
            *word = field.insert(*word, value);
        }
    }
}

impl Machine<'_> {
    #[inline(never)]
    pub(super) fn texture(&mut self, wave: &mut Wave, op: &TextureOp) -> Result<(), Exception> {
        let isa = self.launch.isa;
        // With no lane active, the registers need hold no descriptor.
        if wave.exec() == 0 {
            return Ok(());
        }
        if let (TextureAction::Query, TextureAddress::Image(address)) = (op.action, &op.address) {
            let (sizes, [.., level]) = (address.sizes(isa, wave)?, address.operands(op.action, wave));
            for lane in lanes_in(wave.exec()) {
                if level.is_some_and(|level| read(wave, level, lane) != 0) {
                    return Err(Exception::NotEmulated(
                        "a size query for a mipmap level that the image does not have",
                    ));
                }
                set_components(wave, op, lane, sizes);
            }
            return Ok(());
        }
        let (Texels { format, taps }, stores) = (op.texels(isa, wave)?, op.action == TextureAction::Store);
        if self.memory.is_observed {
            self.ranges.clear();
            for address in taps.iter().filter_map(|tap| tap.address) {
                include(self.ranges, Location::Global(address), format.bytes());
            }
            let effect = if stores { Effect::Store } else { Effect::Load };
            if !self.ranges.is_empty() {
                self.memory.announce(WaveEvent::Access {
                    effect,
                    coherence: op.coherence,
                    ranges: self.ranges,
                })?;
            }
        }
        for taps in taps.chunk_by(|first, second| first.lane == second.lane) {
            let lane = taps[0].lane;
            if stores {
                self.store_texel(format, taps[0], op.stored_texel(isa.family, format, wave, lane))?;
            } else {
                let words = self.components(op, format, taps)?;
                set_components(
                    wave,
                    op,
                    lane,
                    if op.is_packed { words.map(|word| format.narrow(word)) } else { words },
                );
            }
        }
        self.memory.finish(stores);
        Ok(())
    }

    /// What one lane gets from its texels.
    fn components(&mut self, op: &TextureOp, format: Format, taps: &[Tap]) -> Result<[u32; 4], Exception> {
        let (mut words, mut sums) = ([0; 4], [0.0; 4]);
        for (index, &tap) in taps.iter().enumerate() {
            let components = format.decode(self.load_texel(format, tap)?);
            match op.action {
                TextureAction::Gather(_) => {
                    words[index] = components[op.components.trailing_zeros() as usize]
                }
                _ if taps.len() == 1 => words = components,
                _ => {
                    for (sum, word) in sums.iter_mut().zip(components) {
                        *sum += f64::from(tap.weight) * f64::from(f32::from_bits(word));
                    }
                    words = sums.map(|sum| (sum as f32).to_bits());
                }
            }
        }
        Ok(words)
    }

    /// The texel, perhaps with other bytes above it.
    fn load_texel(&mut self, format: Format, tap: Tap) -> Result<u128, Exception> {
        let Some(address) = tap.address else { return Ok(0) };
        (0..format.bytes()).step_by(4).try_fold(0, |texel, byte| {
            Ok(texel | u128::from(self.memory.load(address + u64::from(byte))?) << (8 * byte))
        })
    }

    fn store_texel(&mut self, format: Format, tap: Tap, texel: u128) -> Result<(), Exception> {
        let Some(address) = tap.address else { return Ok(()) };
        let mask = Field { first: 0, count: 8 * format.bytes().min(4) }.mask();
        (0..format.bytes()).step_by(4).try_for_each(|byte| {
            self.memory.store(address + u64::from(byte), (texel >> (8 * byte)) as u32, mask)
        })
    }

    /// Lists the words of the texels. In place of a register, each piece has its word's number within its texel.
    pub(super) fn list_texels(&mut self, wave: &Wave, op: &TextureOp) {
        let Ok(Texels { format, taps }) = op.texels(self.launch.isa, wave) else { return };
        for (lane, address) in taps.into_iter().filter_map(|tap| Some((tap.lane, tap.address?))) {
            for word in 0..format.bytes().div_ceil(4) as u16 {
                let location = Location::Global(address + 4 * u64::from(word));
                self.push_piece(wave, location, format.bytes().min(4), (lane, word, 0));
            }
        }
    }
}
