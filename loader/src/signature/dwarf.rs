//! The parameters of kernels in DWARF.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use gimli::{AttributeValue, DwAt, DwarfSections, EndianSlice, LittleEndian, UnitOffset};

use super::{Declaration, Field, Scalar, Struct, Type};
use crate::Kernel;
use crate::elf::Elf;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The longest chain of typedefs, qualifiers, pointers and members that is followed.
const DEEPEST: u32 = 64;
/// Entries and strings are shared, so a small file can describe enormous types. This bounds the entries visited
/// and the bytes of text copied for each byte of the file.
const FUEL_PER_BYTE: usize = 32;

/// Adds the declarations of each kernel that `image` describes to `found`, by the offset of its descriptor.
pub(super) fn read<'k>(
    image: &[u8],
    kernel_at: impl Fn(u64) -> Option<&'k Kernel>,
    found: &mut HashMap<u64, Vec<Declaration>>,
) -> Option<()> {
    use gimli::SectionId::{DebugAbbrev, DebugAddr, DebugInfo, DebugStr, DebugStrOffsets};
    let elf = Elf::parse(image).ok()?;
    let mut size = 0;
    let sections = DwarfSections::load(|id| {
        // gimli reads the header of a unit's line table too, and fails without it.
        let is_needed = matches!(id, DebugAbbrev | DebugAddr | DebugInfo | DebugStr | DebugStrOffsets)
            || matches!(id, gimli::SectionId::DebugLine | gimli::SectionId::DebugLineStr);
        let bytes = is_needed.then(|| elf.debug_section(id.name())).flatten().unwrap_or(Cow::Borrowed(&[]));
        size += bytes.len();
        gimli::Result::Ok(bytes)
    });
    let sections = sections.ok()?;
    let mut dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
    dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
    let (mut headers, mut units) = (dwarf.units(), Vec::new());
    while let Some(header) = headers.next().ok()? {
        units.push(dwarf.unit(header).ok()?);
    }

    let fuel = size.saturating_mul(FUEL_PER_BYTE);
    let mut reader = Reader { dwarf: &dwarf, units: &units, fuel, classes: HashMap::new() };
    for (index, unit) in units.iter().enumerate() {
        let mut entries = unit.entries_raw(None).ok()?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            if abbreviation.tag() == gimli::DW_TAG_subprogram
                && let Some(function) = reader.entry(index, offset)
                && let Some(kernel) = reader.address(&function).and_then(&kernel_at)
                && let Some(declared) = reader.parameters(function, kernel)
            {
                found.insert(kernel.descriptor_offset(), declared);
            }
        }
    }
    Some(())
}

struct Reader<'a> {
    dwarf: &'a gimli::Dwarf<Bytes<'a>>,
    /// In order of offset.
    units: &'a [gimli::Unit<Bytes<'a>>],
    fuel: usize,
    /// The structs that have been read, by unit and offset.
    classes: HashMap<(usize, UnitOffset), Described>,
}

struct Entry<'a> {
    unit: usize,
    raw: gimli::DebuggingInformationEntry<Bytes<'a>>,
}

impl Entry<'_> {
    fn number(&self, attribute: DwAt) -> Option<usize> {
        self.raw.attr_value(attribute)?.udata_value()?.try_into().ok()
    }

    fn has(&self, attribute: DwAt) -> bool {
        self.raw.attr_value(attribute).is_some()
    }
}

/// A type, and what matters about it to a pointer or struct that is made of it.
#[derive(Clone, Default)]
struct Described {
    ty: Type,
    is_const: bool,
    /// Whether it holds Rust's `UnsafeCell`, which is written through shared references.
    has_cell: bool,
    /// How deeply structs are nested in it.
    nesting: u32,
}

impl From<Type> for Described {
    fn from(ty: Type) -> Self {
        Self { ty, ..Self::default() }
    }
}

/// How the reader got to a type.
#[derive(Clone, Copy, Default)]
struct Path {
    depth: u32,
    is_in_struct: bool,
    /// Set behind a member that is a pointer, where a struct may lead back to itself.
    skips_structs: bool,
}

impl<'a> Reader<'a> {
    fn spend(&mut self, amount: usize) -> Option<()> {
        let left = self.fuel.checked_sub(amount);
        self.fuel = left.unwrap_or(0);
        left.map(drop)
    }

    fn entry(&mut self, unit: usize, offset: UnitOffset) -> Option<Entry<'a>> {
        self.spend(1)?;
        let raw = self.units[unit].entry(offset).ok()?;
        self.spend(raw.attrs().len())?;
        Some(Entry { unit, raw })
    }

    /// The entry that an attribute refers to. After link-time optimisation it may be in another unit.
    fn follow(&mut self, entry: &Entry<'a>, attribute: DwAt) -> Option<Entry<'a>> {
        match entry.raw.attr_value(attribute)? {
            AttributeValue::UnitRef(offset) => self.entry(entry.unit, offset),
            AttributeValue::DebugInfoRef(offset) => {
                let after = self.units.partition_point(|unit| unit.header.offset().0 <= offset.0);
                let unit = after.checked_sub(1)?;
                self.entry(unit, offset.to_unit_offset(&self.units[unit].header)?)
            }
            _ => None,
        }
    }

    fn children(&mut self, parent: &Entry<'a>, tags: &[gimli::DwTag]) -> Option<Vec<Entry<'a>>> {
        let mut entries = self.units[parent.unit].entries_raw(Some(parent.raw.offset())).ok()?;
        let mut children = Vec::new();
        loop {
            let (depth, offset) = (entries.next_depth(), entries.next_offset());
            self.spend(1)?;
            if let Some(abbreviation) = entries.read_abbreviation().ok()? {
                self.spend(abbreviation.attributes().len())?;
                entries.skip_attributes(abbreviation.attributes()).ok()?;
                if depth == 1 && tags.contains(&abbreviation.tag()) {
                    children.push(self.entry(parent.unit, offset)?);
                }
            }
            if entries.next_depth() <= 0 {
                return Some(children);
            }
        }
    }

    fn text(&mut self, entry: &Entry<'a>, attribute: DwAt) -> Option<String> {
        self.spend(1)?;
        let bytes = self.dwarf.attr_string(&self.units[entry.unit], entry.raw.attr_value(attribute)?).ok()?;
        self.spend(bytes.len())?;
        Some(bytes.to_string_lossy().into_owned())
    }

    fn name(&mut self, entry: &Entry<'a>) -> Option<String> {
        self.text(entry, gimli::DW_AT_name)
    }

    fn address(&self, function: &Entry<'a>) -> Option<u64> {
        let value = function.raw.attr_value(gimli::DW_AT_low_pc)?;
        self.dwarf.attr_address(&self.units[function.unit], value).ok()?
    }

    fn parameters(&mut self, function: Entry<'a>, kernel: &Kernel) -> Option<Vec<Declaration>> {
        // A function that was also inlined has its parameters in an entry that its copies share.
        let function = self.follow(&function, gimli::DW_AT_abstract_origin).unwrap_or(function);
        // Kernels with the same code can share an address.
        let symbol = self.text(&function, gimli::DW_AT_linkage_name).or_else(|| self.name(&function));
        if symbol.is_some_and(|symbol| symbol != kernel.name()) {
            return None;
        }
        let parameters = self.children(&function, &[gimli::DW_TAG_formal_parameter])?;
        let declare = |parameter: &Entry<'a>| Declaration {
            name: self.name(parameter),
            spelling: self.spell_type_of(parameter, 0),
            ty: self.type_of(parameter, Path::default()).unwrap_or_default().ty,
        };
        Some(parameters.iter().map(declare).collect())
    }

    fn spell_type_of(&mut self, owner: &Entry<'a>, depth: u32) -> Option<String> {
        if !owner.has(gimli::DW_AT_type) {
            return Some("void".to_owned());
        }
        let entry = self.follow(owner, gimli::DW_AT_type).filter(|_| depth < DEEPEST)?;
        if let Some(name) = self.name(&entry) {
            return Some(name);
        }
        let word = match entry.raw.tag() {
            gimli::DW_TAG_pointer_type => return Some(self.spell_type_of(&entry, depth + 1)? + "*"),
            gimli::DW_TAG_reference_type => return Some(self.spell_type_of(&entry, depth + 1)? + "&"),
            gimli::DW_TAG_restrict_type => return self.spell_type_of(&entry, depth + 1),
            gimli::DW_TAG_const_type => "const",
            gimli::DW_TAG_volatile_type => "volatile",
            gimli::DW_TAG_atomic_type => "_Atomic",
            _ => return None,
        };
        let inner = self.spell_type_of(&entry, depth + 1)?;
        Some(if inner.ends_with('*') { format!("{inner} {word}") } else { format!("{word} {inner}") })
    }

    fn type_of(&mut self, owner: &Entry<'a>, path: Path) -> Option<Described> {
        if !owner.has(gimli::DW_AT_type) {
            return Some(Type::Void.into());
        }
        let entry = self.follow(owner, gimli::DW_AT_type).filter(|_| path.depth < DEEPEST)?;
        let path = Path { depth: path.depth + 1, ..path };
        match entry.raw.tag() {
            gimli::DW_TAG_base_type => self.scalar(&entry).map(|scalar| Type::Scalar(scalar).into()),
            gimli::DW_TAG_const_type => {
                Some(Described { is_const: true, ..self.type_of(&entry, path).unwrap_or_default() })
            }
            gimli::DW_TAG_volatile_type | gimli::DW_TAG_restrict_type | gimli::DW_TAG_atomic_type => {
                self.type_of(&entry, path)
            }
            gimli::DW_TAG_typedef => self.typedef(&entry, path),
            gimli::DW_TAG_enumeration_type if self.name(&entry).as_deref() == Some("c_void") => {
                Some(Type::Void.into())
            }
            gimli::DW_TAG_enumeration_type if entry.has(gimli::DW_AT_type) => self.type_of(&entry, path),
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type => Some(self.pointer(&entry, path)),
            gimli::DW_TAG_array_type => self.array(&entry, path),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                self.class(&entry, path)
            }
            _ => None,
        }
    }

    fn scalar(&mut self, entry: &Entry<'a>) -> Option<Scalar> {
        let AttributeValue::Encoding(encoding) = entry.raw.attr_value(gimli::DW_AT_encoding)? else {
            return None;
        };
        let candidates: &[Scalar] = match encoding {
            gimli::DW_ATE_boolean => &[Scalar::Bool],
            gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => {
                &[Scalar::I8, Scalar::I16, Scalar::I32, Scalar::I64]
            }
            gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF => {
                &[Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64]
            }
            gimli::DW_ATE_float if self.name(entry)? == "__bf16" => &[Scalar::Bf16],
            gimli::DW_ATE_float => &[Scalar::F16, Scalar::F32, Scalar::F64],
            _ => &[],
        };
        let size = entry.number(gimli::DW_AT_byte_size)?;
        candidates.iter().copied().find(|scalar| scalar.size() == size)
    }

    /// C's `typedef struct { ... } name` gives the struct its only name.
    fn typedef(&mut self, entry: &Entry<'a>, path: Path) -> Option<Described> {
        let mut described = self.type_of(entry, path)?;
        if let Type::Struct(layout) = &mut described.ty
            && layout.name.is_empty()
        {
            self.spend(layout.fields.iter().map(|field| 1 + field.name.len()).sum())?;
            Arc::make_mut(layout).name = self.name(entry)?;
        }
        Some(described)
    }

    fn pointer(&mut self, entry: &Entry<'a>, path: Path) -> Described {
        let target =
            self.type_of(entry, Path { skips_structs: path.is_in_struct, ..path }).unwrap_or_default();
        // Rust says it only in the pointer's name.
        let is_shared = self.name(entry).is_some_and(|name| {
            name.starts_with("*const ") || (name.starts_with('&') && !name.starts_with("&mut "))
        });
        let is_const = target.is_const || (is_shared && !target.has_cell);
        Described { nesting: target.nesting, ..Type::pointer(target.ty, is_const).into() }
    }

    fn array(&mut self, entry: &Entry<'a>, path: Path) -> Option<Described> {
        let ranges = self.children(entry, &[gimli::DW_TAG_subrange_type])?;
        let depth = u32::try_from(ranges.len()).ok().filter(|count| (1..=DEEPEST).contains(count))?;
        let mut described = self.type_of(entry, Path { depth: path.depth + depth, ..path })?;
        for range in ranges.iter().rev() {
            let length = (range.number(gimli::DW_AT_count))
                .or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))?;
            described.ty = if entry.has(gimli::DW_AT_GNU_vector) {
                Type::padded_vector(&described.ty, length)?
            } else {
                Type::Array { element: Box::new(described.ty), length }
            };
        }
        Some(described)
    }

    fn class(&mut self, entry: &Entry<'a>, path: Path) -> Option<Described> {
        let name = self.name(entry).unwrap_or_default();
        if let Some(ty) = Type::of_class(&name) {
            return Some(ty.into());
        }
        let is_vector = name.starts_with("HIP_vector_type<");
        if path.skips_structs && !is_vector {
            return None;
        }
        let key = (entry.unit, entry.raw.offset());
        if !self.classes.contains_key(&key) {
            // A damaged struct that holds itself finds this.
            self.classes.insert(key, Described::default());
            let described = match is_vector {
                true => self.hip_vector(entry, path)?.into(),
                false => self.layout(entry, name, Path { is_in_struct: true, ..path })?,
            };
            self.classes.insert(key, described);
        }
        self.classes.get(&key).cloned()
    }

    fn hip_vector(&mut self, entry: &Entry<'a>, path: Path) -> Option<Type> {
        let tags = [gimli::DW_TAG_template_type_parameter, gimli::DW_TAG_template_value_parameter];
        let [element, length] = &self.children(entry, &tags)?[..] else { return None };
        let (element, length) = (self.type_of(element, path)?.ty, length.number(gimli::DW_AT_const_value)?);
        let size = entry.number(gimli::DW_AT_byte_size).or(element.size()?.checked_mul(length))?;
        Type::vector(&element, length, size.checked_div(element.size()?).filter(|&room| room >= length)?)
    }

    fn layout(&mut self, entry: &Entry<'a>, name: String, path: Path) -> Option<Described> {
        let size = entry.number(gimli::DW_AT_byte_size)?;
        let tags = [gimli::DW_TAG_member, gimli::DW_TAG_inheritance, gimli::DW_TAG_variant_part];
        let mut is_opaque = entry.raw.tag() == gimli::DW_TAG_union_type;
        let (mut has_cell, mut nesting) = (name.starts_with("UnsafeCell<"), 0);
        let (mut fields, mut alignment) = (Vec::new(), 1);
        // A static member is only declared here.
        for member in self.children(entry, &tags)?.iter().filter(|each| !each.has(gimli::DW_AT_declaration)) {
            let described = self.type_of(member, path).filter(|member| member.nesting < DEEPEST);
            let Described { ty, has_cell: is_cell, nesting: inner, .. } = described.unwrap_or_default();
            (has_cell, nesting) = (has_cell || is_cell, nesting.max(inner + 1));
            alignment = alignment.max(member.number(gimli::DW_AT_alignment).unwrap_or(ty.alignment()));
            let is_empty_base = member.raw.tag() == gimli::DW_TAG_inheritance
                && matches!(&ty, Type::Struct(base) if base.size == 1 && base.fields.is_empty());
            match member.number(gimli::DW_AT_data_member_location) {
                _ if is_empty_base || ty.size() == Some(0) => {}
                Some(offset) if !member.has(gimli::DW_AT_bit_size) => {
                    fields.push(Field { name: self.name(member).unwrap_or_default(), offset, ty });
                }
                _ => is_opaque = true,
            }
        }
        fields.sort_by_key(|field| field.offset);
        // Nothing marks a packed struct but members that are out of line.
        if !size.is_multiple_of(alignment) || fields.iter().any(|each| each.offset % each.ty.alignment() != 0)
        {
            alignment = 1;
        }
        let alignment = entry.number(gimli::DW_AT_alignment).unwrap_or(alignment);
        if !alignment.is_power_of_two() || !size.is_multiple_of(alignment) {
            return None;
        }
        if is_opaque || end_of(&fields).is_none_or(|end| end > size) {
            fields.clear();
        }
        let ty = Type::Struct(Arc::new(Struct { name, size, alignment, fields }));
        Some(Described { ty, is_const: false, has_cell, nesting })
    }
}

/// Where the last of some sorted fields ends, if each has a size and no two overlap.
fn end_of(fields: &[Field]) -> Option<usize> {
    fields
        .iter()
        .try_fold(0, |end, field| field.offset.checked_add(field.ty.size()?).filter(|_| field.offset >= end))
}
