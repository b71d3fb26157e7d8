//! Allocating, mapping and freeing buffers.

use std::os::fd::{FromRawFd, OwnedFd};

use aqlrt_emulator::Rule;
use kfd_sys::ioctl::*;
use kfd_sys::{DeviceFile, Errno, OpenFile};

use crate::client::*;
use crate::queue::Bench;

fn map(client: &Client, buffer: Buffer, gpu: usize) -> Result<(), Errno> {
    client.kfd.map(buffer.handle, client.gpus[gpu].0).map_err(|error| error.errno)
}

#[test]
fn bad_allocations_are_refused() {
    let client = Client::bound("gfx1100");
    let refusal = |address, size, flags| client.allocate_at(client.id, address, size, flags).unwrap_err();
    let (address, inaccessible) =
        (client.reserve(0x4000), client.mmap(0, 4096, libc::PROT_READ, -1, 0).unwrap());
    assert_eq!(refusal(address, 0, GTT), Errno::EINVAL);
    assert_eq!(refusal(address, u64::MAX, GTT), Errno::EINVAL);
    assert_eq!(refusal(address, 4096, AllocFlags::WRITABLE.bits()), Errno::EINVAL);
    assert_eq!(refusal(address, 4096, AllocFlags::DOORBELL.bits()), Errno::EINVAL);
    assert_eq!(refusal(address, 8192, AllocFlags::MMIO_REMAP.bits()), Errno::EINVAL);
    assert_eq!(refusal(0, 4096, SHARED), Errno::EINVAL);
    assert_eq!(refusal(0x1000, 4096, SHARED), Errno::EFAULT);
    assert_eq!(refusal(inaccessible, 4096, SHARED), Errno::EFAULT);
    assert_eq!(client.allocate_at(1, address, 4096, GTT).unwrap_err(), Errno::EINVAL);
}

#[test]
fn a_bad_address_passes_allocation_and_fails_at_the_map() {
    let client = Client::bound("gfx1100");
    let taken = client.buffer(8192, VRAM).address;
    for address in [0, taken + 8192 + 8, 1 << 47, u64::MAX - 4095, taken + 4096, taken - 4096] {
        let buffer = client.allocate_at(client.id, address, 8192, VRAM).unwrap();
        assert_eq!(map(&client, buffer, 0), Err(Errno::EINVAL), "{address:#x}");
    }
}

#[test]
fn vram_runs_out_and_comes_back() {
    let client = Client::bound("gfx1100:vram=64M");
    let available = client.kfd.available_memory(client.id).unwrap();
    assert_eq!(available, 56 << 20);
    let all = client.allocate(available, VRAM).unwrap();
    assert_eq!(client.allocate(4096, VRAM).unwrap_err(), Errno::ENOMEM);
    unsafe { client.kfd.free(all.handle) }.unwrap();
    assert_eq!(client.allocate(4096, VRAM).unwrap().handle, all.handle);
    assert_eq!(client.kfd.available_memory(client.id).unwrap(), 54 << 20);
}

#[test]
fn a_huge_buffer_has_only_the_pages_that_were_touched() {
    const SIZE: u64 = 190 << 30;
    let client = Client::bound("gfx942");
    let buffer = client.allocate_at(client.id, 0x1000_0000_0000, SIZE, PUBLIC_VRAM).unwrap();
    let address = client
        .mmap(0, SIZE, libc::PROT_READ | libc::PROT_WRITE, client.renders[0].fd(), buffer.offset)
        .unwrap();
    Buffer { address, ..buffer }.write(SIZE - 8, 1u64);
    let mut resident = vec![0u8; (1 << 30) / 4096];
    // SAFETY: the range is the buffer's last GiB, and the vector has a byte for each of its pages.
    let status = unsafe { libc::mincore((address + SIZE - (1 << 30)) as _, 1 << 30, resident.as_mut_ptr()) };
    assert_eq!(status, 0);
    assert!((1..=512).contains(&resident.iter().filter(|&&page| page & 1 != 0).count()));
}

#[test]
fn release_goes_unmap_then_free() {
    let client = Client::bound("gfx1100");
    let buffer = client.buffer(4096, GTT);
    let unmap = || unsafe { client.kfd.unmap(buffer.handle, client.id) }.map_err(|error| error.errno);
    let free = || unsafe { client.kfd.free(buffer.handle) }.map_err(|error| error.errno);
    assert_eq!(map(&client, buffer, 0), Ok(()));
    assert_eq!([free(), unmap(), unmap()], [Err(Errno::EBUSY), Ok(()), Err(Errno::EINVAL)]);
    buffer.write(0, 5u32);
    assert_eq!([free(), free(), unmap()], [Ok(()), Err(Errno::EINVAL), Err(Errno::ENOMEM)]);
    assert_eq!(map(&client, buffer, 0), Err(Errno::ENOMEM));
    assert_eq!(buffer.read::<u32>(0), 5, "the CPU's mapping keeps the pages");
}

#[test]
fn a_failed_map_reports_its_progress_and_keeps_it() {
    let client = Client::bound("gfx1100,gfx942");
    let (buffer, ids) = (client.allocate(4096, GTT).unwrap(), [client.gpus[1].0, 1, client.id]);
    let mut args = kfd_ioctl_map_memory_to_gpu_args {
        handle: buffer.handle,
        device_ids_array_ptr: ids.as_ptr() as u64,
        n_devices: 3,
        n_success: 0,
    };
    assert_eq!(client.call(kfd_ioctl_map_memory_to_gpu_args { n_devices: 0, ..args }), Err(Errno::EINVAL));
    assert_eq!(client.call(kfd_ioctl_map_memory_to_gpu_args { n_success: 4, ..args }), Err(Errno::EINVAL));
    // SAFETY: the struct and its array are valid.
    let result = unsafe {
        client.kfd.os().ioctl(client.kfd.fd(), AMDKFD_IOC_MAP_MEMORY_TO_GPU, (&raw mut args).cast())
    };
    assert_eq!((result, args.n_success), (Err(Errno::EINVAL), 1));
    assert_eq!(unsafe { client.kfd.free(buffer.handle) }.unwrap_err().errno, Errno::EBUSY);
}

#[test]
fn peer_vram_needs_a_link() {
    let cases = [
        ("gfx1100,gfx1032", Ok(())),
        ("gfx942:small-bar,gfx942", Ok(())),
        ("gfx1100:small-bar,gfx1032", Err(Errno::EINVAL)),
        ("gfx1100,gfx1032:peer=none", Err(Errno::EINVAL)),
    ];
    for (list, expected) in cases {
        let client = Client::bound(list);
        assert_eq!(map(&client, client.buffer(4096, VRAM), 1), expected, "{list}");
        assert_eq!(map(&client, client.buffer(4096, GTT), 1), Ok(()), "{list}");
    }
}

#[test]
fn only_the_acquired_render_file_maps_a_buffer() {
    let client = Client::bound("gfx1100");
    let (buffer, fd) = (client.allocate(4096, GTT).unwrap(), client.renders[0].fd());
    let other = OpenFile::open(client.kfd.os(), DeviceFile::Render(128)).unwrap();
    assert_eq!(client.map_to_cpu(buffer, other.fd()), Err(Errno::EACCES));
    assert_eq!(client.mmap(0, 8192, libc::PROT_READ, fd, buffer.offset), Err(Errno::EINVAL));
    assert_eq!(client.mmap(0, 4096, libc::PROT_READ, fd, 0), Err(Errno::EINVAL));
    assert_eq!(client.map_to_cpu(client.page(), fd), Err(Errno::EPERM));
    let doorbells = 3 << 62 | u64::from(client.id) << 46;
    assert_eq!(client.mmap(0, 4096, libc::PROT_WRITE, client.kfd.fd(), doorbells), Err(Errno::EINVAL));
    assert_eq!(client.mmap(0, 8192, libc::PROT_WRITE, client.kfd.fd(), 3 << 62), Err(Errno::ENODEV));
}

#[test]
fn a_small_bar_hides_vram() {
    let client = Client::new("gfx1032:small-bar");
    assert_eq!(client.allocate(4096, PUBLIC_VRAM).unwrap_err(), Errno::EINVAL);
    let (buffer, fd) = (client.buffer(4096, VRAM), client.renders[0].fd());
    client.mmap(buffer.address, 4096, libc::PROT_NONE, fd, buffer.offset).unwrap();
    assert_eq!(client.machine.violations(), []);
    client.map_to_cpu(buffer, fd).unwrap();
    client.await_violation(Rule::HiddenVramMapped);
}

#[test]
fn a_violation_before_the_reset_event_exists_still_fires_it() {
    let client = Client::bound("gfx1100");
    client.allocate(8192, GTT | AllocFlags::AQL_QUEUE_MEM.bits()).unwrap();
    client.with_events().await_violation(Rule::NotEmulated);
}

#[test]
fn a_dmabuf_shares_a_buffer_with_another_machine_and_outlives_its_owner() {
    let exporter = Client::bound("gfx1100");
    let export = |buffer: Buffer| {
        exporter.call(kfd_ioctl_export_dmabuf_args {
            handle: buffer.handle,
            flags: libc::O_CLOEXEC as u32,
            dmabuf_fd: 0,
        })
    };
    assert_eq!(export(exporter.page()), Err(Errno::EPERM));
    let original = exporter.buffer(8192, without(PUBLIC_VRAM, AllocFlags::WRITABLE));
    original.write(4096, 41u32);
    let dmabuf_fd = export(original).unwrap().dmabuf_fd;
    // SAFETY: the driver has just made the descriptor for this caller.
    let _file = unsafe { OwnedFd::from_raw_fd(dmabuf_fd as i32) };

    let bench = Bench::new("gfx1100");
    let (client, vram_before) = (&bench.client, bench.client.machine.counters().vram_bytes);
    let describe =
        |dmabuf_fd| client.call(kfd_ioctl_get_dmabuf_info_args { dmabuf_fd, ..Default::default() });
    let info = describe(dmabuf_fd).unwrap();
    assert_eq!((info.size, info.gpu_id, info.flags), (8192, client.id, 0x2000_0001));
    assert_eq!(
        [describe(client.kfd.fd() as u32), describe(u32::MAX)],
        [Err(Errno::EINVAL), Err(Errno::EBADF)]
    );
    let va_addr = client.reserve(8192);
    let import = client
        .call(kfd_ioctl_import_dmabuf_args { va_addr, handle: 0, gpu_id: client.id, dmabuf_fd })
        .unwrap();
    client.kfd.map(import.handle, client.id).unwrap();
    assert_eq!(client.machine.counters().vram_bytes, vram_before);

    bench.run(bench.kernels.packet("store", 1, client.page(), [va_addr, 7]));
    assert_eq!(original.read::<u32>(0), 7);
    drop(exporter);
    bench.run(bench.packet("copy", va_addr + 4096));
    assert_eq!(bench.out.read::<u32>(0), 41);
}
