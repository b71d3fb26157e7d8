//! What `info` reports. The field names are the JSON keys.

use kfd_sys::topology::{self, Gpu, Node, Topology, TopologyFiles};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Machine {
    pub gpus: Vec<GpuReport>,
    pub cpus: Vec<CpuReport>,
    /// Whether these are software GPUs.
    pub emulated: bool,
    /// Why there are no GPUs.
    pub problem: Option<String>,
    pub missing: Vec<String>,
}

#[derive(Serialize)]
pub struct CpuReport {
    pub node: u32,
    pub cores: Option<u64>,
    pub memory_size: Option<u64>,
    pub missing: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct GpuReport {
    pub node: u32,
    /// What opens it on this machine.
    pub index: Option<usize>,
    pub target: Option<String>,
    pub usable: bool,
    pub problem: Option<String>,
    #[serde(flatten)]
    pub chip: Option<Chip>,
    pub memory_size: Option<u64>,
    /// Whether the CPU can map all of that memory.
    pub large_bar: Option<bool>,
    pub links: Vec<LinkReport>,
    pub missing: Vec<String>,
}

#[derive(Serialize)]
pub struct Chip {
    pub device_id: u32,
    pub pci_address: String,
    pub uuid: Option<String>,
    pub render_minor: u32,
    pub compute_units: u32,
    pub shader_engines: u32,
    pub xcc_count: u32,
    pub wave_size: u32,
    pub lds_size: u32,
    pub sramecc: bool,
    pub firmware_version: u32,
    pub sdma_firmware_version: Option<u64>,
}

#[derive(Serialize)]
pub struct LinkReport {
    pub to_node: u32,
    pub kind: &'static str,
    /// In MB/s.
    pub bandwidth: Option<u32>,
    pub atomics: bool,
    pub peer_access: bool,
}

impl Machine {
    pub fn without_gpus(topology: &Topology, files: &dyn TopologyFiles) -> anyhow::Result<Self> {
        let cpu = |node: &Node| {
            Ok(CpuReport {
                node: node.index,
                cores: node.properties.get("cpu_cores_count"),
                memory_size: total_size(&node.banks(files).map_err(flat)?),
                missing: missing_from(node, files),
            })
        };
        let absent =
            ["generation_id", "system_properties"].into_iter().filter(|file| files.read(file).is_err());
        Ok(Self {
            cpus: topology
                .nodes
                .iter()
                .filter(|node| !node.is_gpu())
                .map(cpu)
                .collect::<anyhow::Result<_>>()?,
            missing: absent.map(str::to_owned).collect(),
            ..Self::default()
        })
    }
}

impl GpuReport {
    /// A node whose files this process may not read.
    pub fn denied(node: u32) -> Self {
        Self { node, ..Self::default() }
    }

    pub fn read(node: &Node, gpu: Option<&Gpu>, files: &dyn TopologyFiles) -> anyhow::Result<Self> {
        let banks = node.banks(files).map_err(flat)?;
        let is_hidden = |bank: &topology::Bank| bank.heap_type == topology::HSA_MEM_HEAP_TYPE_FB_PRIVATE;
        // The driver's version takes an ioctl to ask for, but this property shows its age.
        let is_old = node.properties.get("gfx_target_version").is_none();
        Ok(Self {
            node: node.index,
            target: gpu.map(|gpu| gpu.gfx.to_string()),
            problem: is_old.then(|| {
                "the driver is too old to publish gfx_target_version; use Linux 5.15 or later".into()
            }),
            chip: gpu.map(|gpu| Chip::new(gpu, node)),
            memory_size: total_size(&banks),
            large_bar: (!banks.is_empty()).then(|| !banks.iter().any(is_hidden)),
            links: node.links(files).map_err(flat)?.iter().map(LinkReport::new).collect(),
            missing: missing_from(node, files),
            ..Self::default()
        })
    }

    /// Adds the GPU's index, if it is on this machine, or the reason why it cannot be used.
    pub fn with_outcome(self, outcome: Result<Option<usize>, String>) -> Self {
        match (self.problem.clone(), outcome) {
            (None, Ok(index)) => Self { index, usable: true, ..self },
            (Some(problem), _) | (None, Err(problem)) => Self { problem: Some(problem), ..self },
        }
    }
}

impl Chip {
    fn new(gpu: &Gpu, node: &Node) -> Self {
        Self {
            device_id: gpu.device_id,
            pci_address: gpu.pci_address(),
            uuid: gpu.uuid(),
            render_minor: gpu.render_minor,
            compute_units: gpu.compute_units,
            shader_engines: gpu.shader_engines,
            xcc_count: gpu.xcc_count,
            wave_size: gpu.wave_size,
            lds_size: gpu.lds_bytes,
            sramecc: gpu.capability & topology::HSA_CAP_SRAM_EDCSUPPORTED != 0,
            firmware_version: gpu.firmware_version,
            sdma_firmware_version: node.properties.get("sdma_fw_version"),
        }
    }
}

impl LinkReport {
    fn new(link: &topology::Link) -> Self {
        Self {
            to_node: link.to,
            kind: match link.link_type {
                topology::HSA_IOLINK_TYPE_PCIEXPRESS => "PCIe",
                topology::HSA_IOLINK_TYPE_XGMI => "xGMI",
                _ => "other",
            },
            bandwidth: Some(link.max_bandwidth).filter(|&bandwidth| bandwidth != 0),
            atomics: link.flags & topology::HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT == 0,
            peer_access: link.flags & topology::HSA_IOLINK_FLAGS_NO_PEER_TO_PEER_DMA == 0,
        }
    }
}

/// The error's text already holds its cause, which a chain of sources would repeat.
pub fn flat(error: topology::TopologyError) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}

fn total_size(banks: &[topology::Bank]) -> Option<u64> {
    banks.iter().map(|bank| bank.size).reduce(u64::saturating_add)
}

/// The files that a node should have and the entries that it declares, where they are absent.
fn missing_from(node: &Node, files: &dyn TopologyFiles) -> Vec<String> {
    let path = |name: &str| format!("nodes/{}/{name}", node.index);
    let absent = ["gpu_id", "name"].into_iter().filter(|file| files.read(&path(file)).is_err());
    let short = ["mem_banks", "caches", "io_links", "p2p_links"].into_iter().filter_map(|folder| {
        let declared = node.properties.get(&format!("{folder}_count"))?;
        let present = files.list(&path(folder)).map_or(0, |entries| entries.len() as u64);
        (present < declared).then(|| format!("{folder} ({} of {declared})", declared - present))
    });
    // Every GPU has these, so 0 means that they were taken out of the copy.
    let blanked =
        [("caches", "caches_count"), ("drm_render_minor", "drm_render_minor")].into_iter().filter_map(
            |(name, property)| (node.is_gpu() && node.properties.get(property) == Some(0)).then_some(name),
        );
    absent.chain(blanked).map(str::to_owned).chain(short).collect()
}
