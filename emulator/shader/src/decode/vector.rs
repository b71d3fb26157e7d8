//! The vector ALU encodings VOP1, VOP2, VOPC, VOP3 and VOPD, with SDWA and DPP.

use super::Decoder;
use super::operand::{LITERAL, VECTORS};
use super::scalar::relative_move;
use crate::alu::{self, Function, Type};
use crate::isa::Family;
use crate::lanes::{bit, bits};
use crate::operation::{Control, Dpp, Field, Operand, Operation, Source, Unused, VectorOp};
use crate::wave::{scalar, vector};

const SDWA: u32 = 249;

/// An instruction's fields, whichever encoding they came in. Masks have a bit for each source.
#[derive(Clone, Default)]
pub(super) struct Fields {
    pub sources: [u32; 3],
    pub destination: u32,
    /// Where VOP3 and SDWA put a mask that otherwise goes to VCC.
    pub flags_out: Option<u32>,
    pub absolute: u32,
    pub negate: u32,
    /// High halves; bit 3 is for the destination.
    pub op_sel: u32,
    pub clamp: bool,
    pub output_modifier: u32,
    pub sdwa: Option<u32>,
    pub shuffle: Option<Dpp>,
    /// Whether this is VOP3, which names every operand.
    pub long: bool,
    /// Whether the instruction has no form but VOP3.
    pub long_only: bool,
}

impl VectorOp {
    /// An operation with no modifiers but those of its sources.
    pub(super) fn new(function: Function, sources: [Source; 3], destination: Operand) -> Self {
        Self {
            function,
            sources,
            destination,
            field: Field::WORD,
            unused: Unused::Preserve,
            flags_in: Operand::Scalar(scalar::VCC),
            flags_out: scalar::VCC,
            writes_exec: false,
            scale: 1.0,
            clamp: false,
            shuffle: None,
            relative: None,
        }
    }
}

fn sdwa_field(selector: u32) -> Field {
    match selector {
        0..4 => Field::byte(selector),
        4 | 5 => Field::half(selector == 5),
        _ => Field::WORD,
    }
}

impl Decoder {
    pub(super) fn short_vector(&self) -> Option<Operation> {
        let sources = [self.field(0, 9), VECTORS + self.field(9, 8), 0];
        let mut fields = Fields { sources, destination: self.field(17, 8), ..Fields::default() };
        let (encoding, opcode) = match self.field(25, 6) {
            0x3f => ("vop1", self.field(9, 8)),
            0x3e => ("vopc", self.field(17, 8)),
            opcode => ("vop2", opcode),
        };
        self.expect_literal(1, &sources);
        let name = self.name(encoding, opcode)?;
        if sources[0] == SDWA && self.isa.family <= Family::Gfx10 {
            self.sized(2).add_sdwa(&mut fields, encoding == "vopc");
        } else if self.add_dpp(&mut fields, 1)? {
            fields.negate = self.field(52, 1) | self.field(54, 1) << 1;
            fields.absolute = self.field(53, 1) | self.field(55, 1) << 1;
        }
        self.vector(name, fields)
    }

    fn add_sdwa(&self, fields: &mut Fields, compares: bool) {
        let register = |number, is_scalar| if is_scalar { number } else { VECTORS + number };
        fields.sources =
            [register(self.field(32, 8), self.flag(55)), register(self.field(9, 8), self.flag(63)), 0];
        fields.negate = self.field(52, 1) | self.field(60, 1) << 1;
        fields.absolute = self.field(53, 1) | self.field(61, 1) << 1;
        fields.sdwa = Some(self.words[1]);
        if compares {
            fields.flags_out = self.flag(47).then(|| self.field(40, 7));
        } else {
            (fields.clamp, fields.output_modifier) = (self.flag(45), self.field(46, 2));
        }
    }

    /// The fields that VOP3 and VOP3P share.
    pub(super) fn long_fields(&self) -> Option<Fields> {
        let sources = [32, 41, 50].map(|first| self.field(first, 9));
        self.expect_literal(2, &sources);
        let mut fields = Fields {
            sources,
            destination: self.field(0, 8),
            absolute: self.field(8, 3),
            op_sel: self.field(11, 4),
            clamp: self.flag(15),
            output_modifier: self.field(59, 2),
            negate: self.field(61, 3),
            long: true,
            ..Fields::default()
        };
        self.add_dpp(&mut fields, 2)?;
        Some(fields)
    }

    pub(super) fn long_vector(&self) -> Option<Operation> {
        let opcode = self.field(16, 10);
        let first_vop1 = if self.isa.family == Family::Gfx9 { 0x140 } else { 0x180 };
        let (encoding, opcode) = match opcode {
            0..0x100 => ("vopc", opcode),
            0x100..0x140 => ("vop2", opcode - 0x100),
            _ if (first_vop1..first_vop1 + 0x80).contains(&opcode) => ("vop1", opcode - first_vop1),
            _ => ("vop3", opcode),
        };
        let name = self.name(encoding, opcode)?;
        let flags_out = Some(if encoding == "vopc" { self.field(0, 8) } else { self.field(8, 7) });
        self.vector(name, Fields { flags_out, long_only: encoding == "vop3", ..self.long_fields()? })
    }

    pub(super) fn dual(&self) -> Option<Operation> {
        let x = self.field(56, 8);
        let halves = [(self.field(17, 5), 32, self.field(49, 7) << 1 | !x & 1), (self.field(22, 4), 0, x)];
        self.expect_literal(2, &[self.field(0, 9), self.field(32, 9)]);
        // X comes last, so that its mnemonic is the one recorded.
        let [y, x] = halves.map(|(opcode, first, destination)| {
            let sources = [self.field(first, 9), VECTORS + self.field(first + 9, 8), 0];
            let name = self.name("vopd", opcode)?.strip_prefix("dual_")?;
            self.vector_alu(name, Fields { sources, destination, ..Fields::default() }, 2)
        });
        Some(Operation::Pair(Box::new([x?, y?])))
    }

    fn vector(&self, name: &str, mut fields: Fields) -> Option<Operation> {
        let op = match name {
            "nop" | "pipeflush" | "clrexcp" => return Some(Operation::Nop),
            "illegal" => return Some(Operation::Control(Control::Illegal)),
            "pk_fmac_f16" => return self.packed_accumulate(fields),
            "swap_b32" | "swap_b16" => {
                let mut back = fields.clone();
                (back.sources[0], back.destination) =
                    (VECTORS + fields.destination, fields.sources[0].checked_sub(VECTORS)?);
                let [there, back] =
                    [fields, back].map(|fields| self.vector_alu(&name.replace("swap", "mov"), fields, 1));
                return Some(Operation::Pair(Box::new([there?, back?])));
            }
            "accvgpr_mov_b32" => {
                fields.sources[0] += u32::from(vector::ACCUMULATORS);
                fields.destination += u32::from(vector::ACCUMULATORS);
                self.vector_alu("mov_b32", fields, 1)?
            }
            _ if name.starts_with("movrel") => {
                VectorOp { relative: relative_move(name), ..self.vector_alu("mov_b32", fields, 1)? }
            }
            _ if name.contains("lane") => return self.lane_move(name, &fields).map(Operation::CrossLane),
            _ if name.starts_with("s_") => {
                let destination = Operand::Scalar(self.scalar_register(fields.destination));
                let op = self.vector_alu(&name[2..], fields, 1)?;
                VectorOp { destination, unused: Unused::Zero, ..op }
            }
            _ => self.vector_alu(name, fields, 1)?,
        };
        Some(Operation::Vector(Box::new(op)))
    }

    /// Makes the operands explicit that `name` implies, and returns the name of what is then left to do.
    /// `words` is the length of the encoding before any literal.
    fn expand(&self, name: &str, fields: &mut Fields, words: u8) -> String {
        let (stem, rest) = name.split_once('_').unwrap_or((name, ""));
        let [first, second, _] = fields.sources;
        let stem = match stem {
            "fmaak" | "madak" | "fmamk" | "madmk" => {
                self.sized(words + 1);
                fields.sources =
                    if stem.ends_with("ak") { [first, second, LITERAL] } else { [first, LITERAL, second] };
                &stem[..3]
            }
            "fmac" | "mac" | "dot2c" | "dot2acc" | "dot4c" | "dot8c" => {
                fields.sources[2] = VECTORS + fields.destination;
                fields.op_sel = fields.op_sel & !4 | fields.op_sel >> 1 & 4;
                match stem {
                    "fmac" => "fma",
                    "mac" => "mad",
                    _ => &stem[..4],
                }
            }
            "mbcnt" => {
                fields.sources[2] =
                    VECTORS + u32::from(vector::LANES_BELOW) + u32::from(rest.starts_with("hi"));
                stem
            }
            "subrev" | "subbrev" => stem.trim_end_matches("rev"),
            _ => stem,
        };
        format!("{stem}_{}", rest.trim_start_matches("nc_"))
    }

    pub(super) fn function(&self, name: &str, fields: &Fields) -> Option<Function> {
        if let Some(predicate) = name.strip_prefix("cmp_").or(name.strip_prefix("cmpx_")) {
            return alu::comparison(predicate);
        }
        let (size, signed) = match name {
            "dot2_i32_i16" | "dot2_u32_u16" => (16, name.contains('i')),
            "dot4_i32_i8" | "dot4_u32_u8" => (8, name.contains('i')),
            "dot8_i32_i4" | "dot8_u32_u4" => (4, name.contains('i')),
            _ => return alu::vector(self.isa, name, fields.clamp),
        };
        Some(alu::integer_dot(size, [signed; 3], fields.clamp))
    }

    pub(super) fn vector_alu(&self, mnemonic: &str, mut fields: Fields, words: u8) -> Option<VectorOp> {
        let name = self.expand(mnemonic, &mut fields, words);
        let function = if name.starts_with("bitop3") {
            let table = fields.output_modifier << 6 | fields.absolute << 3 | fields.negate;
            (fields.absolute, fields.negate) = (0, 0);
            alu::truth_table(table, name.ends_with("16"))
        } else {
            self.function(&name, &fields)?
        };
        let result = function.result;
        if fields.long && function.writes_flag && result != Type::None {
            // These bits hold the scalar destination instead.
            (fields.absolute, fields.op_sel) = (0, 0);
        }
        let [a, b, c] = [0, 1, 2].map(|index| self.source(&fields, index, function.sources[index]));
        let mut sources = [a?, b?, c?];
        if fields.long && matches!(name.as_str(), "cvt_f32_fp8" | "cvt_f32_bf8") {
            sources[0].field = Field::byte(fields.op_sel.reverse_bits() >> 30);
        }
        if mnemonic.starts_with("subrev") || mnemonic.starts_with("subbrev") {
            sources.swap(0, 1);
            fields.shuffle.iter_mut().for_each(|shuffle| shuffle.source = 1);
        }
        let names_flags = fields.long && function.reads_flag && function.sources[2] == Type::None;
        let (destination, field, unused) = self.destination(&name, &fields, result);
        let mut op = VectorOp { field, unused, ..VectorOp::new(function, sources, destination) };
        if names_flags {
            op.flags_in = self.operand(fields.sources[2], Type::Unsigned64)?;
        }
        op.flags_out = fields.flags_out.map_or(scalar::VCC, |number| self.scalar_register(number));
        op.writes_exec = name.starts_with("cmpx");
        if op.writes_exec && self.isa.family != Family::Gfx9 {
            op.flags_out = scalar::DISCARD;
        }
        if result.is_float() {
            (op.scale, op.clamp) = ([1.0, 2.0, 4.0, 0.5][fields.output_modifier as usize], fields.clamp);
        }
        op.shuffle = fields.shuffle;
        Some(op)
    }

    /// From gfx11, the 32-bit encodings use a register number's top bit to pick a half.
    fn names_halves(&self, fields: &Fields, kind: Type) -> bool {
        self.isa.family >= Family::Gfx11 && !fields.long && kind.is_narrow()
    }

    fn source(&self, fields: &Fields, index: usize, kind: Type) -> Option<Source> {
        let (mut number, position) = (fields.sources[index], index as u32);
        let mut high = bit(fields.op_sel, position) && !kind.is_wide();
        if self.names_halves(fields, kind) && number >= VECTORS {
            (number, high) = (number & !0x80, bit(number, 7));
        }
        let mut source = Source::plain(self.operand(number, kind)?);
        if kind == Type::None {
            return Some(source);
        }
        if let Some(sdwa) = fields.sdwa.filter(|_| index < 2) {
            source.field = sdwa_field(bits(sdwa, 16 + 8 * position, 3));
            source.sign_extend = bit(sdwa, 19 + 8 * position);
        } else if high {
            source.field = Field::half(true);
        }
        Some(source.with_signs(kind, bit(fields.absolute, position), bit(fields.negate, position)))
    }

    fn destination(&self, name: &str, fields: &Fields, kind: Type) -> (Operand, Field, Unused) {
        let number = fields.destination as u16;
        let (number, field, unused) = if let Some(sdwa) = fields.sdwa {
            let unused = [Unused::Zero, Unused::SignExtend, Unused::Preserve, Unused::Zero];
            (number, sdwa_field(bits(sdwa, 8, 3)), unused[bits(sdwa, 11, 2) as usize])
        } else if name.starts_with("cvt_sr") {
            (number, Field::byte(fields.op_sel >> 2), Unused::Preserve)
        } else if !kind.is_narrow() {
            (number, Field::WORD, Unused::Preserve)
        } else if self.names_halves(fields, kind) {
            (number & 0x7f, Field::half(number > 0x7f), Unused::Preserve)
        } else {
            // gfx9 keeps gfx8's zeroing of the high half, except where an instruction gained `op_sel`.
            let gained_op_sel = !name.contains("legacy") && (fields.long_only || name.starts_with("mad"));
            let zeroes = self.isa.family == Family::Gfx9 && !gained_op_sel;
            (number, Field::half(bit(fields.op_sel, 3)), if zeroes { Unused::Zero } else { Unused::Preserve })
        };
        (Operand::Vector(number), field, unused)
    }
}
