//! Tools such as tracers: libraries that get the tables of functions, as from ROCr's `Runtime::LoadTools`.

pub mod intercept;
mod library;
mod trace;

use std::ffi::{CString, c_char};
use std::sync::Arc;

pub use self::library::Library;
use self::trace::Tracing;
use crate::environment::variable;
use crate::exports::{self, ApiTableVersion, Entry};
use crate::queue::{AnyQueue, HardwareQueue};
use crate::runtime::Runtime;
use crate::status::{Result, Status, complain};
use crate::sync::Mutex;
use crate::table::Table;

const HSA_API_TABLE_MAJOR_VERSION: u32 = 3;
const HSA_API_TABLE_STEP_VERSION: u32 = 1;
const HSA_TOOLS_API_TABLE_MAJOR_VERSION: u32 = 1;
const HSA_TOOLS_API_TABLE_STEP_VERSION: u32 = 0;

/// Where a tool puts its listeners for scratch memory. They are never called.
#[repr(C)]
struct ToolsApiTable {
    version: ApiTableVersion,
    listeners: [Entry; 6],
}

#[repr(C)]
struct HsaApiTable {
    version: ApiTableVersion,
    core: &'static exports::CoreApiTable,
    amd: &'static exports::AmdExtTable,
    finalizer: &'static exports::FinalizerExtTable,
    images: &'static exports::ImageExtTable,
    tools: &'static ToolsApiTable,
    pc_sampling: &'static exports::PcSamplingExtTable,
}

static LISTENERS: ToolsApiTable = ToolsApiTable {
    version: ApiTableVersion::of::<ToolsApiTable>(
        HSA_TOOLS_API_TABLE_MAJOR_VERSION,
        HSA_TOOLS_API_TABLE_STEP_VERSION,
    ),
    listeners: [const { Entry::new(std::ptr::null()) }; 6],
};

static ROOT: HsaApiTable = HsaApiTable {
    version: ApiTableVersion::of::<HsaApiTable>(HSA_API_TABLE_MAJOR_VERSION, HSA_API_TABLE_STEP_VERSION),
    core: &exports::CORE,
    amd: &exports::AMD,
    finalizer: &exports::FINALIZER,
    images: &exports::IMAGES,
    tools: &LISTENERS,
    pc_sampling: &exports::PC_SAMPLING,
};

/// It gets the tables, their major version, and the names of the tools that have failed.
type OnLoad = extern "C" fn(&'static HsaApiTable, u64, u64, *const *const c_char) -> bool;

/// Says why a tool has failed, and gives its name back.
fn report(name: CString, reason: &str) -> CString {
    if variable("HSA_TOOLS_REPORT_LOAD_FAILURE").is_none_or(|text| text != "0") {
        complain(format_args!("the tool {name:?} is not used: {reason}"));
    }
    name
}

pub struct Tools {
    /// The queues that have a stand-in, by its doorbell.
    intercepted: Table<AnyQueue>,
    /// Nothing, unless the tables may have been changed.
    loaded: Mutex<Option<Vec<Library>>>,
    /// If `AQLRT_TRACE` is set, every queue has a stand-in and a tracer.
    pub tracing: Option<Tracing>,
}

impl Tools {
    pub fn new() -> Self {
        let tracing = variable("AQLRT_TRACE").filter(|path| !path.is_empty()).map(|_| Tracing::new());
        Self { intercepted: Table::new(Status::INVALID_QUEUE), loaded: Mutex::default(), tracing }
    }

    /// Starts the tools that `HSA_TOOLS_LIB` names, and then those that the program has loaded itself.
    pub fn load(&self) {
        let (mut found, mut failed) = (Vec::new(), Vec::new());
        for name in library::names(std::env::var_os("HSA_TOOLS_LIB").unwrap_or_default().as_encoded_bytes()) {
            match Library::open(&name) {
                Ok(library) => found.push(library),
                Err(reason) => failed.push(report(name, &reason)),
            }
        }
        found.extend(Library::marked_as_tools());
        if found.is_empty() && self.tracing.is_none() {
            return;
        }
        intercept::watch_doorbells();
        let (mut started, mut tried) = (Vec::new(), Vec::new());
        for library in found {
            if tried.contains(&library.identity()) {
                continue;
            }
            tried.push(library.identity());
            let names: Vec<_> = failed.iter().map(|name| name.as_ptr()).collect();
            let version = HSA_API_TABLE_MAJOR_VERSION.into();
            // SAFETY: a tool's function of this name has this type.
            match unsafe { library.function::<OnLoad>(c"OnLoad") } {
                Some(start) if start(&ROOT, version, names.len() as u64, names.as_ptr()) => {
                    started.push(library)
                }
                Some(_) => failed.push(report(library.name, "its OnLoad returned false")),
                None => failed.push(report(library.name, "it has no function OnLoad")),
            }
        }
        *self.loaded.lock() = Some(started);
    }

    /// Stops the tools, the last one first, while they can still make calls.
    pub fn unload(&self) {
        let Some(started) = self.loaded.lock().take() else { return };
        for library in started.iter().rev() {
            // SAFETY: a tool's function of this name has this type.
            unsafe { library.function::<extern "C" fn()>(c"OnUnload") }.inspect(|stop| stop());
        }
        exports::restore();
    }

    /// Starts to serve a queue's stand-in, if it has one.
    pub fn follow(&self, runtime: &Runtime, entry: &Arc<AnyQueue>) -> Result {
        if let Some(stand_in) = &entry.hardware()?.stand_in {
            stand_in.listen(runtime, entry)?;
            self.intercepted.insert(stand_in.doorbell(), Arc::clone(entry));
        }
        Ok(())
    }

    pub fn forget(&self, own: &HardwareQueue) {
        own.stand_in.iter().for_each(|stand_in| _ = self.intercepted.remove(stand_in.doorbell()));
    }
}
