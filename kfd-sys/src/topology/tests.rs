use std::cell::Cell;
use std::fs;

use super::*;

fn properties(packed: u32, compute_units: u32, engines: u32, xccs: u32) -> String {
    format!(
        "simd_count {}\nsimd_per_cu 2\narray_count {}\nsimd_arrays_per_engine 2\nnum_xcc {xccs}\n\
         gfx_target_version {packed}\nmax_waves_per_simd 16\nmax_slots_scratch_cu 32\nlds_size_in_kb 64\n\
         wave_front_size 32\ndrm_render_minor 129\nlocation_id 50177\ndomain 1\nunique_id 18446744073709551615\n",
        compute_units * 2,
        engines * 2,
    )
}

pub(crate) fn gpu(packed: u32, compute_units: u32, engines: u32, xccs: u32) -> Gpu {
    Gpu::from_properties(&Properties::parse(&properties(packed, compute_units, engines, xccs))).unwrap()
}

fn machine() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let gpu = properties(100302, 28, 2, 1);
    for (path, text) in [
        ("nodes/0/properties", "cpu_cores_count 8\nsimd_count 0\n"),
        ("nodes/0/gpu_id", "0\n"),
        ("nodes/2/properties", &gpu),
        ("nodes/2/gpu_id", "4660\n"),
        ("nodes/2/mem_banks/0/properties", "heap_type 2\nsize_in_bytes 8573157376\n"),
        ("nodes/2/io_links/0/properties", "type 2\nnode_to 0\nflags 13\n"),
        ("nodes/10/properties", &gpu),
    ] {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

#[test]
fn nodes_come_in_numeric_order_with_their_banks_and_links() {
    let root = machine();
    let files = Directory::new(root.path());
    let topology = Topology::read(&files).unwrap();
    let gpus: Vec<_> = topology.gpus().collect();
    assert_eq!(
        gpus.iter().map(|node| (node.index, node.gpu_id)).collect::<Vec<_>>(),
        [(2, Some(4660)), (10, None)]
    );
    assert_eq!(gpus[0].banks(&files).unwrap(), [Bank { heap_type: 2, size: 8_573_157_376 }]);
    assert_eq!(
        gpus[0].links(&files).unwrap(),
        [Link { link_type: 2, to: 0, flags: 13, weight: 0, max_bandwidth: 0 }]
    );
    assert_eq!(gpus[1].banks(&files).unwrap(), []);
}

#[test]
fn a_gpu_is_decoded_from_its_properties() {
    let gpu = gpu(100302, 28, 2, 1);
    assert_eq!((gpu.gfx.to_string().as_str(), gpu.compute_units, gpu.shader_engines), ("gfx1032", 28, 2));
    assert_eq!(gpu.pci_address(), "0001:c4:00.1");
    assert_eq!(gpu.uuid().unwrap(), "GPU-ffffffffffffffff");
}

#[test]
fn an_old_driver_names_the_chip_by_device_id() {
    let text = properties(0, 64, 4, 1) + "device_id 26720\n";
    assert_eq!(Gpu::from_properties(&Properties::parse(&text)).unwrap().gfx.to_string(), "gfx900");
}

#[test]
fn a_zero_divisor_is_an_error_that_names_it() {
    let text = properties(90402, 304, 32, 8).replace("simd_per_cu 2", "simd_per_cu 0");
    assert_eq!(Gpu::from_properties(&Properties::parse(&text)), Err(BadProperty("simd_per_cu")));
}

/// Denies node 10, and changes generation during the first `changes` reads.
struct Container {
    files: Directory,
    changes: Cell<u32>,
}

impl TopologyFiles for Container {
    fn read(&self, path: &str) -> io::Result<String> {
        match path {
            "generation_id" => Ok(self.changes.replace(self.changes.get().saturating_sub(1)).to_string()),
            _ if path.starts_with("nodes/10/") => Err(io::Error::from_raw_os_error(libc::EPERM)),
            _ => self.files.read(path),
        }
    }

    fn list(&self, path: &str) -> io::Result<Vec<u32>> {
        self.files.list(path)
    }
}

#[test]
fn denied_nodes_are_skipped_and_a_changing_topology_is_read_again() {
    let root = machine();
    let files = Container { files: Directory::new(root.path()), changes: Cell::new(3) };
    let topology = Topology::read(&files).unwrap();
    assert_eq!((topology.nodes.len(), topology.denied, files.changes.get()), (2, vec![10], 0));

    files.changes.set(u32::MAX);
    assert!(Topology::read(&files).unwrap_err().to_string().contains("keep being added or removed"));
}
