//! The image encodings, and the buffer instructions that convert a format.

use super::Decoder;
use crate::isa::Family::{Gfx9, Gfx10, Gfx11, Gfx12};
use crate::operation::{
    Action, Address, ImageAddress, Operation, Shape, TextureAction, TextureAddress, TextureOp,
};

/// Loads and stores have the same bits for coherence.
const PLAIN: Action = Action::Store { bytes: 4, high_half: false };

impl Decoder {
    /// `name` is like `load_format_xy` or `store_d16_format_x`.
    pub(super) fn formatted_buffer(
        &self,
        name: &str,
        address: Address,
        constant: u32,
        data: u16,
    ) -> Option<Operation> {
        let Address::Buffer { resource, index, offset, scalar } = address else { return None };
        let reports_failure = match self.isa.family {
            Gfx9 | Gfx10 => !self.isa.unified_registers && self.flag(55),
            Gfx11 => self.flag(53),
            Gfx12 => self.flag(22),
        };
        if reports_failure || name.contains("_hi") {
            return None;
        }
        Some(Operation::Texture(Box::new(TextureOp {
            action: if name.starts_with("load") { TextureAction::Load } else { TextureAction::Store },
            address: TextureAddress::Buffer { resource, index, offset, scalar, constant },
            coherence: self.vector_coherence(&PLAIN, self.buffer_cache_bits()),
            components: (1 << name.rsplit('_').next()?.len()) - 1,
            data,
            is_packed: name.contains("d16"),
        })))
    }

    /// The address registers that the instruction names one by one.
    fn image_registers(&self, samples: bool) -> Vec<u16> {
        let following = |words: u32| {
            self.sized(2 + words as u8);
            [32].into_iter()
                .chain((64..64 + 32 * words).step_by(8))
                .map(|first| self.register(first))
                .collect()
        };
        match self.isa.family {
            Gfx9 => following(0),
            Gfx10 => following(self.field(1, 2)),
            Gfx11 => following(self.field(0, 1)),
            Gfx12 => {
                [64, 72, 80, 88, 56][..5 - usize::from(samples)].iter().map(|&at| self.register(at)).collect()
            }
        }
    }

    pub(super) fn image(&self, encoding: &'static str) -> Option<Operation> {
        let (family, samples) = (self.isa.family, encoding == "sample");
        let registers = self.image_registers(samples);
        let name = self.name(
            encoding,
            match family {
                Gfx9 | Gfx10 => self.field(18, 7) | self.field(0, 1) << 7,
                Gfx11 => self.field(18, 8),
                Gfx12 => self.field(14, 8),
            },
        )?;
        // The last are for short resources, and for reports of failed fetches and of levels.
        let (unnormalised, packed_address, packed_data, absent): (_, _, _, &[u32]) = match family {
            Gfx9 if self.isa.unified_registers => (12, 15, 63, &[17]),
            Gfx9 => (12, 15, 63, &[16, 17]),
            Gfx10 => (12, 62, 63, &[15, 16, 17]),
            Gfx11 => (7, 16, 17, &[15, 53, 54]),
            Gfx12 if samples => (13, 6, 5, &[4, 3, 40]),
            Gfx12 => (13, 6, 5, &[4, 55]),
        };
        let (components, data, resource, sampler) = match family {
            Gfx12 => (self.field(22, 4), self.register(32), self.field(41, 7), self.field(55, 7)),
            _ => (
                self.field(8, 4),
                self.data_register(40, 16),
                4 * self.field(48, 5),
                4 * self.field(if family == Gfx11 { 58 } else { 53 }, 5),
            ),
        };
        let shape = match (family, self.field([3, 3, 2, 0][family as usize], 3)) {
            (Gfx9, _) => Shape::OfResource { has_layer: self.flag(14) },
            (_, 0) => Shape::Line,
            (_, 1) => Shape::Plane,
            (_, 2 | 5) => Shape::Planes,
            (_, 4) => Shape::Lines,
            _ => return None,
        };
        let sampler = self.scalar_register(sampler);
        let action = match name {
            "load" | "load_mip" => TextureAction::Load,
            "store" | "store_mip" => TextureAction::Store,
            "sample" | "sample_lz" | "sample_l" | "sample_d" => TextureAction::Sample(sampler),
            "gather4" | "gather4_lz" | "gather4_l" if components.is_power_of_two() => {
                TextureAction::Gather(sampler)
            }
            "get_resinfo" => TextureAction::Query,
            _ => return None,
        };
        let (has_gradients, is_packed) = (name.ends_with("_d"), self.flag(packed_address));
        if components == 0 || has_gradients && is_packed || absent.iter().any(|&bit| self.flag(bit)) {
            return None;
        }
        Some(Operation::Texture(Box::new(TextureOp {
            action,
            address: TextureAddress::Image(ImageAddress {
                resource: self.scalar_register(resource),
                registers,
                shape,
                has_gradients,
                has_level: name.ends_with("_mip") || name.ends_with("_l") || action == TextureAction::Query,
                is_packed,
                is_unnormalised: self.flag(unnormalised),
            }),
            coherence: self.vector_coherence(&PLAIN, self.image_cache_bits()),
            components: components as u8,
            data,
            is_packed: self.flag(packed_data),
        })))
    }
}
