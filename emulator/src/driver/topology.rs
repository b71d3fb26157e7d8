//! The sysfs topology: `kfd_topology.c`. The CPUs come first, and the GPUs are attached to the last of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use kfd_sys::Errno;
use kfd_sys::topology::*;

use super::save_area::SaveAreaSizes;
use crate::PeerLink;
use crate::config::{Class, Kernel};
use crate::hardware::Device;
use crate::processor::GWS_RESOURCES;

/// The emulated host's memory, which also limits what GTT and user-pointer buffers may add up to.
pub(super) const HOST_MEMORY_BYTES: u64 = 256 << 30;

const LINK_VALID: u32 = 1;
const LINK_NON_COHERENT: u32 = 1 << 1;
const LINK_NO_ATOMICS: u32 = 3 << 2;
/// Four watch points and 64-bit doorbells.
const BASE_CAPABILITY: u32 = 0x2280;
const DEBUG_CAPABILITY: u32 = 0x3_8000 | HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED;

/// Each file's text, and whether the device cgroup denies it.
#[derive(Default)]
pub(crate) struct Topology(BTreeMap<String, (String, bool)>);

macro_rules! properties {
    ($($name:ident: $value:expr),* $(,)?) => {
        [$(format!("{} {}\n", stringify!($name), $value)),*].concat()
    };
}

impl Topology {
    pub(super) fn new(devices: &[Device], kernel: Kernel) -> Self {
        let mut topology = Self::default();
        if kernel.present {
            topology.add("generation_id".into(), format!("{}\n", devices.len() + 1), false);
            let system = properties!(platform_oem: 0, platform_id: 0, platform_rev: 0);
            topology.add("system_properties".into(), system, false);
            (0..kernel.sockets).for_each(|socket| topology.add_cpu(socket, devices, kernel));
            devices.iter().for_each(|device| topology.add_gpu(device, devices, kernel));
        }
        topology
    }

    pub fn read(&self, path: &str) -> Result<String, Errno> {
        match self.0.get(path).ok_or(Errno::ENOENT)? {
            (_, true) => Err(Errno::EPERM),
            (text, false) => Ok(text.clone()),
        }
    }

    pub fn list(&self, path: &str) -> Result<Vec<u32>, Errno> {
        let prefix = format!("{path}/");
        let below = self.0.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix));
        let numbers: BTreeSet<u32> = below.filter_map(|rest| rest.split('/').next()?.parse().ok()).collect();
        if numbers.is_empty() { Err(Errno::ENOENT) } else { Ok(numbers.into_iter().collect()) }
    }

    pub fn write(&self, root: &Path) -> io::Result<()> {
        self.0.iter().try_for_each(|(path, (text, _))| {
            let path = root.join(path);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, text)
        })
    }

    fn add(&mut self, path: String, text: String, denied: bool) {
        self.0.insert(path, (text, denied));
    }

    fn add_entries(&mut self, folder: String, entries: Vec<(String, bool)>) {
        for (number, (text, denied)) in entries.into_iter().enumerate() {
            self.add(format!("{folder}/{number}/properties"), text, denied);
        }
    }

    fn add_cpu(&mut self, node: usize, devices: &[Device], kernel: Kernel) {
        // The CPU has a link only to VRAM that it can see.
        let describe = |device: &Device| {
            let flags = host_link_flags(device) | LINK_NON_COHERENT;
            let ends = [node, kernel.sockets + device.index];
            (link(HSA_IOLINK_TYPE_PCIEXPRESS, ends, 20, flags, device), device.config.denied)
        };
        let links: Vec<_> = devices
            .iter()
            .filter(|device| !device.config.small_bar && node + 1 == kernel.sockets)
            .map(describe)
            .collect();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let text = properties!(
            cpu_cores_count: cores, simd_count: 0, mem_banks_count: 1, caches_count: 0,
            io_links_count: links.len(), p2p_links_count: 0, cpu_core_id_base: 0, simd_id_base: 0,
            max_waves_per_simd: 0, lds_size_in_kb: 0, gds_size_in_kb: 0, num_gws: 0, wave_front_size: 0,
            array_count: 0, simd_arrays_per_engine: 0, cu_per_simd_array: 0, simd_per_cu: 0,
            max_slots_scratch_cu: 0, gfx_target_version: 0, vendor_id: 0, device_id: 0, location_id: 0, domain: 0,
            drm_render_minor: 0, hive_id: 0, num_sdma_engines: 0, num_sdma_xgmi_engines: 0,
            num_sdma_queues_per_engine: 0, num_cp_queues: 0, max_engine_clk_ccompute: 4000,
        );
        self.add(format!("nodes/{node}/properties"), text, false);
        self.add(format!("nodes/{node}/gpu_id"), "0\n".into(), false);
        self.add(format!("nodes/{node}/name"), "\n".into(), false);
        self.add_entries(
            format!("nodes/{node}/mem_banks"),
            vec![(bank(HSA_MEM_HEAP_TYPE_SYSTEM, HOST_MEMORY_BYTES), false)],
        );
        self.add_entries(format!("nodes/{node}/io_links"), links);
    }

    fn add_gpu(&mut self, device: &Device, devices: &[Device], kernel: Kernel) {
        let (node, denied) = (kernel.sockets + device.index, device.config.denied);
        let peers = |kind, link_type, weight, flags| {
            let is_peer =
                |peer: &&Device| peer.index != device.index && device.config.link_to(&peer.config) == kind;
            let describe = |peer: &Device| {
                (
                    link(link_type, [node, kernel.sockets + peer.index], weight, flags, device),
                    denied || peer.config.denied,
                )
            };
            devices.iter().filter(is_peer).map(describe).collect::<Vec<_>>()
        };
        let mut direct = vec![(
            link(HSA_IOLINK_TYPE_PCIEXPRESS, [node, kernel.sockets - 1], 20, host_link_flags(device), device),
            denied,
        )];
        direct.extend(peers(PeerLink::Xgmi, HSA_IOLINK_TYPE_XGMI, 15, LINK_VALID));
        let indirect = peers(PeerLink::Pcie, HSA_IOLINK_TYPE_PCIEXPRESS, 40, LINK_VALID | LINK_NON_COHERENT);
        let l1_kib =
            if device.model.version >= 90402 && device.model.version / 10000 != 10 { 32 } else { 16 };
        let caches =
            [(1, l1_kib), (2, device.model.l2_kib)].map(|(level, kib)| (cache(device, level, kib), denied));
        let heap =
            if device.config.small_bar { HSA_MEM_HEAP_TYPE_FB_PRIVATE } else { HSA_MEM_HEAP_TYPE_FB_PUBLIC };

        let counts = properties!(caches_count: caches.len(), io_links_count: direct.len(), p2p_links_count: indirect.len());
        self.add(format!("nodes/{node}/properties"), gpu_properties(device, kernel, &counts), denied);
        self.add(format!("nodes/{node}/gpu_id"), format!("{}\n", device.gpu_id), denied);
        self.add(format!("nodes/{node}/name"), "ip discovery\n".into(), denied);
        self.add_entries(
            format!("nodes/{node}/mem_banks"),
            vec![(bank(heap, device.config.vram_bytes), denied)],
        );
        self.add_entries(format!("nodes/{node}/caches"), caches.into());
        self.add_entries(format!("nodes/{node}/io_links"), direct);
        self.add_entries(format!("nodes/{node}/p2p_links"), indirect);
    }
}

fn first_simd_id(device: &Device) -> u64 {
    0x8000_1000 + 0x1000 * device.index as u64
}

fn gpu_properties(device: &Device, kernel: Kernel, counts: &str) -> String {
    let (model, gpu) = (device.model, &device.config);
    let arrays_per_engine = if model.is_gfx9() { 1 } else { 2.min(model.compute_units / 2) };
    let arrays = model.engines * arrays_per_engine;
    let mut capability = BASE_CAPABILITY;
    if kernel.minor_version >= 13 {
        capability |= DEBUG_CAPABILITY;
    }
    if kernel.has_svm && kernel.minor_version >= 5 {
        capability |= HSA_CAP_SVMAPI_SUPPORTED;
    }
    if matches!(model.class, Class::Accelerator(_)) {
        capability |= HSA_CAP_SRAM_EDCSUPPORTED;
    }
    let sizes = SaveAreaSizes::new(model, kernel);
    let publishes_sizes = kernel.minor_version > 17 || model.version == 90500;
    let published = properties!(cwsr_size: sizes.area, ctl_stack_size: sizes.control_stack);
    [
        &*properties!(cpu_cores_count: 0, simd_count: model.compute_units * model.simds_per_unit(), mem_banks_count: 1),
        counts,
        &properties!(
            cpu_core_id_base: 0, simd_id_base: first_simd_id(device), max_waves_per_simd: model.waves_per_simd(),
            lds_size_in_kb: model.lds_bytes() >> 10, gds_size_in_kb: 0, num_gws: if model.has_gws() { GWS_RESOURCES } else { 0 },
            wave_front_size: if model.is_gfx9() { 64 } else { 32 }, array_count: arrays,
            simd_arrays_per_engine: arrays_per_engine, cu_per_simd_array: model.compute_units.div_ceil(arrays),
            simd_per_cu: model.simds_per_unit(), max_slots_scratch_cu: 32, gfx_target_version: model.version,
            vendor_id: 0x1002, device_id: model.device_id, location_id: (device.index + 3) << 8, domain: 0,
            drm_render_minor: device.render_minor(), hive_id: u64::from(gpu.peer_link == PeerLink::Xgmi) * 0xA01_0001,
            num_sdma_engines: gpu.sdma_engines, num_sdma_xgmi_engines: gpu.xgmi_sdma_engines(),
            num_sdma_queues_per_engine: model.sdma_queues_per_engine(),
            num_cp_queues: device.hardware_queues(),
        ),
        if publishes_sizes { published.as_str() } else { "" },
        &properties!(
            max_engine_clk_fcompute: model.megahertz, local_mem_size: 0, fw_version: model.firmware,
            capability: capability, debug_prop: 1495, sdma_fw_version: model.sdma_firmware,
            unique_id: 0x50F7_0000_0000_0001 + ((device.index as u64) << 40), num_xcc: model.xccs,
            max_engine_clk_ccompute: 4000,
        ),
    ]
    .concat()
}

fn host_link_flags(device: &Device) -> u32 {
    if device.config.pcie_atomics { LINK_VALID } else { LINK_VALID | LINK_NO_ATOMICS }
}

fn bank(heap_type: u32, bytes: u64) -> String {
    properties!(heap_type: heap_type, size_in_bytes: bytes, flags: 0, width: 256, mem_clk_max: 1000)
}

fn link(link_type: u32, [from, to]: [usize; 2], weight: u32, flags: u32, device: &Device) -> String {
    let all = |engines: u32| (1u32 << engines) - 1;
    let engines = match device.config.xgmi_sdma_engines() {
        xgmi if xgmi > 0 && link_type == HSA_IOLINK_TYPE_XGMI => all(xgmi) << device.config.sdma_engines,
        _ => all(device.config.sdma_engines),
    };
    properties!(
        type: link_type, version_major: 0, version_minor: 0, node_from: from, node_to: to, weight: weight,
        min_latency: 0, max_latency: 0, min_bandwidth: 0, max_bandwidth: 32000, recommended_transfer_size: 0,
        recommended_sdma_engine_id_mask: engines, flags: flags,
    )
}

fn cache(device: &Device, level: u32, kib: u32) -> String {
    const GPU_DATA_CACHE: u32 = 9;
    properties!(
        processor_id_low: first_simd_id(device), level: level, size: kib, cache_line_size: 128,
        cache_lines_per_tag: 0, association: 0, latency: 0, type: GPU_DATA_CACHE, sibling_map: "1,0,0,0,0,0,0,0",
    )
}
