//! Making machines, and what their topology and device files say.

use std::io::Write;
use std::sync::{Arc, Mutex};

use aqlrt_emulator::{Builder, ConfigError, Machine, Rule, Session, targets};
use kfd_sys::ioctl::*;
use kfd_sys::topology::*;
use kfd_sys::{DeviceFile, Errno, Os};

use crate::client::*;
use crate::queue::*;

fn topology(list: &str) -> (Machine, Topology) {
    let machine = Machine::new(list).unwrap();
    let topology = Topology::read(&machine).unwrap();
    (machine, topology)
}

#[test]
fn a_bad_list_says_what_is_accepted() {
    let message = |list| Machine::new(list).unwrap_err().to_string();
    assert!(targets().all(|target| message("gfx803").contains(target)));
    assert!(message("").contains("known targets"));
    for list in
        ["gfx942:tiny", "gfx942:vram=1", "gfx942:vram=99999999999G", "gfx942:sdma=9", "gfx942:peer=usb"]
    {
        assert!(message(list).contains("small-bar, vram=N[M|G]"), "{list}");
    }
    for list in ["driver=2.0", "driver=1.x", "threads=0", "evict-every=-1", "seed="] {
        assert!(message(list).contains("driver=1.N"), "{list}");
    }
    assert_eq!(Machine::new(&["gfx942"; 65].join(",")).unwrap_err(), ConfigError::TooManyGpus(65));
}

#[test]
fn every_model_accepts_a_queue_of_the_shared_formulas() {
    for target in targets() {
        let client = Client::new(target);
        assert_eq!(client.gpu().gfx.to_string(), target);
        Queue::new(&client).run(&client, marker(0));
    }
}

/// The figures are from sysfs captures of an MI300X, an MI350X, a Radeon 860M and an RX 9070 XT.
#[test]
fn newer_drivers_publish_the_save_area_sizes_of_real_cards() {
    let published =
        |list| Gpu::from_properties(&topology(list).1.nodes[1].properties).unwrap().published_save_area;
    assert_eq!(published("gfx942,driver=1.18"), Some((23_203_840, 12288)));
    assert_eq!(published("gfx950,driver=1.18"), Some((22_687_744, 12288)));
    assert_eq!(published("gfx1152,driver=1.18"), Some((2_789_376, 4096)));
    assert_eq!(published("gfx1201,driver=1.18"), Some((30_699_520, 28672)));
    assert_eq!(published("gfx1201"), None);
}

#[test]
fn options_show_in_the_topology() {
    let (machine, topology) =
        topology("gfx1032:small-bar:vram=512M:sdma=1:no-atomics,gfx942,gfx942,gfx1100:peer=none");
    let links = |node: usize| {
        let links = topology.nodes[node].links(&machine).unwrap();
        links.iter().map(|link| (link.to, link.link_type)).collect::<Vec<_>>()
    };
    let first = &topology.nodes[1];
    assert_eq!(
        first.banks(&machine).unwrap(),
        [Bank { heap_type: HSA_MEM_HEAP_TYPE_FB_PRIVATE, size: 512 << 20 }]
    );
    assert_eq!(first.properties.get("num_sdma_engines"), Some(1));
    assert_ne!(first.links(&machine).unwrap()[0].flags & HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT, 0);
    assert_eq!(links(0), [(2, 2), (3, 2), (4, 2)]);
    assert_eq!(links(1), [(0, 2), (2, 2), (3, 2)]);
    assert_eq!(links(2), [(0, 2), (3, HSA_IOLINK_TYPE_XGMI)]);
    assert_eq!(links(4), [(0, 2)]);
}

#[test]
fn each_way_of_having_no_gpu_has_its_errno() {
    let open = |list, file| Machine::new(list).unwrap().open(file).unwrap_err();
    assert_eq!(open("no-driver", DeviceFile::Kfd), Errno::ENOENT);
    assert_eq!(open("gfx1100,no-access", DeviceFile::Kfd), Errno::EACCES);
    assert_eq!(open("gfx1100:no-access", DeviceFile::Render(128)), Errno::EACCES);
    assert_eq!(open("gfx1100:denied", DeviceFile::Render(128)), Errno::EPERM);
    assert_eq!(open("no-gpu", DeviceFile::Render(128)), Errno::ENOENT);
    assert!(Topology::read(&Machine::new("no-driver").unwrap()).is_err());
    assert_eq!(topology("no-gpu").1.gpus().count(), 0);
    assert_eq!(topology("gfx1100:denied,gfx942").1.denied, [1]);
    assert_eq!(Client::new("gfx1100:denied,gfx942").kfd.apertures(2).unwrap().len(), 1);
}

#[test]
fn a_launch_is_counted_and_makes_no_call() {
    let bench = Bench::new("gfx1100");
    let packet = bench.packet("store", 1);
    let before = bench.client.machine.counters();
    bench.queue.submit(packet);
    wait_until(|| bench.client.machine.counters().wave_instructions > 0);
    let after = bench.client.machine.counters();
    assert_eq!(after.system_calls(), before.system_calls());
    assert_eq!((after.doorbells, after.packets, after.dispatches, after.live_queues), (1, 1, 1, 1));
    assert_eq!((after.acquire_fences, after.release_fences), ([0, 0, 1], [0, 0, 1]));
    assert_eq!(after.ioctls_of::<kfd_ioctl_alloc_memory_of_gpu_args>(), after.live_buffers);
}

#[derive(Clone, Default)]
struct Sink(Arc<Mutex<Vec<u8>>>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn the_recording_has_what_the_firmware_was_given() {
    let sink = Sink::default();
    let bench =
        Bench::on(Client::build("gfx942".parse::<Builder>().unwrap().record(sink.clone())), |plan| plan);
    bench.run(bench.packet("store", 1));
    let text = String::from_utf8(sink.0.lock().unwrap().clone()).unwrap();
    let lines: Vec<serde_json::Value> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let find = |key: &str, value: &str| lines.iter().find(|line| line[key] == value).unwrap();
    assert_eq!(find("role", "ring")["flags"], SHARED);
    assert_eq!(find("kind", "save-area")["headers"].as_array().unwrap().len(), 8);
    assert_eq!(find("kind", "packet")["words"][0], 0x1_1502);
    assert_eq!(find("kind", "doorbell")["value"], 0);
}

#[test]
fn dropping_a_machine_ends_an_endless_kernel_and_its_threads() {
    let witness = Arc::new(());
    let held = Arc::clone(&witness);
    let builder = "gfx1100".parse::<Builder>().unwrap().on_violation(move |_| drop(Arc::clone(&held)));
    let bench = Bench::on(Client::build(builder), |plan| plan);
    bench.start_spinning(bench.packet("spin", 0));
    drop(bench);
    assert_eq!(Arc::strong_count(&witness), 1, "a thread still holds the machine");
}

#[test]
fn a_forked_child_gets_ebadf_and_has_no_doorbells() {
    let bench = Bench::new("gfx1100");
    // SAFETY: the child takes no lock and allocates nothing before it exits.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            let refused = bench.client.kfd.version().is_err_and(|error| error.errno == Errno::EBADF);
            let unmapped =
                libc::msync((bench.queue.doorbell.address & !0xFFF) as _, 4096, libc::MS_ASYNC) != 0;
            libc::_exit((refused && unmapped).into());
        }
        let mut status = 0;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert!(libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == 1);
    bench.run(marker(0));
}

#[test]
fn a_session_has_the_files_and_collects_violations() {
    let folder = tempfile::tempdir().unwrap();
    let session = Session::create(folder.path(), "gfx1032:small-bar", None).unwrap();
    let on_disk = Directory::new(session.stand_in("/sys/class/kfd/kfd/topology".as_ref()));
    let client = Client::around(session.machine().unwrap()).bind();
    assert_eq!(
        on_disk.read("nodes/1/properties").unwrap(),
        client.machine.read("nodes/1/properties").unwrap()
    );
    client.map_to_cpu(client.buffer(4096, VRAM), client.renders[0].fd()).unwrap();
    let violations = session.violations().unwrap();
    assert!(
        matches!(&violations[..], [line] if line.contains(Rule::HiddenVramMapped.name())),
        "{violations:?}"
    );
}

#[test]
fn the_chosen_call_fails_once_and_has_no_effect() {
    let client = Client::bound("gfx1100");
    client.machine.fail_call(1, Errno::ENOMEM);
    assert_eq!(client.allocate(4096, GTT).unwrap_err(), Errno::ENOMEM);
    client.allocate(4096, GTT).unwrap();
    assert_eq!((client.machine.counters().host_bytes, client.machine.cancel_failure()), (4096, false));
    client.machine.fail_call(1, Errno::EINTR);
    client.kfd.version().unwrap();
    assert!(client.machine.cancel_failure());
}

#[test]
fn a_reset_ends_a_kernel_and_is_no_violation() {
    let bench = Bench::new("gfx1100");
    let done = bench.start_spinning(bench.packet("spin", 0));
    bench.client.machine.reset_gpu(0);
    bench.out.write(0, 1u32);
    assert_eq!(
        bench.client.await_event(bench.client.reset_event).hw_exception_data().gpu_id,
        bench.client.id
    );
    pause();
    assert_eq!((done.value(), bench.client.machine.violations()), (1, vec![]));
}

#[test]
fn skipped_kernels_complete_without_running() {
    let bench = Bench::on(Client::build("gfx1100".parse::<Builder>().unwrap().skip_kernels()), |plan| plan);
    bench.run(bench.packet("spin", 0));
    assert_eq!((bench.out.read::<u32>(4), bench.client.machine.counters().dispatches), (0, 1));
}
