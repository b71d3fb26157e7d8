//! What code objects and executables both tell of a symbol.

use aqlrt::loader::{Exports, Kernel, Variable};

use crate::ffi::{Address, Bytes, Text, Value};
use crate::status::Result;

const HSA_SYMBOL_KIND_VARIABLE: u32 = 0;
const HSA_SYMBOL_KIND_KERNEL: u32 = 1;
const HSA_SYMBOL_LINKAGE_PROGRAM: u32 = 1;
const HSA_VARIABLE_ALLOCATION_AGENT: u32 = 0;
const HSA_VARIABLE_ALLOCATION_PROGRAM: u32 = 1;
pub const HSA_VARIABLE_SEGMENT_GLOBAL: u32 = 0;
pub const HSA_VARIABLE_SEGMENT_READONLY: u32 = 1;

/// A variable whose address the program gave.
pub struct Definition {
    pub name: String,
    pub address: Address,
    pub segment: u32,
    pub is_for_agent: bool,
}

#[derive(Clone, Copy)]
pub enum Symbol<'a> {
    Kernel(&'a Kernel),
    Variable(&'a Variable),
    Defined(&'a Definition),
}

/// A name within a module, which only HSAIL has.
pub fn qualified(module: Text, name: Text) -> Result<String> {
    let name = name.get()?;
    Ok(module
        .get()
        .ok()
        .filter(|module| !module.is_empty())
        .map_or_else(|| name.to_string(), |module| format!("{module}::{name}")))
}

impl<'a> Symbol<'a> {
    /// Code numbers its kernels first. A variable that is not exported has a number and no symbol.
    pub fn of(exports: &'a Exports, number: usize) -> Option<Self> {
        match number.checked_sub(exports.kernels().len()) {
            None => Some(Self::Kernel(&exports.kernels()[number])),
            Some(position) => exports
                .variables()
                .get(position)
                .filter(|variable| variable.is_exported())
                .map(Self::Variable),
        }
    }

    pub fn count(exports: &Exports) -> usize {
        exports.kernels().len() + exports.variables().len()
    }

    /// A kernel goes by the name of its descriptor.
    pub fn number_of(exports: &Exports, name: &str) -> Option<usize> {
        let number = match name.strip_suffix(".kd") {
            Some(kernel) => exports.kernel_position(kernel),
            None => exports.variable_position(name).map(|position| exports.kernels().len() + position),
        };
        number.filter(|&number| Symbol::of(exports, number).is_some())
    }

    pub fn name(self) -> String {
        match self {
            Self::Kernel(kernel) => kernel.symbol(),
            Self::Variable(variable) => variable.name().into(),
            Self::Defined(definition) => definition.name.clone(),
        }
    }

    /// Its address, if its code is loaded at `base`.
    pub fn address(self, base: Address) -> Address {
        match self {
            Self::Kernel(kernel) => base + kernel.descriptor_offset(),
            Self::Variable(variable) => base + variable.offset(),
            Self::Defined(definition) => definition.address,
        }
    }

    pub fn describe(self, attribute: u32, value: Value) -> Result {
        answer!(attribute, value, {
            HSA_CODE_SYMBOL_INFO_TYPE = 0 =>
                if let Self::Kernel(_) = self { HSA_SYMBOL_KIND_KERNEL } else { HSA_SYMBOL_KIND_VARIABLE },
            HSA_CODE_SYMBOL_INFO_NAME_LENGTH = 1 => self.name().len() as u32,
            HSA_CODE_SYMBOL_INFO_NAME = 2 => Bytes(self.name()),
            HSA_CODE_SYMBOL_INFO_MODULE_NAME_LENGTH = 3 => 0u32,
            HSA_CODE_SYMBOL_INFO_MODULE_NAME = 4 => (),
            HSA_CODE_SYMBOL_INFO_LINKAGE = 5 => HSA_SYMBOL_LINKAGE_PROGRAM,
            HSA_CODE_SYMBOL_INFO_IS_DEFINITION = 17 => true,
            HSA_CODE_SYMBOL_INFO_KERNEL_CALL_CONVENTION = 18 => 0u32,
        } else match self {
            Self::Kernel(kernel) => describe_kernel(kernel, attribute, value),
            Self::Variable(variable) => {
                let layout = (variable.size() as u32, variable.alignment() as u32, variable.is_constant());
                describe_variable((false, HSA_VARIABLE_SEGMENT_GLOBAL), layout, attribute, value)
            }
            Self::Defined(own) => describe_variable((own.is_for_agent, own.segment), (0, 0, false), attribute, value),
        })
    }
}

fn describe_kernel(kernel: &Kernel, attribute: u32, value: Value) -> Result {
    let descriptor = kernel.descriptor();
    answer!(attribute, value, {
        HSA_CODE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE = 11 => descriptor.kernarg_size,
        HSA_CODE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT = 12 => kernel.kernarg().alignment().max(16) as u32,
        HSA_CODE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE = 13 => descriptor.group_segment_fixed_size,
        HSA_CODE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE = 14 => descriptor.private_segment_fixed_size,
        HSA_CODE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK = 15 => descriptor.uses_dynamic_stack(),
        HSA_CODE_SYMBOL_INFO_KERNEL_WAVEFRONT_SIZE = 19 => descriptor.wave_size(),
    })
}

fn describe_variable(
    (is_for_agent, segment): (bool, u32),
    (size, alignment, is_constant): (u32, u32, bool),
    attribute: u32,
    value: Value,
) -> Result {
    answer!(attribute, value, {
        HSA_CODE_SYMBOL_INFO_VARIABLE_ALLOCATION = 6 =>
            if is_for_agent { HSA_VARIABLE_ALLOCATION_AGENT } else { HSA_VARIABLE_ALLOCATION_PROGRAM },
        HSA_CODE_SYMBOL_INFO_VARIABLE_SEGMENT = 7 => segment,
        HSA_CODE_SYMBOL_INFO_VARIABLE_ALIGNMENT = 8 => alignment,
        HSA_CODE_SYMBOL_INFO_VARIABLE_SIZE = 9 => size,
        HSA_CODE_SYMBOL_INFO_VARIABLE_IS_CONST = 10 => is_constant,
    })
}
