//! What an agent tells of itself.

use std::sync::atomic::Ordering;

use aqlrt::kfd_sys::firmware::HSA_QUEUE_TYPE_MULTI;

use super::isa::{MAX_BARRIERS, MAX_GRID, MAX_GROUP_SIZE, isa_handle};
use super::{Agent, GpuAgent, HSA_AMD_COHERENCY_TYPE_NONCOHERENT, names};
use crate::ffi::{Address, Bytes, Handle, Out, Value, c_array, require};
use crate::queue::QUEUE_SIZES;
use crate::runtime::Runtime;
use crate::status::{Result, Status};
use crate::system::{
    EXTENSIONS, HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR, HSA_MACHINE_MODEL_LARGE, HSA_PROFILE_BASE,
    HSA_PROFILE_FULL, TICKS_PER_SECOND,
};

const HSA_AGENT_FEATURE_KERNEL_DISPATCH: u32 = 1;
const HSA_DEVICE_TYPE_CPU: u32 = 0;
const HSA_DEVICE_TYPE_GPU: u32 = 1;
/// The position of a bit, although the header writes it like a mask.
const HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU: u32 = 1;

c_struct! {
    hsa_amd_clock_counters_t: 32 {
        0 gpu_clock_counter: u64,
        8 cpu_clock_counter: u64,
        16 system_clock_counter: u64,
        24 system_clock_frequency: u64,
    }
}

impl Agent {
    pub(super) fn name(&self) -> Result<&str> {
        self.gpu.as_ref().map_or_else(|| self.product_name(), |gpu| Ok(gpu.processor.name()))
    }

    fn product_name(&self) -> Result<&str> {
        let revision = self.gpu.as_ref().map(GpuAgent::card).transpose()?.map(|card| card.pci_revision);
        let card = |revision| names::card(self.property("device_id"), revision);
        Ok(self.product_name.get_or_init(|| revision.map_or_else(names::cpu, card)))
    }

    /// Some bits of its node's `capability`, whose layout is in `kfd_sysfs.h`.
    fn capability(&self, shift: u32, bits: u32) -> u32 {
        self.property("capability") >> shift & ((1 << bits) - 1)
    }

    fn describe(&self, runtime: &Runtime, attribute: u32, value: Value) -> Result {
        let (is_gpu, property) = (self.gpu.is_some(), |name| self.property(name));
        let if_gpu = |answer: u32| if is_gpu { answer } else { 0 };
        // Programs that were tested on ROCr may have room for no more than it writes.
        let name_size = if is_gpu { 63 } else { 64 };
        answer!(attribute, value, {
            HSA_AGENT_INFO_NAME = 0 => Bytes(&c_array::<64>(self.name()?)[..name_size]),
            HSA_AGENT_INFO_VENDOR_NAME = 1 => Bytes(&c_array::<64>(if is_gpu { "AMD" } else { "CPU" })[..name_size]),
            HSA_AGENT_INFO_FEATURE = 2 => if_gpu(HSA_AGENT_FEATURE_KERNEL_DISPATCH),
            HSA_AGENT_INFO_MACHINE_MODEL = 3 => HSA_MACHINE_MODEL_LARGE,
            HSA_AGENT_INFO_PROFILE = 4 => if is_gpu { HSA_PROFILE_BASE } else { HSA_PROFILE_FULL },
            HSA_AGENT_INFO_DEFAULT_FLOAT_ROUNDING_MODE = 5
            | HSA_AGENT_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES = 23 => HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR,
            HSA_AGENT_INFO_WAVEFRONT_SIZE = 6 => if_gpu(property("wave_front_size")),
            HSA_AGENT_INFO_WORKGROUP_MAX_DIM = 7 => [if_gpu(MAX_GROUP_SIZE) as u16; 3],
            HSA_AGENT_INFO_WORKGROUP_MAX_SIZE = 8 => if_gpu(MAX_GROUP_SIZE),
            HSA_AGENT_INFO_GRID_MAX_DIM = 9 => MAX_GRID.map(if_gpu),
            HSA_AGENT_INFO_GRID_MAX_SIZE = 10 => if_gpu(u32::MAX),
            HSA_AGENT_INFO_FBARRIER_MAX_SIZE = 11 => if_gpu(MAX_BARRIERS),
            HSA_AGENT_INFO_QUEUES_MAX = 12 => if_gpu(runtime.environment.max_queues),
            HSA_AGENT_INFO_QUEUE_MIN_SIZE = 13 => if_gpu(*QUEUE_SIZES.start()),
            HSA_AGENT_INFO_QUEUE_MAX_SIZE = 14 => if_gpu(*QUEUE_SIZES.end()),
            HSA_AGENT_INFO_QUEUE_TYPE = 15 => HSA_QUEUE_TYPE_MULTI,
            HSA_AGENT_INFO_NODE = 16 | HSA_AMD_AGENT_INFO_DRIVER_NODE_ID = 0xA004 => self.node_id,
            HSA_AGENT_INFO_DEVICE = 17 => if is_gpu { HSA_DEVICE_TYPE_GPU } else { HSA_DEVICE_TYPE_CPU },
            HSA_AGENT_INFO_CACHE_SIZE = 18 => self.cache_sizes(),
            HSA_AGENT_INFO_EXTENSIONS = 20 => if is_gpu { EXTENSIONS } else { [0; 128] },
            HSA_AGENT_INFO_VERSION_MAJOR = 21 | HSA_AGENT_INFO_VERSION_MINOR = 22 => 1u16,
            HSA_AGENT_INFO_FAST_F16_OPERATION = 24 => is_gpu,
            HSA_AMD_AGENT_INFO_CHIP_ID = 0xA000 => property("device_id"),
            HSA_AMD_AGENT_INFO_CACHELINE_SIZE = 0xA001 => self.cache_line_size(),
            HSA_AMD_AGENT_INFO_MAX_ADDRESS_WATCH_POINTS = 0xA005 => 1u32 << self.capability(8, 4),
            HSA_AMD_AGENT_INFO_BDFID = 0xA006 => property("location_id"),
            HSA_AMD_AGENT_INFO_PRODUCT_NAME = 0xA009 => c_array::<64>(self.product_name()?),
            HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU = 0xA00A => property("simd_per_cu") * property("max_waves_per_simd"),
            HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU = 0xA00B => property("simd_per_cu"),
            HSA_AMD_AGENT_INFO_NUM_SHADER_ENGINES = 0xA00C => self.gpu.as_ref().map_or(0, |gpu| gpu.properties.shader_engines),
            HSA_AMD_AGENT_INFO_NUM_SHADER_ARRAYS_PER_SE = 0xA00D => property("simd_arrays_per_engine"),
            HSA_AMD_AGENT_INFO_DOMAIN = 0xA00F => property("domain"),
            HSA_AMD_AGENT_INFO_ASIC_REVISION = 0xA012 => self.capability(22, 4),
            HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS = 0xA013 => !is_gpu || self.capability(28, 1) == 1,
            HSA_AMD_AGENT_INFO_UCODE_VERSION = 0xA108 => property("fw_version") % 1024,
            HSA_AMD_AGENT_INFO_SDMA_UCODE_VERSION = 0xA109 => property("sdma_fw_version") % 1024,
            HSA_AMD_AGENT_INFO_NUM_SDMA_ENG = 0xA10A => property("num_sdma_engines"),
            HSA_AMD_AGENT_INFO_NUM_SDMA_XGMI_ENG = 0xA10B => property("num_sdma_xgmi_engines"),
            HSA_AMD_AGENT_INFO_IOMMU_SUPPORT = 0xA110 => self.capability(1, 1),
            HSA_AMD_AGENT_INFO_DRIVER_UID = 0xA112 => self.node.gpu_id.unwrap_or(0),
            HSA_AMD_AGENT_INFO_AQL_EXTENSIONS = 0xA115 => 0u64,
            HSA_AMD_AGENT_INFO_SCRATCH_LIMIT_MAX = 0xA116 => self.gpu.as_ref().map_or(0, GpuAgent::scratch_aperture),
            // This is the threshold of asynchronous reclaim, and 0 where there is none.
            HSA_AMD_AGENT_INFO_SCRATCH_LIMIT_CURRENT = 0xA117 => 0u64,
            HSA_AMD_AGENT_INFO_CLOCK_COUNTERS = 0xA118 =>
                self.gpu.as_ref().map(GpuAgent::clock_counters).transpose()?.unwrap_or_default(),
            HSA_AMD_AGENT_INFO_MAX_DATA_PREFETCH_REGIONS = 0xA123 => 0u32,
            HSA_AMD_AGENT_INFO_HOST_ALLOC_DMABUF_SUPPORTED = 0xA124 => false,
        } else self.describe_images(attribute, value, || match &self.gpu {
            Some(gpu) => self.describe_gpu(runtime, gpu, attribute, value),
            None => self.describe_cpu(attribute, value),
        }))
    }

    fn describe_cpu(&self, attribute: u32, value: Value) -> Result {
        answer!(attribute, value, {
            HSA_AGENT_INFO_ISA = 19
            | HSA_AMD_AGENT_INFO_NEAREST_CPU = 0xA113
            | HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES = 0xA114 => 0u64,
            HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT = 0xA002 => self.property("cpu_cores_count"),
            HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY = 0xA003 => self.property("max_engine_clk_ccompute"),
            HSA_AMD_AGENT_INFO_HDP_FLUSH = 0xA00E => [0u64; 2],
            HSA_AMD_AGENT_INFO_UUID = 0xA011 => *b"CPU-XX\0",
            HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY = 0xA016 => TICKS_PER_SECOND,
            HSA_AMD_AGENT_INFO_ASIC_FAMILY_ID = 0xA107 | HSA_AMD_AGENT_INFO_NUM_XCC = 0xA111 => 0u32,
        })
    }

    fn describe_gpu(&self, runtime: &Runtime, gpu: &GpuAgent, attribute: u32, value: Value) -> Result {
        let distance =
            |cpu: &&Agent| self.link_to(cpu).and_then(|link| link.get("weight")).unwrap_or(u64::MAX);
        let uuid = || gpu.properties.uuid().unwrap_or_else(|| "GPU-XX".into()) + "\0";
        answer!(attribute, value, {
            HSA_AGENT_INFO_ISA = 19 => isa_handle(gpu.target()?),
            HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT = 0xA002
            | HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT = 0xA014 => gpu.properties.compute_units,
            HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY = 0xA003 => self.property("max_engine_clk_fcompute"),
            HSA_AMD_AGENT_INFO_MEMORY_WIDTH = 0xA007 => self.bank("width") as u32,
            HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY = 0xA008 => self.bank("mem_clk_max") as u32,
            HSA_AMD_AGENT_INFO_HDP_FLUSH = 0xA00E => gpu.flush_registers()?,
            HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES = 0xA010 => gpu.properties.has_gws,
            HSA_AMD_AGENT_INFO_UUID = 0xA011 => Bytes(uuid()),
            HSA_AMD_AGENT_INFO_MEMORY_AVAIL = 0xA015 => gpu.available_memory()?,
            HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY = 0xA016 => gpu.card()?.clock_hertz,
            HSA_AMD_AGENT_INFO_ASIC_FAMILY_ID = 0xA107 => gpu.card()?.family,
            HSA_AMD_AGENT_INFO_NUM_XCC = 0xA111 => gpu.properties.xcc_count,
            HSA_AMD_AGENT_INFO_NEAREST_CPU = 0xA113 => runtime.cpus().min_by_key(distance).map_or(0, |cpu| cpu.handle),
            HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES = 0xA114 =>
                u64::from(gpu.card()?.is_integrated) << HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU,
            HSA_AMD_AGENT_INFO_PM4_EMULATION = 0xA119 | HSA_AMD_AGENT_INFO_HAS_EXPERT_SCHED_MODE = 0xA11B => false,
            // Only Windows has the first of these identifiers, and only AMD's CUID library the second.
            HSA_AMD_AGENT_INFO_LUID = 0xA11A => [0u32; 2],
            HSA_AMD_AGENT_INFO_CUID = 0xA11C => [0u8; 16],
            // A cluster is one workgroup on these GPUs.
            HSA_AMD_AGENT_INFO_KERNEL_WG_MAX_DIM = 0xA122 | HSA_AMD_AGENT_INFO_KERNEL_CLUSTER_MAX_DIM = 0xA11E =>
                MAX_GRID.map(u64::from),
            HSA_AMD_AGENT_INFO_KERNEL_WG_MAX_SIZE = 0xA11D
            | HSA_AMD_AGENT_INFO_KERNEL_CLUSTER_MAX_SIZE = 0xA11F => MAX_GRID.map(u64::from).iter().product::<u64>(),
            HSA_AMD_AGENT_INFO_CLUSTER_MAX_DIM = 0xA120 => [1u64; 3],
            HSA_AMD_AGENT_INFO_CLUSTER_MAX_SIZE = 0xA121 => 1u64,
        })
    }
}

impl GpuAgent {
    /// The registers that flush writes to memory and to registers, or nulls.
    fn flush_registers(&self) -> Result<[Address; 2]> {
        let page = self.flush_registers.get(|| Ok(self.device()?.flush_registers().ok()))?;
        Ok(page.as_ref().map_or([0; 2], |page| [page.address(), page.address() + 4]))
    }

    /// The bytes of scratch memory that the GPU can address.
    fn scratch_aperture(&self) -> u64 {
        u64::from(self.properties.xcc_count) << 32
    }

    fn clock_counters(&self) -> Result<hsa_amd_clock_counters_t> {
        let sample = self.device()?.clock_counters()?;
        Ok(hsa_amd_clock_counters_t {
            gpu_clock_counter: sample.gpu_clock_counter,
            cpu_clock_counter: sample.cpu_clock_counter,
            system_clock_counter: sample.system_clock_counter,
            system_clock_frequency: sample.system_clock_freq,
        })
    }

    fn available_memory(&self) -> Result<u64> {
        let kept: u64 = self.heaps.iter().filter_map(|heap| Some(heap.peek()?.kept_bytes())).sum();
        Ok(self.device()?.available_memory().map_err(|error| Status::INVALID_ARGUMENT.because(error))? + kept)
    }
}

api!(
    fn hsa_agent_get_info(runtime: &Runtime, agent: Handle, attribute: u32, value: Value) -> Result {
        value.check()?;
        runtime.agent(agent)?.describe(runtime, attribute, value)
    }

    fn hsa_agent_get_exception_policies(
        runtime: &Runtime,
        agent: Handle,
        profile: u32,
        mask: Out<u16>,
    ) -> Result {
        mask.check().and(require(profile <= HSA_PROFILE_FULL))?;
        runtime.agent(agent).and_then(|_| mask.set(0))
    }

    // This is ROCr's answer for a GPU whose firmware cannot give scratch back while its queue runs.
    fn hsa_amd_agent_set_async_scratch_limit(runtime: &Runtime, agent: Handle, _limit: u64) -> Result {
        runtime.gpu(agent)?;
        Err(Status::INVALID_ARGUMENT.because("a queue keeps its scratch memory, so there is no limit to set"))
    }

    fn hsa_amd_coherency_get_type(runtime: &Runtime, agent: Handle, coherency: Out<u32>) -> Result {
        coherency.set(runtime.gpu(agent)?.coherency.load(Ordering::Relaxed))
    }

    // Since gfx8 each page has its own coherency, so this is only remembered, by ROCr too.
    fn hsa_amd_coherency_set_type(runtime: &Runtime, agent: Handle, coherency: u32) -> Result {
        runtime.agent(agent).and(require(coherency <= HSA_AMD_COHERENCY_TYPE_NONCOHERENT))?;
        runtime.gpu(agent).map(|gpu| gpu.coherency.store(coherency, Ordering::Relaxed))
    }
);
