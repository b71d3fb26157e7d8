//! MFMA and WMMA: the shape in a mnemonic, and where each family keeps each matrix element.

use super::Decoder;
use super::vector::Fields;
use crate::alu::{Float8, Type};
use crate::isa::Family;
use crate::lanes::{Width, bit};
use crate::operation::{Element, Matrix, MatrixOp, Operand};
use crate::wave::vector;

/// `blocks` products of a `size` × `depth` matrix and a `depth` × `size` one.
#[derive(Clone, Copy)]
struct Shape {
    blocks: usize,
    size: usize,
    depth: usize,
}

impl Shape {
    /// Lists `place(block, outer, inner)`, a lane and a bit, for every element of `inners` per row.
    fn places(self, inners: usize, place: impl Fn(usize, usize, usize) -> (usize, usize)) -> Vec<(u8, u16)> {
        let indices = 0..self.blocks * self.size * inners;
        let places = indices.map(|at| place(at / inners / self.size, at / inners % self.size, at % inners));
        places.map(|(lane, first)| (lane as u8, first as u16)).collect()
    }
}

impl Matrix {
    fn lay_out(&mut self, places: &[(u8, u16)]) {
        for &(lane, first) in places {
            let position = self.parts.iter().position(|&part| part == first).unwrap_or(self.parts.len());
            if position == self.parts.len() {
                self.parts.push(first);
            }
            self.indices.push(64 * position as u16 + u16::from(lane));
        }
    }
}

impl Element {
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Integer { size, .. } => size as usize,
            Self::Float8(_) => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    fn constant_type(self) -> Type {
        match self {
            Self::F16 => Type::F16,
            Self::Bf16 => Type::Bf16Pair,
            Self::F64 => Type::F64,
            _ => Type::Int32,
        }
    }
}

impl Decoder {
    /// `name` is like `mfma_f32_4x4x4_16b_f16`, `mfma_f32_4x4x4bf16_1k` or `wmma_f32_16x16x16_fp8_bf8`.
    pub(super) fn matrix(&self, name: &str, fields: &Fields) -> Option<MatrixOp> {
        let mut parts = name.splitn(3, '_').skip(1);
        let (result, mut dimensions) = (parts.next()?, parts.next()?.splitn(3, 'x'));
        let (size, rest) = (dimensions.next()?.parse().ok()?, dimensions.nth(1)?);
        let (depth, types) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit())?);
        let depth: usize = depth.parse().ok()?;
        let factors: Vec<_> = types.split('_').filter(|part| part.starts_with(char::is_alphabetic)).collect();
        let elements = [
            self.element(factors.first()?, bit(fields.negate, 0))?,
            self.element(factors.last()?, bit(fields.negate, 1))?,
            self.element(result, true)?,
        ];
        // A lane holds this many elements of A, unless the mnemonic counts the blocks.
        let per_lane = match types {
            "f32" | "f64" => 1,
            "bf16" => 2,
            _ => 4,
        };
        let blocks = match types.strip_prefix('_') {
            Some(types) => types.split_once("b_").map_or(Some(1), |(count, _)| count.parse().ok())?,
            None => 64 * per_lane / (size * depth),
        };
        let shape = Shape { blocks, size, depth };
        let [a, b, c] = [0, 1, 2].map(|index| {
            let element = elements[index];
            let operand = self.operand(fields.sources[index], element.constant_type())?;
            let (parts, indices) = Default::default();
            let byte_values = match element {
                Element::Float8(format) => (0..256).map(|byte| format.widen(byte)).collect(),
                _ => Vec::new(),
            };
            Some(Matrix { operand, element, parts, indices, byte_values, clear: 0, invert: 0 })
        });
        let mut op = MatrixOp {
            size,
            depth,
            inputs: [a?, b?, c?],
            destination: fields.destination as u16,
            saturate: false,
            flushes: self.isa.flushes_products && elements[0].size() == 16,
        };
        if self.isa.family == Family::Gfx9 {
            self.lay_out_mfma(&mut op, shape);
        } else {
            self.lay_out_wmma(&mut op, shape, fields);
        }
        Some(op)
    }

    /// `signed` matters to the `iu` types alone.
    fn element(&self, name: &str, signed: bool) -> Option<Element> {
        Some(match name {
            "iu4" => Element::Integer { size: 4, signed },
            "iu8" => Element::Integer { size: 8, signed },
            "i8" => Element::Integer { size: 8, signed: true },
            "i32" => Element::Integer { size: 32, signed: true },
            "f16" => Element::F16,
            "bf16" => Element::Bf16,
            "f32" | "xf32" => Element::F32,
            "f64" => Element::F64,
            _ => Element::Float8(Float8::named(self.isa, name)?),
        })
    }

    fn lay_out_mfma(&self, op: &mut MatrixOp, shape: Shape) {
        let Shape { blocks, size, depth } = shape;
        let accumulates = self.flag(15) || !self.isa.unified_registers;
        for (matrix, in_accumulators) in op.inputs.iter_mut().zip([self.flag(59), self.flag(60), accumulates])
        {
            if let (Operand::Vector(index), true) = (&mut matrix.operand, in_accumulators) {
                *index += vector::ACCUMULATORS;
            }
        }
        op.destination += u16::from(accumulates) * vector::ACCUMULATORS;

        let is_f64 = matches!(op.inputs[2].element, Element::F64);
        let (mut broadcast, mut chosen, mut pattern) =
            ((1 << self.field(8, 3)) - 1, self.field(11, 4) as usize, self.field(61, 3));
        if is_f64 {
            for (index, matrix) in (0..).zip(&mut op.inputs) {
                matrix.invert = u32::from(bit(pattern, index)) << 31;
            }
            (broadcast, chosen, pattern) = (0, 0, 0);
        }
        let [a, b, c] = &mut op.inputs;
        let (per_lane, bits) = (blocks * size * depth / 64, a.element.size());
        let factor =
            |block, outer, k| ((outer + size * (block + blocks * (k / per_lane))) % 64, k % per_lane * bits);
        a.lay_out(
            &shape.places(depth, |block, row, k| factor(block & !broadcast | chosen & broadcast, row, k)),
        );
        b.lay_out(&shape.places(depth, |block, column, k| {
            let (lane, first) = factor(block, column, k);
            let lane = match pattern {
                0 => lane,
                1 => lane % 32,
                2 => lane % 32 + 32,
                3 => (lane + 16) % 64,
                group => lane % 16 + 16 * (group as usize - 4),
            };
            (lane, first)
        }));
        // Results go down a lane four rows at a time (f64: one), and across the lanes in between.
        let groups = 64 / size;
        c.lay_out(&shape.places(size, |block, row, column| match (is_f64, size) {
            (true, 4) => (column + 4 * block + 16 * row, 0),
            (true, _) => (column + size * (row % groups), row / groups * 64),
            (false, _) => {
                let quad = (block * size + row) / 4;
                (column + size * (quad % groups), (quad / groups * 4 + row % 4) * 32)
            }
        }));
    }

    fn lay_out_wmma(&self, op: &mut MatrixOp, shape: Shape, fields: &Fields) {
        let (groups, is_gfx11) = (self.width.lanes() / 16, self.isa.family == Family::Gfx11);
        op.saturate = fields.clamp;
        for (index, matrix) in (0..).zip(&mut op.inputs) {
            let (low, high) = (u32::from(bit(fields.negate, index)), u32::from(bit(fields.absolute, index)));
            let signs = if matrix.element.size() == 16 { 0x8000_8000 } else { 1 << 31 };
            match matrix.element {
                Element::Integer { .. } | Element::Float8(_) => {}
                _ if index == 2 => (matrix.invert, matrix.clear) = (low * signs, high * signs),
                _ => matrix.invert = low << 15 | high << 31,
            }
        }
        let [a, b, c] = &mut op.inputs;
        let bits = a.element.size();
        // gfx11 repeats the factors in every 16 lanes; gfx12 spreads them, at least a register to a lane.
        let per_lane = if is_gfx11 { shape.depth } else { (shape.depth / groups).max(32 / bits) };
        a.lay_out(
            &shape.places(shape.depth, |_, outer, k| (outer + 16 * (k / per_lane), k % per_lane * bits)),
        );
        (b.parts, b.indices) = (a.parts.clone(), a.indices.clone());
        let (bits, half) = (c.element.size(), usize::from(bit(fields.op_sel, 2)));
        c.lay_out(&shape.places(16, |_, row, column| match self.width {
            _ if is_gfx11 => (column + 16 * (row % groups), row / groups * 32 + half * (32 - bits)),
            Width::Wave32 => (column + 16 * (row / 8), row % 8 * bits),
            Width::Wave64 => (column + 16 * (row / 8) + 32 * (row / 4 % 2), row % 4 * bits),
        }));
    }
}
