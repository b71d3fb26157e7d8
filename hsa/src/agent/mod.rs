//! Agents: the machine's CPU sockets and GPUs.

pub mod cache;
pub mod info;
pub mod isa;
mod names;

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;

use aqlrt::hsa::{Clock, CopyQueue, Heap, RawMemory};
use aqlrt::kfd_sys::CardInfo;
use aqlrt::kfd_sys::topology::{Gpu, Node, Properties};
use aqlrt::loader::{Features, Processor, Target};
use aqlrt::{Device, Error, System, check_supported};

use self::cache::Cache;
pub use self::isa::isa_handle;
use crate::environment::{CuMasks, Environment, check_xnack, shown_processor};
use crate::ffi::{Address, Handle, Visitor, iterate};
use crate::runtime::Runtime;
use crate::status::{Result, Status};
use crate::sync::Lazy;

/// An agent's handle is this plus its position, times 256. The low byte numbers its pools.
pub const FIRST_HANDLE: Handle = 0xA6E7_0000_0000;
pub const HANDLE_STEP: Handle = 256;
const HSA_AMD_COHERENCY_TYPE_NONCOHERENT: u32 = 1;

pub struct Agent {
    pub handle: Handle,
    pub node: Node,
    /// The node's position among those that this process can read.
    node_id: u32,
    pub gpu: Option<GpuAgent>,
    /// A CPU's heaps, by grain and by whether every GPU maps their blocks.
    pub host_heaps: [[Lazy<Heap>; 2]; 4],
    system: System,
    banks: OnceLock<Vec<Properties>>,
    links: OnceLock<Vec<Properties>>,
    caches: OnceLock<Vec<Cache>>,
    product_name: OnceLock<String>,
}

pub struct GpuAgent {
    pub handle: Handle,
    pub properties: Gpu,
    /// The processor that programs are told of: the chip's own, unless `HSA_OVERRIDE_GFX_VERSION` applies.
    processor: Processor,
    /// The compute units that `HSA_CU_MASK` leaves open, if it closes any.
    pub open_units: Option<BTreeSet<u32>>,
    pub forces_fine_grain: bool,
    pub index: usize,
    system: System,
    pub copy_queues: [Lazy<CopyQueue>; 3],
    pub heaps: [Lazy<Heap>; 4],
    pub clock: Lazy<Clock>,
    device: Lazy<Device>,
    card: Lazy<CardInfo>,
    flush_registers: Lazy<Option<RawMemory>>,
    coherency: AtomicU32,
}

impl Agent {
    /// A GPU that is hidden or of an unsupported generation is left out, but one that only lacks permission is an
    /// error, as in ROCr.
    pub fn all(system: &System, environment: &Environment) -> aqlrt::Result<Vec<Self>> {
        let (nodes, masks) = (&system.topology().nodes, CuMasks::read());
        let mut gpus = Vec::new();
        for status in system.gpus()? {
            match (status.index, status.gpu) {
                (Ok(index), Some(gpu)) => gpus.push((index, status.node, gpu)),
                (Err(error @ Error::NoPermission { .. }), _) => return Err(error),
                (result, _) => _ = result.map_err(Status::from),
            }
        }
        gpus.sort_unstable_by_key(|(index, ..)| *index);

        let mut agents: Vec<Self> = Vec::new();
        let cpus =
            nodes.iter().filter(|node| node.properties.get("cpu_cores_count").is_some_and(|count| count > 0));
        let gpus = gpus.into_iter().map(|(index, node, gpu)| (node, Some((index, gpu))));
        for (node_index, gpu) in cpus.map(|node| (node.index, None)).chain(gpus) {
            let handle = FIRST_HANDLE + HANDLE_STEP * agents.len() as u64;
            let node_id = nodes.partition_point(|node| node.index < node_index);
            let new_gpu = |(index, gpu): (usize, Gpu)| -> aqlrt::Result<_> {
                let processor = shown_processor(node_id as u32, check_supported(gpu.gfx)?);
                let (open_units, forces_fine_grain) = (masks.of(index, &gpu), environment.forces_fine_grain);
                Ok(GpuAgent {
                    open_units,
                    forces_fine_grain,
                    ..GpuAgent::new(system, handle, index, gpu, processor)
                })
            };
            let gpu = gpu.map(new_gpu).transpose()?;
            let (node, system) = (nodes[node_id].clone(), system.clone());
            let (banks, links, caches, product_name) = Default::default();
            agents.push(Self {
                handle,
                node,
                node_id: node_id as u32,
                gpu,
                host_heaps: Default::default(),
                system,
                banks,
                links,
                caches,
                product_name,
            });
        }
        Ok(agents)
    }

    /// A property of its node, or 0.
    pub fn property(&self, name: &str) -> u32 {
        self.node.properties.get_u32(name).unwrap_or(0)
    }

    fn entries(&self, folder: &str) -> Vec<Properties> {
        self.node.entries(self.system.topology_files(), folder).unwrap_or_default()
    }

    /// A property of its memory, or 0.
    pub fn bank(&self, name: &str) -> u64 {
        let banks = self.banks.get_or_init(|| self.entries("mem_banks"));
        let bank = banks.iter().find(|bank| bank.get("size_in_bytes").is_some_and(|size| size > 0));
        bank.and_then(|bank| bank.get(name)).unwrap_or(0)
    }

    /// The node of the CPU that a GPU is attached to.
    pub fn host_node(&self) -> Option<u32> {
        self.node.first_link(self.system.topology_files()).map(|link| link.to)
    }

    /// The properties of its link to another agent's node.
    pub fn link_to(&self, other: &Self) -> Option<&Properties> {
        let links = self.links.get_or_init(|| [self.entries("io_links"), self.entries("p2p_links")].concat());
        links.iter().find(|link| link.get_u32("node_to") == Some(other.node.index))
    }
}

impl GpuAgent {
    fn new(system: &System, handle: Handle, index: usize, properties: Gpu, processor: Processor) -> Self {
        let (copy_queues, heaps, clock, device, card, flush_registers) = Default::default();
        let coherency = HSA_AMD_COHERENCY_TYPE_NONCOHERENT.into();
        Self {
            handle,
            properties,
            processor,
            open_units: None,
            forces_fine_grain: false,
            index,
            system: system.clone(),
            copy_queues,
            heaps,
            clock,
            device,
            card,
            flush_registers,
            coherency,
        }
    }

    /// Opens the GPU, the first time.
    #[inline]
    pub fn device(&self) -> Result<&Device> {
        self.device.get(|| {
            let (mut device, handle) = (self.system.device(self.index)?, self.handle);
            check_xnack(device.target());
            if self.processor != device.target().processor() {
                device = device.accepting(self.processor.name())?;
            }
            R_DEBUG.get().into_iter().try_for_each(|r_debug| device.list_code_in(r_debug))?;
            device.on_loss(move |fault| crate::fault::on_loss(handle, &fault))?;
            Ok(device)
        })
    }

    pub fn open_device(&self) -> Option<&Device> {
        self.device.peek()
    }

    /// Only the driver knows the settings of a processor that has any.
    pub fn target(&self) -> Result<Target> {
        let target = Target::new(self.processor);
        if !self.processor.features().intersects(Features::XNACK | Features::SRAMECC) {
            return Ok(target);
        }
        let (own, on) = (self.device()?.target(), aqlrt::loader::Setting::On);
        Ok(target.with_xnack(own.xnack() == on).with_sramecc(own.sramecc() == on))
    }

    fn card(&self) -> Result<CardInfo> {
        self.card.get(|| Ok(self.device()?.card_info().unwrap_or_default())).copied()
    }
}

impl Runtime {
    #[inline]
    pub fn agent(&self, handle: Handle) -> Result<&Agent> {
        let agent = self.agents.get((handle.wrapping_sub(FIRST_HANDLE) / HANDLE_STEP) as usize);
        agent.filter(|agent| agent.handle == handle).ok_or(Status::INVALID_AGENT)
    }

    pub fn gpu(&self, handle: Handle) -> Result<&GpuAgent> {
        self.agent(handle)?.gpu.as_ref().ok_or(Status::INVALID_AGENT)
    }

    pub fn cpus(&self) -> impl Iterator<Item = &Agent> {
        self.agents.iter().filter(|agent| agent.gpu.is_none())
    }

    /// Whether an agent is a GPU whose memory the CPU and other devices cannot reach. The driver then lists no link.
    pub fn has_small_bar(&self, agent: &Agent) -> bool {
        agent.gpu.is_some() && self.cpus().all(|cpu| cpu.link_to(agent).is_none())
    }

    /// Opens the GPUs among some agents.
    pub fn devices(&self, agents: &[Handle]) -> Result<Vec<&Device>> {
        let gpus =
            agents.iter().filter_map(|&agent| self.agent(agent).map(|agent| agent.gpu.as_ref()).transpose());
        gpus.map(|gpu| gpu?.device()).collect()
    }
}

/// The drop-in library's `_amdgpu_r_debug`, which it sets before HSA starts.
pub static R_DEBUG: std::sync::OnceLock<&[std::sync::atomic::AtomicU64; 5]> = std::sync::OnceLock::new();

api!(
    fn hsa_iterate_agents(runtime: &Runtime, visitor: Visitor, data: Address) -> Result {
        iterate(runtime.agents.iter().map(|agent| agent.handle), visitor, data)
    }
);
