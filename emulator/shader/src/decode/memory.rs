//! The memory encodings: SMEM, DS, FLAT (with global and scratch) and MUBUF.

use super::Decoder;
use crate::Coherence;
use crate::alu::{self, Type};
use crate::isa::Family::{Gfx9, Gfx10, Gfx11, Gfx12};
use crate::lanes::Width;
use crate::operation::{
    Action, Address, Control, CrossLane, Field, MemoryOp, Operand, Operation, Pattern, ScalarMemoryOp,
};
use crate::wave::{scalar, vector};

/// The load or store that the `parts` of a mnemonic after its verb describe, in any family's spelling.
fn transfer<'a>(loads: bool, mut to_lds: bool, parts: impl Iterator<Item = &'a str>) -> Option<Action> {
    let (mut bytes, mut signed, mut field) = (0, false, Field::WORD);
    for part in parts {
        match part {
            "byte" | "ubyte" | "u8" => bytes = 1,
            "short" | "ushort" | "u16" => bytes = 2,
            "sbyte" | "i8" => (bytes, signed) = (1, true),
            "sshort" | "i16" => (bytes, signed) = (2, true),
            "dword" => bytes = 4,
            "d16" | "hi" => field = Field::half(part == "hi"),
            "lds" => to_lds = true,
            "addtid" | "2addr" | "stride64" => {}
            _ => {
                bytes = match part.strip_prefix("dwordx") {
                    Some(count) => 4 * count.parse::<u32>().ok()?,
                    None => part.strip_prefix('b')?.parse::<u32>().ok()? / 8,
                }
            }
        }
    }
    match (loads, to_lds) {
        (true, false) => Some(Action::Load { bytes, signed, field }),
        (true, true) => Some(Action::LoadToLds { bytes, signed }),
        (false, false) => Some(Action::Store { bytes, high_half: field.first != 0 }),
        (false, true) => None,
    }
}

/// The atomic called `name`: like `add_u64`, or before gfx11 like `add_x2`. Observers know it by its `mnemonic`.
fn atomic(mnemonic: &'static str, name: &str, returns: bool) -> Option<Action> {
    let name = name.replace("_num", "");
    let width = if name.ends_with("_x2") { 64 } else { 32 };
    let name = name.trim_end_matches("_x2");
    let update = match name {
        "smin" | "smax" => alu::atomic(&name[1..], &format!("i{width}")),
        "umin" | "umax" => alu::atomic(&name[1..], &format!("u{width}")),
        "fmin" | "fmax" | "fcmpswap" => alu::atomic(&name[1..], &format!("f{width}")),
        _ => match name.rsplit_once('_') {
            Some((operation, kind)) => alu::atomic(operation, kind),
            None => alu::atomic(name, &format!("u{width}")),
        },
    }?;
    Some(Action::Atomic { name: mnemonic, update, returns })
}

/// The action of any memory instruction but DS.
fn action(name: &'static str, returns: bool, to_lds: bool) -> Option<Action> {
    match name.split_once('_')? {
        ("atomic", name) => atomic(name, name, returns),
        ("load", "tr_b64") => Some(Action::LoadTiles { element: 8 }),
        ("load", "tr_b128") => Some(Action::LoadTiles { element: 16 }),
        (verb @ ("load" | "store"), rest) => transfer(verb == "load", to_lds, rest.split('_')),
        _ => None,
    }
}

/// A FLAT or MUBUF instruction, whose atomics take consecutive operands.
fn memory_op(
    (action, coherence): (Action, Coherence),
    address: Address,
    offset: i32,
    data: u16,
    destination: u16,
) -> Operation {
    let wide = matches!(&action, Action::Atomic { update, .. } if update.result.is_wide());
    let data = [data, data + 1 + u16::from(wide)];
    Operation::Memory(Box::new(MemoryOp {
        action,
        coherence,
        address,
        offset,
        second_offset: None,
        transposed: None,
        data,
        destination,
    }))
}

impl Decoder {
    pub(super) fn register(&self, first: u32) -> u16 {
        self.field(first, 8) as u16
    }

    /// A data register, which is an accumulator where that is possible and bit `selector` says so.
    pub(super) fn data_register(&self, first: u32, selector: u32) -> u16 {
        self.register(first)
            + u16::from(self.isa.unified_registers && self.flag(selector)) * vector::ACCUMULATORS
    }

    pub(super) fn scalar_memory(&self) -> Option<Operation> {
        let family = self.isa.family;
        let name = self.name("smem", if family == Gfx12 { self.field(13, 6) } else { self.field(18, 8) })?;
        let data = self.scalar_register(self.field(6, 7));
        if let Some(control) = self.cache_control(name, None) {
            return Some(control);
        }
        if matches!(name, "memtime" | "memrealtime") {
            return Some(Operation::Control(Control::Clock { destination: data, wide: true }));
        }
        let register = |first| self.operand(self.field(first, 7), Type::Int32);
        let (offset, scalar_offset) = match (family, self.flag(17), self.flag(14)) {
            (Gfx12, ..) => (self.signed_field(32, 24), register(57)?),
            (Gfx10 | Gfx11, ..) | (Gfx9, true, true) => (self.signed_field(32, 21), register(57)?),
            (Gfx9, true, false) => (self.signed_field(32, 21), Operand::ZERO),
            (Gfx9, false, separate) => (0, register(if separate { 57 } else { 32 })?),
        };
        let action = action(name.trim_start_matches("buffer_"), self.flag(16), false)?;
        Some(Operation::ScalarMemory(Box::new(ScalarMemoryOp {
            coherence: self.scalar_coherence(&action),
            action,
            base: self.scalar_register(2 * self.field(0, 6)),
            is_buffer: name.starts_with("buffer_"),
            offset,
            scalar_offset,
            data,
        })))
    }

    pub(super) fn lds(&self) -> Option<Operation> {
        let opcode_start = if self.isa.family == Gfx9 { 17 } else { 18 };
        let name = self.name("ds", self.field(opcode_start, 8))?;
        let on_global_data_share = self.flag(opcode_start - 1);
        if on_global_data_share {
            let (resource, count, waits) =
                (self.field(0, 6), self.data_register(32, 25), name == "gws_barrier");
            let control = Control::GlobalBarrier { resource, count, waits };
            return (waits || name == "gws_init").then_some(Operation::Control(control));
        }
        let (address, offset) = (self.register(32), self.field(0, 16));
        let [source, second, destination] = [40, 48, 56].map(|first| self.data_register(first, 25));
        let gather = |source, pattern| {
            let fetch_inactive = name.contains("_fi_");
            Some(Operation::CrossLane(CrossLane::Gather {
                destination,
                source,
                pattern,
                fetch_inactive,
                zero_fill: true,
            }))
        };
        let (verb, rest) = name.split_once('_').unwrap_or((name, ""));
        let mut data = [source, second];
        let transposed = rest.strip_prefix("b64_tr_b").and_then(|size| size.parse().ok());
        let rest = if transposed.is_some() { "b64" } else { rest };
        let action = match verb.trim_end_matches("st64").trim_end_matches('2') {
            "nop" => return Some(Operation::Nop),
            "append" => return Some(Operation::Count { destination, offset, step: 1 }),
            "consume" => return Some(Operation::Count { destination, offset, step: -1 }),
            "swizzle" => return gather(address, Pattern::Swizzle(offset)),
            "bpermute" => return gather(source, Pattern::Addressed { address, offset }),
            "permute" => {
                return Some(Operation::CrossLane(CrossLane::Scatter {
                    destination,
                    source,
                    address,
                    offset,
                }));
            }
            "read" | "load" => transfer(true, false, rest.split('_'))?,
            "write" | "store" => transfer(false, false, rest.split('_'))?,
            "wrxchg" | "storexchg" => atomic(name, &format!("swap_{}", rest.rsplit('_').next()?), true)?,
            verb => {
                if verb == "cmpst" {
                    data.swap(0, 1);
                }
                let plain =
                    name.replace("_rtn", "").replace("cmpstore", "cmpswap").replace("cmpst", "cmpswap");
                atomic(name, &plain, name.contains("_rtn"))?
            }
        };
        let address = if name.contains("addtid") {
            Address::Lds { vector: vector::LANE_OFFSET, scalar: Operand::Scalar(scalar::M0) }
        } else {
            Address::Lds { vector: address, scalar: Operand::ZERO }
        };
        let mut op = MemoryOp {
            action,
            coherence: Coherence::Workgroup,
            address,
            offset: offset as i32,
            second_offset: None,
            transposed,
            data,
            destination,
        };
        if verb.contains('2') || rest.starts_with("2addr") {
            let stride = if name.contains("st64") || name.contains("stride64") { 64 } else { 1 };
            let unit = stride * if name.ends_with("64") { 8 } else { 4 };
            (op.offset, op.second_offset) =
                (unit * self.field(0, 8) as i32, Some(unit * self.field(8, 8) as i32));
        }
        Some(Operation::Memory(Box::new(op)))
    }

    pub(super) fn flat(&self) -> Option<Operation> {
        const NO_SCALAR: u32 = 0x7f;
        let family = self.isa.family;
        let (segment, opcode, offset, returns) = match family {
            Gfx9 => (self.field(14, 2), self.field(18, 7), self.signed_field(0, 13), self.flag(16)),
            Gfx10 => (self.field(14, 2), self.field(18, 7), self.signed_field(0, 12), self.flag(16)),
            Gfx11 => (self.field(16, 2), self.field(18, 7), self.signed_field(0, 13), self.flag(14)),
            Gfx12 => (self.field(24, 2), self.field(14, 8), self.signed_field(72, 24), self.flag(52)),
        };
        let encoding = *["flat", "scratch", "global"].get(segment as usize)?;
        let name = self.name(encoding, opcode)?;
        if let Some(control) = self.cache_control(name, Some(self.flat_cache_bits())) {
            return Some(control);
        }
        if name.starts_with("load_tr") && self.width == Width::Wave64 {
            return None;
        }
        let (number, vector, data, destination) = match family {
            Gfx12 => (self.field(0, 7), self.register(64), self.register(55), self.register(32)),
            _ => {
                (self.field(48, 7), self.register(32), self.data_register(40, 55), self.data_register(56, 55))
            }
        };
        let base =
            Some(self.scalar_register(number)).filter(|&base| number != NO_SCALAR && base != scalar::DISCARD);
        let address = match encoding {
            "flat" => Address::Flat(vector),
            "global" if name.contains("addtid") => {
                Address::Global { vector: vector::LANE_OFFSET, base: Some(base?) }
            }
            "global" => Address::Global { vector, base },
            _ => {
                let has_vector = match family {
                    Gfx9 if self.isa.architected_scratch => self.flag(13),
                    Gfx9 => base.is_none(),
                    Gfx10 => base.is_none() && number != NO_SCALAR,
                    Gfx11 => self.flag(55),
                    Gfx12 => self.flag(49),
                };
                Address::Scratch {
                    vector: has_vector.then_some(vector),
                    scalar: base.map_or(Operand::ZERO, Operand::Scalar),
                }
            }
        };
        let to_lds = !self.isa.architected_scratch && self.flag(13);
        let action = action(name, returns, to_lds)?;
        let coherence = self.flat_coherence(&action);
        Some(memory_op((action, coherence), address, offset, data, destination))
    }

    pub(super) fn buffer(&self) -> Option<Operation> {
        let family = self.isa.family;
        let (opcode, offset_flag, index_flag) = match family {
            Gfx9 => (self.field(18, 7), 12, 13),
            Gfx10 => (self.field(18, 8), 12, 13),
            Gfx11 => (self.field(18, 8), 54, 55),
            Gfx12 => (self.field(14, 8), 62, 63),
        };
        let name = self.name("buffer", opcode)?;
        if let Some(control) = self.cache_control(name, Some(self.buffer_cache_bits())) {
            return Some(control);
        }
        let (offset, returns, vector, data, resource, scalar) = match family {
            Gfx12 => (
                self.field(72, 24),
                self.flag(52),
                self.register(64),
                self.register(32),
                self.field(41, 7),
                self.field(0, 7),
            ),
            _ => (
                self.field(0, 12),
                self.flag(14),
                self.register(32),
                self.data_register(40, 55),
                4 * self.field(48, 5),
                self.field(56, 8),
            ),
        };
        let address = Address::Buffer {
            resource: self.scalar_register(resource),
            index: self.flag(index_flag).then_some(vector),
            offset: self.flag(offset_flag).then_some(vector + u16::from(self.flag(index_flag))),
            scalar: self.operand(scalar, Type::Int32)?,
        };
        let to_lds = family <= Gfx10 && self.flag(16);
        if name.contains("format") {
            return self.formatted_buffer(name, address, offset, data).filter(|_| !to_lds);
        }
        let action = action(name, returns, to_lds)?;
        let coherence = self.vector_coherence(&action, self.buffer_cache_bits());
        Some(memory_op((action, coherence), address, offset as i32, data, data))
    }
}
