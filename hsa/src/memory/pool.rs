//! Regions and memory pools, which are the same things under two sets of calls.

use aqlrt::Device;
use aqlrt::hsa::{Grain, Heap, MemoryKind, RawMemory};
use aqlrt::kfd_sys::topology::{HSA_IOLINK_FLAGS_NO_PEER_TO_PEER_DMA, Properties};
use aqlrt::kfd_sys::{HUGE_PAGE_SIZE, PAGE_SIZE};

use crate::agent::{Agent, GpuAgent, HANDLE_STEP};
use crate::ffi::{Address, Handle, Out, Value, Visitor, given, iterate, require};
use crate::runtime::Runtime;
use crate::status::{Result, Status};

const HSA_REGION_SEGMENT_GLOBAL: u32 = 0;
const HSA_REGION_SEGMENT_GROUP: u32 = 3;
const HSA_REGION_GLOBAL_FLAG_KERNARG: u32 = 1;
const HSA_REGION_GLOBAL_FLAG_FINE_GRAINED: u32 = 2;
const HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED: u32 = 4;
const HSA_REGION_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED: u32 = 8;
const HSA_AMD_MEMORY_POOL_LOCATION_CPU: u32 = 0;
const HSA_AMD_MEMORY_POOL_LOCATION_GPU: u32 = 1;
const HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED: u32 = 0;
const HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT: u32 = 1;
const HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT: u32 = 2;
const HSA_AMD_LINK_INFO_TYPE_HYPERTRANSPORT: u32 = 0;
const HSA_AMD_LINK_INFO_TYPE_QPI: u32 = 1;
const HSA_AMD_LINK_INFO_TYPE_PCIE: u32 = 2;
const HSA_AMD_LINK_INFO_TYPE_INFINBAND: u32 = 3;
const HSA_AMD_LINK_INFO_TYPE_XGMI: u32 = 4;
/// Where flat instructions find LDS on gfx9 and later (`kfd_init_apertures_v9`).
const LDS_APERTURE: u64 = 1 << 48;

/// The low byte of a pool's handle is its position here, plus 1. The one with no grain is LDS.
const KINDS: [Option<Grain>; 5] =
    [Some(Grain::Coarse), Some(Grain::Extended), Some(Grain::Fine), Some(Grain::Uncached), None];

c_struct! {
    hsa_amd_memory_pool_link_info_t: 28 {
        0 min_latency: u32,
        4 max_latency: u32,
        8 min_bandwidth: u32,
        12 max_bandwidth: u32,
        16 atomic_support_32bit: bool,
        17 atomic_support_64bit: bool,
        18 coherent_support: bool,
        20 link_type: u32,
        24 numa_distance: u32,
    }
}

#[derive(Clone, Copy)]
pub struct Pool<'a> {
    pub owner: &'a Agent,
    kind: Option<Grain>,
}

pub(super) fn global_flags(grain: Grain) -> u32 {
    match grain {
        Grain::Coarse => HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED,
        Grain::Fine => HSA_REGION_GLOBAL_FLAG_FINE_GRAINED,
        Grain::Extended => HSA_REGION_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED,
        Grain::Uncached => HSA_REGION_GLOBAL_FLAG_FINE_GRAINED | HSA_REGION_GLOBAL_FLAG_KERNARG,
    }
}

impl Agent {
    fn hive(&self) -> u64 {
        self.node.properties.get("hive_id").unwrap_or(0)
    }

    pub(super) fn pool(&self, grain: Grain) -> Pool<'_> {
        Pool { owner: self, kind: Some(grain) }
    }

    /// The pools that ROCr lists, in its order.
    fn pools(&self) -> impl Iterator<Item = Pool<'_>> {
        use Grain::*;
        let kinds = match &self.gpu {
            None => [Fine, Extended, Uncached, Coarse].map(Some).to_vec(),
            Some(gpu) => {
                let offered = [
                    (Coarse, true),
                    (Extended, gpu.properties.gfx.major < 12),
                    (Fine, self.hive() != 0 || gpu.forces_fine_grain),
                ];
                offered
                    .into_iter()
                    .filter(|(_, is_offered)| *is_offered)
                    .map(|(grain, _)| Some(grain))
                    .chain([None])
                    .collect()
            }
        };
        kinds.into_iter().map(|kind| Pool { owner: self, kind })
    }
}

impl GpuAgent {
    #[inline]
    pub fn heap(&self, grain: Grain) -> Result<&Heap> {
        self.heaps[grain as usize].get(|| Ok(self.device()?.heap(MemoryKind::Device(grain))?))
    }
}

impl Runtime {
    #[inline]
    pub fn pool(&self, handle: Handle) -> Result<Pool<'_>> {
        let number = handle % HANDLE_STEP;
        let found = self.agent(handle - number).ok().zip(KINDS.get((number as usize).wrapping_sub(1)));
        found.map(|(owner, &kind)| Pool { owner, kind }).ok_or(Status::INVALID_MEMORY_POOL)
    }

    #[inline]
    pub fn region(&self, handle: Handle) -> Result<Pool<'_>> {
        self.pool(handle).or(Err(Status::INVALID_REGION))
    }

    /// How the driver is to map memory that the program knows by a grain.
    #[inline]
    pub(super) fn grain_in_effect(&self, grain: Grain) -> Grain {
        if self.environment.disables_cache { Grain::Uncached } else { grain }
    }

    #[inline]
    pub fn host_heap<'a>(&self, cpu: &'a Agent, grain: Grain, is_for_all: bool) -> Result<&'a Heap> {
        let kind = if is_for_all { MemoryKind::Shared(grain) } else { MemoryKind::Host(grain) };
        cpu.host_heaps[grain as usize][usize::from(is_for_all)]
            .get(|| Ok(self.device_near(cpu)?.heap(kind)?))
    }

    /// A GPU that is attached to a CPU, and whose host memory therefore lies on that one's NUMA node. If the CPU has
    /// none, any will do.
    pub(super) fn device_near(&self, cpu: &Agent) -> Result<&Device> {
        let is_near = |agent: &&Agent| agent.host_node() == Some(cpu.node.index);
        if self.cpus().nth(1).is_none() {
            return self.any_device();
        }
        let near = self.agents.iter().filter(is_near).filter_map(|agent| agent.gpu.as_ref());
        near.min_by_key(|gpu| gpu.open_device().is_none())
            .map_or_else(|| self.any_device(), |gpu| gpu.device())
    }
}

impl Pool<'_> {
    pub(super) fn handle(self) -> Handle {
        self.owner.handle + 1 + KINDS.iter().take_while(|&&kind| kind != self.kind).count() as u64
    }

    /// LDS has none, and cannot be allocated.
    #[inline]
    pub fn grain(self) -> Result<Grain> {
        self.kind.ok_or(Status::INVALID_ALLOCATION)
    }

    pub(super) fn coherent(self) -> Self {
        Self { kind: self.kind.map(|grain| if grain == Grain::Coarse { Grain::Fine } else { grain }), ..self }
    }

    pub(super) fn uncached(self) -> Self {
        Self { kind: self.kind.map(|_| Grain::Uncached), ..self }
    }

    #[inline]
    pub(super) fn check_size(self, runtime: &Runtime, size: u64) -> Result {
        // No pool is as small as this, so the topology need not be read for most allocations.
        let fits = size <= HUGE_PAGE_SIZE || size <= self.largest_allocation(runtime);
        if fits { Ok(()) } else { Err(Status::INVALID_ALLOCATION) }
    }

    #[inline(always)]
    pub fn allocate(self, runtime: &Runtime, size: u64, is_for_all: bool) -> Result<RawMemory> {
        self.check_size(runtime, size)?;
        let grain = runtime.grain_in_effect(self.grain()?);
        let Some(gpu) = &self.owner.gpu else {
            return Ok(runtime.host_heap(self.owner, grain, is_for_all)?.allocate(size)?);
        };
        Ok(gpu.heap(grain)?.allocate(size)?)
    }

    fn size(self) -> u64 {
        match self.kind {
            Some(_) => self.owner.bank("size_in_bytes"),
            None => u64::from(self.owner.property("lds_size_in_kb")) * 1024,
        }
    }

    fn largest_allocation(self, runtime: &Runtime) -> u64 {
        let whole_pages = |agent: &Agent| agent.bank("size_in_bytes") / PAGE_SIZE * PAGE_SIZE;
        match (self.kind, &self.owner.gpu) {
            (None, _) => 0,
            (_, Some(_)) => whole_pages(self.owner),
            // ROCr adds up the fine-grained pools, of which each CPU has two.
            (_, None) => 2 * runtime.cpus().map(whole_pages).sum::<u64>(),
        }
    }

    /// The attributes that regions and pools share.
    fn describe(self, attribute: u32, value: Value) -> Result {
        let is_global = self.kind.is_some();
        answer!(attribute, value, {
            HSA_REGION_INFO_SEGMENT = 0 => if is_global { HSA_REGION_SEGMENT_GLOBAL } else { HSA_REGION_SEGMENT_GROUP },
            HSA_REGION_INFO_GLOBAL_FLAGS = 1 => self.kind.map_or(0, global_flags),
            HSA_REGION_INFO_SIZE = 2 => self.size(),
            HSA_REGION_INFO_RUNTIME_ALLOC_ALLOWED = 5 => is_global,
            HSA_REGION_INFO_RUNTIME_ALLOC_GRANULE = 6
            | HSA_REGION_INFO_RUNTIME_ALLOC_ALIGNMENT = 7 => if is_global { PAGE_SIZE } else { 0 },
        })
    }

    /// Whether an agent may use the pool, and the link by which it does if the pool is not its own.
    fn access(self, agent: &Agent) -> (u32, Option<&Properties>) {
        if agent.handle == self.owner.handle {
            return (HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT, None);
        }
        let carries_data = |link: &&Properties| {
            link.get_u32("flags").unwrap_or(0) & HSA_IOLINK_FLAGS_NO_PEER_TO_PEER_DMA == 0
        };
        let is_reachable = match self.kind {
            Some(Grain::Fine) if self.owner.gpu.is_some() => agent.hive() == self.owner.hive(),
            kind => kind.is_some(),
        };
        match agent.link_to(self.owner).filter(carries_data).filter(|_| is_reachable) {
            None => (HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED, None),
            link if agent.gpu.is_none() && self.owner.gpu.is_none() => {
                (HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT, link)
            }
            link => (HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT, link),
        }
    }
}

/// The link's `type` and `flags` are those of `kfd_sysfs.h`.
fn describe_link(link: &Properties) -> hsa_amd_memory_pool_link_info_t {
    let property = |name| link.get_u32(name).unwrap_or(0);
    let has = |lack: u32| property("flags") & 1 == 0 || property("flags") >> lack & 1 == 0;
    hsa_amd_memory_pool_link_info_t {
        min_latency: property("min_latency"),
        max_latency: property("max_latency"),
        min_bandwidth: property("min_bandwidth"),
        max_bandwidth: property("max_bandwidth"),
        coherent_support: has(1),
        atomic_support_32bit: has(2),
        atomic_support_64bit: has(3),
        link_type: match property("type") {
            2 => HSA_AMD_LINK_INFO_TYPE_PCIE,
            5 => HSA_AMD_LINK_INFO_TYPE_QPI,
            9 => HSA_AMD_LINK_INFO_TYPE_INFINBAND,
            11 => HSA_AMD_LINK_INFO_TYPE_XGMI,
            _ => HSA_AMD_LINK_INFO_TYPE_HYPERTRANSPORT,
        },
        numa_distance: property("weight"),
    }
}

api!(
    // As in ROCr, every agent has the host's regions, after its own if it is a GPU.
    fn hsa_agent_iterate_regions(
        runtime: &Runtime,
        agent: Handle,
        visitor: Visitor,
        data: Address,
    ) -> Result {
        let agent = given(visitor).and(runtime.agent(agent))?;
        let mut host: Vec<_> = runtime.cpus().flat_map(Agent::pools).collect();
        host.sort_by_key(|pool| !matches!(pool.kind, Some(Grain::Fine | Grain::Uncached)));
        iterate(agent.pools().filter(|_| agent.gpu.is_some()).chain(host).map(Pool::handle), visitor, data)
    }

    fn hsa_amd_agent_iterate_memory_pools(
        runtime: &Runtime,
        agent: Handle,
        visitor: Visitor,
        data: Address,
    ) -> Result {
        iterate(given(visitor).and(runtime.agent(agent))?.pools().map(Pool::handle), visitor, data)
    }

    fn hsa_region_get_info(runtime: &Runtime, region: Handle, attribute: u32, value: Value) -> Result {
        let pool = value.check().and(runtime.region(region))?;
        let bank = |name| pool.kind.map_or(0, |_| pool.owner.bank(name) as u32);
        answer!(attribute, value, {
            HSA_REGION_INFO_ALLOC_MAX_SIZE = 4 => pool.largest_allocation(runtime),
            HSA_AMD_REGION_INFO_HOST_ACCESSIBLE = 0xA000 => pool.owner.gpu.is_none(),
            HSA_AMD_REGION_INFO_BASE = 0xA001 => pool.kind.map_or(LDS_APERTURE, |_| 0),
            HSA_AMD_REGION_INFO_BUS_WIDTH = 0xA002 => bank("width"),
            HSA_AMD_REGION_INFO_MAX_CLOCK_FREQUENCY = 0xA003 => bank("mem_clk_max"),
        } else pool.describe(attribute, value))
    }

    fn hsa_amd_memory_pool_get_info(runtime: &Runtime, pool: Handle, attribute: u32, value: Value) -> Result {
        let pool = value.check().and(runtime.pool(pool))?;
        let (is_host, location, granule) = match pool.owner.gpu {
            None => (true, HSA_AMD_MEMORY_POOL_LOCATION_CPU, PAGE_SIZE),
            Some(_) => (false, HSA_AMD_MEMORY_POOL_LOCATION_GPU, HUGE_PAGE_SIZE),
        };
        answer!(attribute, value, {
            HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL = 15 => is_host,
            HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE = 16 => pool.largest_allocation(runtime),
            HSA_AMD_MEMORY_POOL_INFO_LOCATION = 17 => given(pool.kind).map(|_| location)?,
            HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_REC_GRANULE = 18 => pool.kind.map_or(0, |_| granule),
        } else pool.describe(attribute, value))
    }

    fn hsa_amd_agent_memory_pool_get_info(
        runtime: &Runtime,
        agent: Handle,
        pool: Handle,
        attribute: u32,
        value: Value,
    ) -> Result {
        let agent = value.check().and(runtime.agent(agent))?;
        let (access, link) = runtime.pool(pool)?.access(agent);
        answer!(attribute, value, {
            HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS = 0 => access,
            HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS = 1 => u32::from(link.is_some()),
            HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO = 2 => link.map(describe_link).unwrap_or_default(),
        })
    }

    // ROCr migrates nothing either, and says so with this status.
    fn hsa_amd_memory_pool_can_migrate(
        runtime: &Runtime,
        source: Handle,
        destination: Handle,
        result: Out<bool>,
    ) -> Result {
        result
            .set(false)
            .and(runtime.pool(source))
            .and(runtime.pool(destination))
            .and(Err(Status::OUT_OF_RESOURCES))
    }

    fn hsa_amd_memory_migrate(runtime: &Runtime, address: Address, pool: Handle, flags: u32) -> Result {
        require(address != 0 && flags == 0).and(runtime.pool(pool)).and(Err(Status::OUT_OF_RESOURCES))
    }
);
