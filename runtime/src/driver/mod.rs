//! The open driver: each GPU's address space, the memory in them, and events.

mod address_map;
mod allocation;
mod code_list;
mod doorbells;
mod events;
mod gem;
mod growth;
mod kind;
mod memory;
mod physical;
mod range;
mod reserved;
mod shortage;
mod supply;
mod table;
mod vm;

use kfd_sys::ioctl::kfd_process_device_apertures;
use kfd_sys::tool::Port;
use kfd_sys::topology::{HSA_CAP_SVMAPI_SUPPORTED, Node, Topology};
use kfd_sys::{CallError, Errno, Kfd, OpenFile};

pub use self::address_map::{AddressMap, Addressed};
pub(crate) use self::allocation::Allocation;
pub(crate) use self::code_list::CodeFile;
use self::code_list::CodeList;
pub(crate) use self::events::{Event, Events};
pub(crate) use self::growth::Growth;
pub(crate) use self::kind::{Kind, Reach};
use self::memory::Everywhere;
pub(crate) use self::physical::Physical;
pub(crate) use self::range::AddressRange;
pub use self::reserved::Permission;
pub(crate) use self::reserved::{Mapped, Reserved};
pub(crate) use self::supply::{Cache, Effort, IdleQueues, Supply};
pub use self::table::VramRange;
pub(crate) use self::table::{AddressTable, KernelNames, Purpose, Tripwire, display_name};
pub(crate) use self::vm::Vm;
use crate::base::sync::Lock;
use crate::base::{Error, Result};

pub(crate) struct Driver {
    pub kfd: Kfd,
    pub minor_version: u32,
    apertures: Vec<kfd_process_device_apertures>,
    /// Whether every GPU can use the process's own pages at the CPU's address, as shared virtual memory.
    pub has_svm: bool,
    pub wants_precise_matrices: bool,
    pub has_guard_pages: bool,
    has_numa_nodes: bool,
    pub table: AddressTable,
    pub code_list: CodeList,
    pub supply: Supply,
    everywhere: Everywhere,
    /// The event page's address and the event that was made with it.
    event_page: Lock<Option<(u64, u32)>>,
}

impl Driver {
    pub fn gpu_count(&self) -> usize {
        self.apertures.len()
    }

    /// A tool attaches to it when the runtime is enabled, which is before there is any heap, signal or stream.
    #[inline]
    pub fn port(&self) -> &Port {
        self.code_list.port()
    }

    /// Whether a tool wants to hear of launches and signals.
    pub fn is_followed(&self) -> bool {
        self.port().tool().is_some_and(|tool| tool.follows_work)
    }

    pub fn new(kfd: Kfd, minor_version: u32, topology: &Topology) -> Result<Self> {
        let has_cpu = |node: &&Node| node.properties.get("cpu_cores_count").is_some_and(|cores| cores > 0);
        Ok(Self {
            apertures: kfd.apertures(topology.gpus().count() as u32)?,
            has_svm: topology.all_gpus_have(HSA_CAP_SVMAPI_SUPPORTED),
            wants_precise_matrices: false,
            has_guard_pages: false,
            has_numa_nodes: topology.nodes.iter().filter(has_cpu).count() > 1,
            code_list: CodeList::new(),
            kfd,
            minor_version,
            table: AddressTable::default(),
            supply: Supply::new(),
            everywhere: Everywhere::new(),
            event_page: Lock::default(),
        })
    }

    /// Gives the process an address space on a GPU, which keeps that awake from now on. Calling it again with the
    /// same render file is harmless.
    pub fn bind(&self, node: &Node, render: &OpenFile) -> Result<&kfd_process_device_apertures> {
        let apertures =
            self.apertures.iter().find(|each| Some(each.gpu_id) == node.gpu_id).ok_or_else(|| {
                Error::Topology(format!("the driver has no address space for node {}", node.index))
            })?;
        self.kfd.acquire_vm(apertures.gpu_id, render).map_err(other_runtime_if(&[Errno::EBUSY]))?;
        let is_gfx950 = node.properties.get("gfx_target_version") == Some(90500);
        self.kfd.set_memory_policy(apertures, self.wants_precise_matrices && is_gfx950)?;
        Ok(apertures)
    }
}

/// Reads some errnos of a set-up call as the sign that the process has made it before.
pub(crate) fn other_runtime_if(errnos: &[Errno]) -> impl Fn(CallError) -> Error + '_ {
    |error| if errnos.contains(&error.errno) { Error::OtherRuntime(error) } else { error.into() }
}

/// Makes a call whose failure nobody could be told of, repeating it while the kernel is short of memory.
pub(crate) fn insist(call: impl Fn() -> Result<(), CallError>) -> Result<(), CallError> {
    let mut result = call();
    for _ in 0..3 {
        if result.is_err_and(|error| error.errno == Errno::ENOMEM) {
            std::thread::yield_now();
            result = call();
        }
    }
    result.inspect_err(|error| tracing::warn!(%error, "a driver call failed"))
}
