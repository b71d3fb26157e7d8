//! Finding and opening GPUs, and each reason why that can fail.

use std::sync::Arc;

use aqlrt::software::Machine;
use aqlrt::*;
use kfd_sys::topology::TopologyFiles;
use kfd_sys::{DeviceFile, Errno, Mmap, Os};

use crate::rig::*;

fn open(list: &str) -> Result<Device> {
    System::emulated(list)?.device(0)
}

#[test]
fn no_driver_no_permission_an_old_driver_and_no_gpu_are_different_errors() {
    stays_in_software("it needs machines that are set up for it");
    assert!(matches!(open("no-driver"), Err(Error::NoDriver)));
    assert!(matches!(open("no-gpu"), Err(Error::NoGpu)));
    assert!(matches!(open("gfx1100,driver=1.5"), Err(Error::DriverTooOld { major: 1, minor: 5 })));
    assert_says(
        open("gfx1100,no-access"),
        "no permission to open /dev/kfd; join its group with `sudo usermod -aG ",
    );
    assert_says(open("gfx1100:no-access"), "no permission to open /dev/dri/renderD128");
    assert_says(open("gfx1100:denied"), "--device /dev/kfd --device /dev/dri");
    assert_says(
        System::emulated("gfx1100").unwrap().device(1),
        "there is no GPU 1: the only usable one has index 0",
    );
    assert_says(open("gfx9999"), "gfx1100");

    let absent = ["no-driver", "no-gpu", "gfx1100,no-access", "gfx1100:denied"]
        .map(|list| open(list).unwrap_err().is_no_gpu());
    assert_eq!(absent, [true, true, false, false]);
}

#[test]
fn a_denied_gpu_takes_no_index_and_listing_makes_no_ioctl() {
    on_machine("gfx90a:denied,gfx1032,gfx1100:no-access", |system, machine| {
        let indices: Vec<_> = system.gpus().unwrap().into_iter().map(|status| status.index).collect();
        assert!(matches!(
            indices[..],
            [Err(Error::NotPassedThrough { .. }), Ok(0), Err(Error::NoPermission { .. })]
        ));
        assert_eq!(machine.counters().ioctls(), 0);
        assert_eq!(system.device(0).unwrap().target().to_string(), "gfx1032");
    });
}

#[test]
fn opening_1_gpu_of_64_costs_the_ioctls_of_1_of_1() {
    stays_in_software("it needs machines that are set up for it");
    let ioctls = |count| {
        let machine = Arc::new(Machine::new(&vec!["gfx942"; count].join(",")).unwrap());
        let _gpu = System::new(machine.clone(), Settings::default()).unwrap().device(count / 2).unwrap();
        let counters = machine.counters();
        counters.ioctls() - counters.ioctls_of::<kfd_sys::ioctl::kfd_ioctl_wait_events_args>()
    };
    assert_eq!(ioctls(64), ioctls(1));
}

#[test]
fn gpus_are_chosen_by_the_visible_list_uuid_or_pci_address() {
    let mut settings = Settings::default();
    settings.visible_devices = Some("2,0".into());
    on_built(Machine::new("gfx90a,gfx1032,gfx1100").unwrap(), settings, |system, _| {
        let [first, second] = [0, 1].map(|index| system.device(index).unwrap());
        assert_eq!([&first, &second].map(|gpu| gpu.target().processor().name()), ["gfx1100", "gfx90a"]);
        assert_says(
            system.gpus().unwrap().remove(1).index,
            "ROCR_VISIBLE_DEVICES: the variable hides this GPU",
        );
        assert_eq!(system.find_device(&second.properties().uuid().unwrap()).unwrap().index(), 1);
        assert_eq!(system.find_device(&first.properties().pci_address()).unwrap().index(), 0);
        assert_says(system.find_device("ff:ff.7"), "there is no GPU \"ff:ff.7\"");
    });
}

#[test]
fn a_device_opens_twice_and_again_after_it_was_dropped() {
    on_machine("gfx1100", |system, machine| {
        for round in 0..3u32 {
            let (first, second) = (system.device(0).unwrap(), system.device(0).unwrap());
            let (mut stream, set) = (second.stream().unwrap(), kernel::<(Out<u32>, u64, u32)>(&first, "set"));
            drop((first, second));
            let mut out = stream.zeros(1).unwrap();
            unsafe { stream.launch(&set, one(), (&mut out, 0, round)) }.unwrap();
            assert_eq!(stream.download(&out).unwrap(), [round]);
            drop((stream, set, out));
            eventually("the queues go with the last handle", || machine.counters().live_queues == 0);
        }
    });
}

#[test]
fn another_runtime_in_the_process_is_named() {
    stays_in_software("it needs machines that are set up for it");
    // With one GPU it holds the address space. With another it still holds the process's one event page.
    for (list, index) in [("gfx1100", 0), ("gfx1100,gfx1100", 1), ("gfx1100,gfx1100,driver=1.12", 1)] {
        let machine = Arc::new(Machine::new(list).unwrap());
        let _other = System::new(machine.clone(), Settings::default()).unwrap().device(0).unwrap();
        assert_says(System::new(machine, Settings::default()).unwrap().device(index), "another GPU runtime");
    }
}

#[test]
fn code_for_a_related_gpu_is_accepted_on_one_handle_only() {
    const GFX1030: &[u8] = include_bytes!("../kernels/tests-gfx1030.hsaco");
    on_machine("gfx1032,gfx1031,gfx1100", |system, _| {
        let gpu = system.device(0).unwrap();
        let accepting = gpu.accepting("gfx1030").unwrap();
        let kernel = accepting
            .load(GFX1030)
            .unwrap()
            .kernel("negative_index")
            .unwrap()
            .typed::<(Out<u32>, i32)>()
            .unwrap();
        let mut stream = gpu.stream().unwrap();
        let mut out = stream.zeros(1).unwrap();
        unsafe { stream.launch(&kernel, one(), (&mut out, -1)) }.unwrap();
        assert_eq!(stream.download(&out).unwrap(), [39]);
        assert_says(gpu.load(GFX1030), "gfx1030");
        assert_says(system.device(1).unwrap().load(GFX1030), "gfx1031");
        assert_says(
            system.device(2).unwrap().accepting("gfx1030"),
            "cannot run on gfx1100; choose from gfx1100, gfx1101",
        );
    });

    let mut settings = Settings::default();
    settings.stand_in = loader::Processor::from_name("gfx1030");
    on_built(Machine::new("gfx1032,gfx1100").unwrap(), settings, |system, _| {
        assert_eq!([0, 1].map(|index| system.device(index).unwrap().load(GFX1030).is_ok()), [true, false]);
    });
}

#[test]
fn only_gfx9_to_gfx12_0_are_supported() {
    let supported = |packed| check_supported(kfd_sys::GfxVersion::from_packed(packed)).is_ok();
    assert_eq!(
        [80003, 90000, 100100, 120001, 120500, 130000].map(supported),
        [false, true, true, true, false, false]
    );
}

/// A machine whose gfx1032s claim to be gfx803s.
struct WithOldCards(Machine);

impl TopologyFiles for WithOldCards {
    fn read(&self, path: &str) -> std::io::Result<String> {
        Ok(self.0.read(path)?.replace("gfx_target_version 100302", "gfx_target_version 80003"))
    }

    fn list(&self, path: &str) -> std::io::Result<Vec<u32>> {
        self.0.list(path)
    }
}

unsafe impl Os for WithOldCards {
    fn open(&self, file: DeviceFile) -> Result<i32, Errno> {
        self.0.open(file)
    }

    unsafe fn close(&self, fd: i32) {
        unsafe { self.0.close(fd) }
    }

    unsafe fn ioctl(&self, fd: i32, request: u32, argument: *mut std::ffi::c_void) -> Result<(), Errno> {
        unsafe { self.0.ioctl(fd, request, argument) }
    }

    unsafe fn mmap(&self, request: Mmap) -> Result<u64, Errno> {
        unsafe { self.0.mmap(request) }
    }

    unsafe fn munmap(&self, address: u64, length: u64) -> Result<(), Errno> {
        unsafe { self.0.munmap(address, length) }
    }

    unsafe fn madvise(&self, address: u64, length: u64, advice: i32) -> Result<(), Errno> {
        unsafe { self.0.madvise(address, length, advice) }
    }
}

#[test]
fn an_unsupported_gpu_is_listed_and_does_not_stop_the_others() {
    stays_in_software("it needs machines that are set up for it");
    let system =
        |list| System::new(Arc::new(WithOldCards(Machine::new(list).unwrap())), Settings::default()).unwrap();
    assert_says(system("gfx1032").device(0), "gfx803 is not supported");
    let mixed = system("gfx1032,gfx1100");
    assert_says(mixed.gpus().unwrap().remove(0).index, "gfx803 is not supported");
    let mut stream = mixed.device(0).unwrap().stream().unwrap();
    let buffer = stream.upload(&[1u8, 2]).unwrap();
    assert_eq!((mixed.device_count().unwrap(), stream.download(&buffer).unwrap()), (1, vec![1, 2]));
}
