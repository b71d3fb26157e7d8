//! The deprecated calls on code objects that are not loaded.

use std::sync::{Arc, OnceLock};

use aqlrt::loader::{CodeObject, Exports, Target};

use super::Source;
use super::symbol::{Symbol, qualified};
use crate::agent::isa_handle;
use crate::ffi::{Address, Handle, In, Out, OwnerVisitor, Text, Value, c_array, given, require};
use crate::runtime::Runtime;
use crate::status::{Result, Status};
use crate::system::{HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR, HSA_MACHINE_MODEL_LARGE, HSA_PROFILE_BASE};
use crate::table::part;

const HSA_CODE_OBJECT_TYPE_PROGRAM: u32 = 0;

/// It is parsed when it is first asked about, which most programs never do.
pub struct Object {
    pub(super) source: Arc<Source>,
    parsed: OnceLock<Result<(Target, u32, Exports)>>,
}

impl Object {
    fn parsed(&self) -> Result<&(Target, u32, Exports)> {
        let parse = || {
            let object = CodeObject::parse(&self.source.bytes).map_err(aqlrt::Error::from)?;
            Ok((object.target(), object.version(), object.into_exports()))
        };
        self.parsed.get_or_init(parse).as_ref().map_err(|status| *status)
    }
}

fn find_symbol(runtime: &Runtime, object: Handle, name: &str, symbol: Out<Handle>) -> Result {
    let number = Symbol::number_of(&symbol.check().and(runtime.code.objects.get(object))?.parsed()?.2, name);
    symbol.set(part(object, number.ok_or(Status::INVALID_SYMBOL_NAME)?))
}

type Allocator = Option<extern "C" fn(usize, Address, Out<Out<u8>>) -> Status>;

api!(
    fn hsa_code_object_deserialize(
        runtime: &Runtime,
        bytes: In<u8>,
        size: usize,
        _options: Text,
        object: Out<Handle>,
    ) -> Result {
        let bytes = object.check().and(require(size != 0)).and(bytes.array(size))?.to_vec().into();
        object.set(
            runtime
                .code
                .objects
                .add(Object { source: Arc::new(Source { bytes, file_uri: None }), parsed: OnceLock::new() }),
        )
    }

    fn hsa_code_object_serialize(
        runtime: &Runtime,
        object: Handle,
        allocator: Allocator,
        data: Address,
        _options: Text,
        bytes: Out<Out<u8>>,
        size: Out<usize>,
    ) -> Result {
        let allocator = bytes.check().and(size.check()).and(given(allocator))?;
        let source = Arc::clone(&runtime.code.objects.get(object)?.source);
        allocator(source.bytes.len(), data, bytes).into_result()?;
        bytes.get()?.set_all(&source.bytes)?;
        size.set(source.bytes.len())
    }

    fn hsa_code_object_destroy(runtime: &Runtime, object: Handle) -> Result {
        runtime.code.objects.remove(object).map(drop)
    }

    fn hsa_code_object_get_info(runtime: &Runtime, object: Handle, attribute: u32, value: Value) -> Result {
        let &(target, version, _) = value.check().and(runtime.code.objects.get(object))?.parsed()?;
        answer!(attribute, value, {
            HSA_CODE_OBJECT_INFO_VERSION = 0 => c_array::<64>(&format!("{version}.0")),
            HSA_CODE_OBJECT_INFO_TYPE = 1 => HSA_CODE_OBJECT_TYPE_PROGRAM,
            HSA_CODE_OBJECT_INFO_ISA = 2 => isa_handle(target),
            HSA_CODE_OBJECT_INFO_MACHINE_MODEL = 3 => HSA_MACHINE_MODEL_LARGE,
            HSA_CODE_OBJECT_INFO_PROFILE = 4 => HSA_PROFILE_BASE,
            HSA_CODE_OBJECT_INFO_DEFAULT_FLOAT_ROUNDING_MODE = 5 => HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR,
        })
    }

    fn hsa_code_object_get_symbol(
        runtime: &Runtime,
        object: Handle,
        name: Text,
        symbol: Out<Handle>,
    ) -> Result {
        find_symbol(runtime, object, &name.get()?, symbol)
    }

    fn hsa_code_object_get_symbol_from_name(
        runtime: &Runtime,
        object: Handle,
        module: Text,
        name: Text,
        symbol: Out<Handle>,
    ) -> Result {
        find_symbol(runtime, object, &qualified(module, name)?, symbol)
    }

    fn hsa_code_object_iterate_symbols(
        runtime: &Runtime,
        object: Handle,
        visitor: OwnerVisitor,
        data: Address,
    ) -> Result {
        let (visit, found) = (given(visitor)?, runtime.code.objects.get(object)?);
        let exports = &found.parsed()?.2;
        let mut numbers = (0..Symbol::count(exports)).filter(|&number| Symbol::of(exports, number).is_some());
        numbers.try_for_each(|number| visit(object, part(object, number), data).into_result())
    }

    fn hsa_code_symbol_get_info(runtime: &Runtime, symbol: Handle, attribute: u32, value: Value) -> Result {
        value.check()?;
        let (object, number) = runtime.code.objects.owner_of(symbol).ok_or(Status::INVALID_CODE_SYMBOL)?;
        Symbol::of(&object.parsed()?.2, number).ok_or(Status::INVALID_CODE_SYMBOL)?.describe(attribute, value)
    }
);
