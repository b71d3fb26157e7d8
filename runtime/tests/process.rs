//! What belongs to a whole process: the environment, fork and its resources. Each test runs in a child.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::ffi::OsStr;
use std::process::Command;

use aqlrt::hsa::Condition;
use aqlrt::*;

const TESTS: &[u8] = include_bytes!("kernels/tests.bundle");
const ROLE: &str = "AQLRT_TEST_CHILD";

/// Runs `body` in a fresh copy of this test with only the given `AQLRT_` variables. In the parent it returns the
/// child's stdout; the child does not return.
fn in_child(variables: &[(&str, &OsStr)], body: impl FnOnce()) -> String {
    if std::env::var_os(ROLE).is_some() {
        body();
        std::process::exit(77);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env_clear();
    let output = command.env(ROLE, "1").envs(variables.iter().copied()).output().unwrap();
    assert_eq!(output.status.code(), Some(77), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn emulating(list: &str) -> (&str, &OsStr) {
    ("AQLRT_EMULATE", list.as_ref())
}

fn counter(gpu: &Device) -> TypedKernel<(Out<u32>,)> {
    gpu.load(TESTS).unwrap().kernel("count").unwrap().typed().unwrap()
}

fn one() -> Grid {
    Grid::items(1, 1).unwrap()
}

#[test]
fn the_environment_chooses_the_gpus_and_the_code() {
    let variables = [
        emulating("gfx90a,gfx1032"),
        ("ROCR_VISIBLE_DEVICES", "1".as_ref()),
        ("HSA_OVERRIDE_GFX_VERSION", "10.3.0".as_ref()),
    ];
    in_child(&variables, || {
        let gpu = Device::open(0).unwrap();
        let module = gpu.load(include_bytes!("kernels/tests-gfx1030.hsaco")).unwrap();
        assert_eq!([gpu.target(), module.target()].map(|target| target.to_string()), ["gfx1032", "gfx1030"]);
        assert_eq!(Device::count().unwrap(), 1);
        assert!(matches!(Device::open(1), Err(Error::NoSuchGpu { .. })));
        assert_eq!(Device::find(&gpu.properties().pci_address()).unwrap().index(), 0);
    });
}

#[test]
fn a_bad_variable_is_named() {
    in_child(&[emulating("gfx11OO")], || {
        assert!(matches!(Device::open(0), Err(Error::Environment { variable: "AQLRT_EMULATE", .. })));
    });
}

#[test]
fn kernels_print_to_stdout_by_default() {
    let stdout = in_child(&[emulating("gfx1100")], || {
        let gpu = Device::open(0).unwrap();
        let greet = gpu.load(include_bytes!("kernels/printing.bundle")).unwrap().kernel("greet").unwrap();
        let mut stream = gpu.stream().unwrap();
        unsafe { stream.launch(&greet.typed::<(i32, f64)>().unwrap(), one(), (5, 0.25)) }
            .unwrap()
            .wait()
            .unwrap();
    });
    assert!(stdout.contains("item 0 of a message that is longer than one packet: 5 0.250\n"), "{stdout}");
}

#[test]
fn a_trace_has_every_launch_and_copy_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a \"trace\".json");
    in_child(&[emulating("gfx942"), ("AQLRT_TRACE", path.as_ref())], || {
        let gpu = Device::open(0).unwrap();
        let (count, mut stream) = (counter(&gpu), gpu.stream().unwrap());
        let mut total = stream.zeros(1).unwrap();
        let mut batch = stream.batch();
        (0..3).for_each(|_| unsafe { batch.launch(&count, one(), (&mut total,)) }.unwrap());
        drop(batch);
        assert_eq!(stream.download(&total).unwrap(), [3]);
    });
    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let spans: Vec<_> = events.iter().filter(|event| event["ph"] == "X").collect();
    let names: Vec<_> = spans.iter().map(|span| span["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["fill 4 bytes", "count", "count", "count", "copy 4 bytes"]);
    assert!(spans.iter().all(|span| span["tid"] == spans[0]["tid"] && span["dur"].as_f64().unwrap() >= 0.0));
}

#[test]
fn after_a_fork_inherited_handles_fail_and_drop_harmlessly_and_the_parent_goes_on() {
    in_child(&[emulating("gfx1100")], || {
        let gpu = Device::open(0).unwrap();
        let (count, mut stream, mut total) = (counter(&gpu), gpu.stream().unwrap(), gpu.pinned(1).unwrap());
        let (signal, queue, mut raw) =
            (gpu.signal(1).unwrap(), gpu.queue(64).unwrap(), gpu.host_memory(1).unwrap());
        let system = System::current().unwrap();
        let fence = unsafe { stream.launch(&count, one(), (&mut total,)) }.unwrap().clone();
        fence.wait().unwrap();

        let child = unsafe { libc::fork() };
        if child == 0 {
            // A child that hangs must fail the test.
            unsafe { libc::alarm(60) };
            let survived = std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || {
                let own = Device::open(0).unwrap();
                let (mut own_stream, mut own_total) = (own.stream().unwrap(), own.pinned(1).unwrap());
                let results = [
                    system.device(0).map(drop),
                    gpu.stream().map(drop),
                    count.module().kernel("count").map(drop),
                    unsafe { stream.launch(&count, one(), (&mut total,)) }.map(drop),
                    own_stream.fill(&mut total, 0).map(drop),
                    total.read().map(drop),
                    fence.wait(),
                    signal.store(0),
                    signal.wait(Condition::Equal(0), None).map(drop),
                    queue.synchronize(),
                    raw.bytes_mut().map(drop),
                ];
                assert!(results.iter().all(|result| matches!(result, Err(Error::Forked))), "{results:?}");
                drop((system, gpu, count, stream, total, fence, signal, queue, raw));
                unsafe { own_stream.launch(&counter(&own), one(), (&mut own_total,)) }.unwrap();
                assert_eq!(own_total.read().unwrap(), [1]);
            }));
            unsafe { libc::_exit(survived.is_err().into()) };
        }
        let mut status = 0;
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        unsafe { stream.launch(&count, one(), (&mut total,)) }.unwrap();
        assert_eq!(total.read().unwrap(), [2]);
    });
}

#[test]
fn a_software_machine_leaves_no_descriptor_thread_or_mapping_behind() {
    in_child(&[], || {
        let job = || {
            let gpu = Device::emulated("gfx1100").unwrap();
            let (mut stream, mut dma) = (gpu.stream().unwrap(), gpu.copy_stream().unwrap());
            let mut total = dma.zeros(1).unwrap();
            unsafe { stream.launch(&counter(&gpu), one(), (&mut total,)) }.unwrap();
            assert_eq!(stream.download(&total).unwrap(), [1]);
        };
        let entries = |folder| std::fs::read_dir(folder).unwrap().count();
        let gpu_mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().matches("memfd").count();
        let resources = || [entries("/proc/self/fd"), entries("/proc/self/task"), gpu_mappings()];
        let before = resources();
        (0..10).for_each(|_| job());
        // The kernel lists a thread for a moment after it has been joined.
        let settled = (0..5000)
            .any(|_| (std::thread::sleep(std::time::Duration::from_millis(1)), resources() == before).1);
        assert!(settled, "{before:?} became {:?}", resources());
    });
}

#[test]
fn a_limit_of_the_system_is_named_as_such() {
    in_child(&[emulating("gfx1100")], || {
        let gpu = Device::open(0).unwrap();
        let (count, mut stream, mut total) = (counter(&gpu), gpu.stream().unwrap(), gpu.pinned(1).unwrap());
        let refusal = |allocate: fn(&Device, u64) -> Result<hsa::RawMemory>| {
            let blocks: Result<Vec<_>> = (0..10_000).map(|_| allocate(&gpu, 1 << 20)).collect();
            blocks.unwrap_err().to_string()
        };

        // Neighbouring pages of different protection are a mapping each.
        let limit: usize =
            std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
        let (flags, bytes) = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, limit * 4096);
        let pages = unsafe { libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0) };
        for page in (0..limit - 1000).step_by(2) {
            assert_eq!(unsafe { libc::mprotect(pages.add(page * 4096), 4096, libc::PROT_READ) }, 0);
        }
        let message = refusal(Device::host_memory);
        assert!(message.contains("memory mappings") && message.contains("vm.max_map_count"), "{message}");
        unsafe { libc::munmap(pages, bytes) };

        // The software GPU takes a descriptor for each buffer in VRAM.
        assert_eq!(
            unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 1200, rlim_max: 1200 }) },
            0
        );
        let message = refusal(Device::device_memory);
        assert!(message.contains("open files") && message.contains("ulimit -n"), "{message}");

        unsafe { stream.launch(&count, one(), (&mut total,)) }.unwrap();
        assert_eq!(total.read().unwrap(), [1]);
    });
}
