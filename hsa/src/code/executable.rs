//! Executables: code and variables for any number of agents, which are linked as they are added and reach the
//! GPUs when the executable is frozen.

use std::sync::Arc;

use aqlrt::hsa::LoadedCode;
use aqlrt::loader::CodeObject;

use super::Source;
use super::symbol::{
    Definition, HSA_VARIABLE_SEGMENT_GLOBAL, HSA_VARIABLE_SEGMENT_READONLY, Symbol, qualified,
};
use crate::ffi::{Address, Handle, In, Out, OwnerVisitor, Text, Value, given, require};
use crate::runtime::Runtime;
use crate::status::{Result, Status};
use crate::sync::Mutex;
use crate::system::{HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR, HSA_PROFILE_FULL};
use crate::table::part;

const HSA_EXECUTABLE_STATE_FROZEN: u32 = 1;
const HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT: u32 = 0;
/// Stands for the agent of a symbol that all agents share.
const PROGRAM: Handle = 0;

pub struct Executable {
    profile: u32,
    rounding: u32,
    pub(super) contents: Mutex<Contents>,
}

#[derive(Default)]
pub struct Contents {
    pub(super) units: Vec<Unit>,
    is_frozen: bool,
}

/// One code object or definition. Its symbols are numbered on from those of the unit before.
pub(super) struct Unit {
    pub agent: Handle,
    first_number: usize,
    content: Content,
}

enum Content {
    Code(LoadedCode, Arc<Source>),
    Defined(Definition),
}

impl Unit {
    pub fn code(&self) -> Option<(&LoadedCode, &Source)> {
        match &self.content {
            Content::Code(code, source) => Some((code, source)),
            Content::Defined(_) => None,
        }
    }

    fn numbers(&self) -> std::ops::Range<usize> {
        self.first_number
            ..self.first_number + self.code().map_or(1, |(code, _)| Symbol::count(code.exports()))
    }

    fn symbol(&self, number: usize) -> Option<Symbol<'_>> {
        match &self.content {
            Content::Code(code, _) => Symbol::of(code.exports(), number - self.first_number),
            Content::Defined(definition) => {
                (number == self.first_number).then_some(Symbol::Defined(definition))
            }
        }
    }

    fn symbols(&self) -> impl Iterator<Item = (usize, Symbol<'_>)> {
        self.numbers().filter_map(|number| Some((number, self.symbol(number)?)))
    }

    fn number_of(&self, name: &str) -> Option<usize> {
        match &self.content {
            Content::Code(code, _) => Some(self.first_number + Symbol::number_of(code.exports(), name)?),
            Content::Defined(definition) => (definition.name == name).then_some(self.first_number),
        }
    }
}

impl Contents {
    fn number_of(&self, agent: Handle, name: &str) -> Option<usize> {
        self.units.iter().filter(|unit| unit.agent == agent).find_map(|unit| unit.number_of(name))
    }

    /// A symbol with its agent and address.
    fn symbol(&self, number: usize) -> Option<(Symbol<'_>, Handle, Address)> {
        let unit = self.units[..self.units.partition_point(|unit| unit.first_number <= number)].last()?;
        let symbol = unit.symbol(number)?;
        Some((symbol, unit.agent, symbol.address(unit.code().map_or(0, |(code, _)| code.base()))))
    }

    fn check_open(&self) -> Result {
        if self.is_frozen { Err(Status::FROZEN_EXECUTABLE) } else { Ok(()) }
    }

    fn add(&mut self, agent: Handle, content: Content) -> Result {
        self.check_open()?;
        let unit =
            Unit { agent, first_number: self.units.last().map_or(0, |last| last.numbers().end), content };
        if !self.units.is_empty()
            && let Some(name) = unit
                .symbols()
                .map(|(_, symbol)| symbol.name())
                .find(|name| self.number_of(agent, name).is_some())
        {
            return Err(Status::VARIABLE_ALREADY_DEFINED.because(format_args!("{name:?} is defined twice")));
        }
        self.units.push(unit);
        Ok(())
    }
}

/// Returns the loaded code object's handle.
fn load(
    runtime: &Runtime,
    handle: Handle,
    executable: &Executable,
    agent: Handle,
    source: Arc<Source>,
) -> Result<Handle> {
    let mut contents = executable.contents.lock();
    contents.check_open()?;
    let Some(gpu) = &runtime.agent(agent)?.gpu else { return Err(refuse_host_code(&source)) };
    let resolve = |name: &str| {
        Some(
            contents
                .symbol(contents.number_of(agent, name).or_else(|| contents.number_of(PROGRAM, name))?)?
                .2,
        )
    };
    let code = gpu.device()?.link(&source.bytes, resolve)?;
    let (base, size) = (code.base(), code.bytes().len() as u64);
    contents.add(agent, Content::Code(code, source))?;
    runtime.memory.add_code(base, size, agent);
    Ok(part(handle, contents.units.len() - 1))
}

/// Only HSAIL's finalizer made code that is not for a GPU.
fn refuse_host_code(source: &Source) -> Status {
    CodeObject::parse(&source.bytes)
        .map_or_else(|error| aqlrt::Error::from(error).into(), |_| Status::INCOMPATIBLE_ARGUMENTS)
}

fn define(
    runtime: &Runtime,
    executable: Handle,
    agent: Handle,
    name: Text,
    segment: u32,
    address: Address,
) -> Result {
    let definition =
        Definition { name: name.get()?.into(), address, segment, is_for_agent: agent != PROGRAM };
    runtime.code.executables.get(executable)?.contents.lock().add(agent, Content::Defined(definition))
}

/// The visitor runs with nothing locked, so it may call anything.
fn each_symbol(
    runtime: &Runtime,
    executable: Handle,
    agent: Option<Handle>,
    visit: impl Fn(Handle) -> Status,
) -> Result {
    let found = runtime.code.executables.get(executable)?;
    let contents = found.contents.lock();
    let units = contents.units.iter().filter(|unit| agent.is_none_or(|agent| agent == unit.agent));
    let symbols: Vec<_> = units.flat_map(Unit::symbols).map(|(number, _)| part(executable, number)).collect();
    drop(contents);
    symbols.into_iter().try_for_each(|symbol| visit(symbol).into_result())
}

fn find_symbol(
    runtime: &Runtime,
    executable: Handle,
    name: &str,
    agents: &[Handle],
    symbol: Out<Handle>,
) -> Result {
    let found = symbol.check().and(runtime.code.executables.get(executable))?;
    let number = agents.iter().find_map(|&agent| found.contents.lock().number_of(agent, name));
    symbol.set(part(executable, number.ok_or(Status::INVALID_SYMBOL_NAME)?))
}

type AgentSymbolVisitor = Option<extern "C" fn(Handle, Handle, Handle, Address) -> Status>;

api!(
    fn hsa_executable_create(
        runtime: &Runtime,
        profile: u32,
        state: u32,
        _options: Text,
        executable: Out<Handle>,
    ) -> Result {
        executable
            .check()
            .and(require(profile <= HSA_PROFILE_FULL && state <= HSA_EXECUTABLE_STATE_FROZEN))?;
        let contents =
            Mutex::new(Contents { units: Vec::new(), is_frozen: state == HSA_EXECUTABLE_STATE_FROZEN });
        executable.set(runtime.code.executables.add(Executable {
            profile,
            rounding: HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT,
            contents,
        }))
    }

    fn hsa_executable_create_alt(
        runtime: &Runtime,
        profile: u32,
        rounding: u32,
        _options: Text,
        executable: Out<Handle>,
    ) -> Result {
        executable
            .check()
            .and(require(profile <= HSA_PROFILE_FULL && rounding <= HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR))?;
        executable.set(runtime.code.executables.add(Executable {
            profile,
            rounding,
            contents: Mutex::default(),
        }))
    }

    fn hsa_executable_destroy(runtime: &Runtime, executable: Handle) -> Result {
        let units = std::mem::take(&mut runtime.code.executables.remove(executable)?.contents.lock().units);
        for (code, _) in units.iter().filter_map(Unit::code) {
            runtime.memory.remove_code(code.base());
            runtime.tools.tracing.iter().for_each(|tracing| tracing.forget_code(code));
        }
        Ok(())
    }

    fn hsa_executable_load_code_object(
        runtime: &Runtime,
        executable: Handle,
        agent: Handle,
        object: Handle,
        _options: Text,
    ) -> Result {
        let (found, object) = (runtime.code.executables.get(executable)?, runtime.code.objects.get(object)?);
        load(runtime, executable, &found, agent, Arc::clone(&object.source)).map(drop)
    }

    fn hsa_executable_load_agent_code_object(
        runtime: &Runtime,
        executable: Handle,
        agent: Handle,
        reader: Handle,
        _options: Text,
        loaded: Out<Handle>,
    ) -> Result {
        let (found, source) = (runtime.code.executables.get(executable)?, runtime.code.readers.get(reader)?);
        _ = loaded.set(load(runtime, executable, &found, agent, source)?);
        Ok(())
    }

    fn hsa_executable_load_program_code_object(
        runtime: &Runtime,
        executable: Handle,
        reader: Handle,
        _options: Text,
        _loaded: Out<Handle>,
    ) -> Result {
        let (found, source) = (runtime.code.executables.get(executable)?, runtime.code.readers.get(reader)?);
        found.contents.lock().check_open()?;
        Err(refuse_host_code(&source))
    }

    fn hsa_executable_freeze(runtime: &Runtime, executable: Handle, _options: Text) -> Result {
        let found = runtime.code.executables.get(executable)?;
        let mut contents = found.contents.lock();
        contents.check_open()?;
        for (code, _) in contents.units.iter().filter_map(Unit::code) {
            // SAFETY: HSA lets no kernel be launched before its executable is frozen.
            unsafe { code.install() }?;
            runtime.tools.tracing.iter().for_each(|tracing| tracing.note_code(code));
        }
        contents.is_frozen = true;
        Ok(())
    }

    fn hsa_executable_get_info(
        runtime: &Runtime,
        executable: Handle,
        attribute: u32,
        value: Value,
    ) -> Result {
        let found = value.check().and(runtime.code.executables.get(executable))?;
        answer!(attribute, value, {
            HSA_EXECUTABLE_INFO_PROFILE = 1 => found.profile,
            HSA_EXECUTABLE_INFO_STATE = 2 => u32::from(found.contents.lock().is_frozen),
            HSA_EXECUTABLE_INFO_DEFAULT_FLOAT_ROUNDING_MODE = 3 => found.rounding,
        })
    }

    // Whatever is wrong with code is refused when it is loaded.
    fn hsa_executable_validate(runtime: &Runtime, executable: Handle, result: Out<u32>) -> Result {
        result.check().and(runtime.code.executables.get(executable)).and_then(|_| result.set(0))
    }

    fn hsa_executable_validate_alt(
        _: &Runtime,
        executable: Handle,
        _options: Text,
        result: Out<u32>,
    ) -> Result {
        hsa_executable_validate(executable, result).into_result()
    }

    fn hsa_executable_global_variable_define(
        runtime: &Runtime,
        executable: Handle,
        name: Text,
        address: Address,
    ) -> Result {
        define(runtime, executable, PROGRAM, name, HSA_VARIABLE_SEGMENT_GLOBAL, address)
    }

    fn hsa_executable_agent_global_variable_define(
        runtime: &Runtime,
        executable: Handle,
        agent: Handle,
        name: Text,
        address: Address,
    ) -> Result {
        define(runtime, executable, runtime.agent(agent)?.handle, name, HSA_VARIABLE_SEGMENT_GLOBAL, address)
    }

    fn hsa_executable_readonly_variable_define(
        runtime: &Runtime,
        executable: Handle,
        agent: Handle,
        name: Text,
        address: Address,
    ) -> Result {
        define(
            runtime,
            executable,
            runtime.agent(agent)?.handle,
            name,
            HSA_VARIABLE_SEGMENT_READONLY,
            address,
        )
    }

    fn hsa_executable_get_symbol(
        runtime: &Runtime,
        executable: Handle,
        module: Text,
        name: Text,
        agent: Handle,
        _convention: i32,
        symbol: Out<Handle>,
    ) -> Result {
        find_symbol(runtime, executable, &qualified(module, name)?, &[PROGRAM, agent], symbol)
    }

    fn hsa_executable_get_symbol_by_name(
        runtime: &Runtime,
        executable: Handle,
        name: Text,
        agent: In<Handle>,
        symbol: Out<Handle>,
    ) -> Result {
        find_symbol(runtime, executable, &name.get()?, &[agent.get().unwrap_or(PROGRAM)], symbol)
    }

    fn hsa_executable_symbol_get_info(
        runtime: &Runtime,
        symbol: Handle,
        attribute: u32,
        value: Value,
    ) -> Result {
        value.check()?;
        let (executable, number) =
            runtime.code.executables.owner_of(symbol).ok_or(Status::INVALID_EXECUTABLE_SYMBOL)?;
        let contents = executable.contents.lock();
        let (symbol, agent, address) = contents.symbol(number).ok_or(Status::INVALID_EXECUTABLE_SYMBOL)?;
        answer!(attribute, value, {
            HSA_EXECUTABLE_SYMBOL_INFO_AGENT = 20 => agent,
            HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS = 21 | HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT = 22 => address,
        } else symbol.describe(attribute, value))
    }

    fn hsa_executable_iterate_symbols(
        runtime: &Runtime,
        executable: Handle,
        visitor: OwnerVisitor,
        data: Address,
    ) -> Result {
        let visit = given(visitor)?;
        each_symbol(runtime, executable, None, |symbol| visit(executable, symbol, data))
    }

    fn hsa_executable_iterate_program_symbols(
        runtime: &Runtime,
        executable: Handle,
        visitor: OwnerVisitor,
        data: Address,
    ) -> Result {
        let visit = given(visitor)?;
        each_symbol(runtime, executable, Some(PROGRAM), |symbol| visit(executable, symbol, data))
    }

    fn hsa_executable_iterate_agent_symbols(
        runtime: &Runtime,
        executable: Handle,
        agent: Handle,
        visitor: AgentSymbolVisitor,
        data: Address,
    ) -> Result {
        let (visit, agent) = (given(visitor)?, runtime.agent(agent)?.handle);
        each_symbol(runtime, executable, Some(agent), |symbol| visit(executable, agent, symbol, data))
    }
);
