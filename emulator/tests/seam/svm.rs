//! Shared virtual memory. What is expected comes from `kfd_svm.c`.

use kfd_sys::ioctl::*;
use kfd_sys::save_area::SaveArea;
use kfd_sys::{Errno, Os};

use crate::client::*;
use crate::queue::{Bench, Plan};
use crate::sdma::{Sdma, command, complete};

const PAGE: u64 = 4096;

fn set(client: &Client, address: u64, size: u64, attributes: &[[u32; 2]]) -> Result<(), Errno> {
    unsafe { client.kfd.set_svm_attributes(address, size, attributes) }.map_err(|error| error.errno)
}

fn grant(client: &Client, address: u64, size: u64) -> Result<(), Errno> {
    set(client, address, size, &[[KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE, client.id]])
}

fn get(client: &Client, address: u64, size: u64, question: [u32; 2]) -> [u32; 2] {
    let mut args = [address, size, 1 << 32 | u64::from(KFD_IOCTL_SVM_OP_GET_ATTR), bytemuck::cast(question)];
    unsafe { client.machine.ioctl(client.kfd.fd(), AMDKFD_IOC_SVM + (8 << 16), args.as_mut_ptr().cast()) }
        .unwrap();
    bytemuck::cast(args[3])
}

/// Has the GPU store 7, and gives the signal that follows.
fn store(client: &Client, sdma: &Sdma, address: u64) -> Buffer {
    let done = client.signal(1);
    sdma.submit(&[&command(5, address, &[7]), &complete(done)]);
    done
}

#[test]
fn a_range_is_mapped_at_the_cpus_address_until_the_cpu_unmaps_it() {
    let client = Client::new("gfx1100");
    let (start, sdma) = (client.reserve(5 * PAGE), Sdma::new(&client));
    grant(&client, start, 3 * PAGE).unwrap();
    grant(&client, start + 2 * PAGE, 3 * PAGE).unwrap();
    set(&client, start, 5 * PAGE, &[[KFD_IOCTL_SVM_ATTR_NO_ACCESS, client.id]]).unwrap();
    client.mmap(start + PAGE, PAGE, libc::PROT_READ | libc::PROT_WRITE, -1, 0).unwrap();
    assert_eq!(client.machine.counters().shared_bytes, 4 * PAGE);
    for address in [0, 2, 3, 4].map(|page| start + page * PAGE + 8) {
        client.await_value(store(&client, &sdma, address), 0);
        assert_eq!(unsafe { (address as *const u32).read_volatile() }, 7);
    }
    store(&client, &sdma, start + PAGE);
    assert_eq!(client.await_fault(), (start + PAGE, UNMAPPED_STORE));
}

#[test]
fn a_gpu_without_access_faults_and_one_cannot_write_read_only_pages() {
    for is_granted in [false, true] {
        let client = Client::new("gfx1100");
        let start = client.mmap(0, PAGE, libc::PROT_READ, -1, 0).unwrap();
        set(&client, start, PAGE, &[[KFD_IOCTL_SVM_ATTR_SET_FLAGS, KFD_IOCTL_SVM_FLAG_COHERENT]]).unwrap();
        is_granted.then(|| grant(&client, start, PAGE).unwrap());
        store(&client, &Sdma::new(&client), start);
        assert_eq!(client.await_fault(), (start, [(!is_granted).into(), 1, 0]));
    }
}

#[test]
fn bad_ranges_and_attributes_are_refused() {
    let client = Client::new("gfx942");
    let (start, buffer) = (client.reserve(2 * PAGE), client.page());
    for (address, size) in [(0, PAGE), (start, 0), (start + 8, PAGE), (start, 100)] {
        assert_eq!(grant(&client, address, size), Err(Errno::EINVAL));
    }
    let flags_alone = [[KFD_IOCTL_SVM_ATTR_SET_FLAGS, KFD_IOCTL_SVM_FLAG_COHERENT]];
    assert_eq!(set(&client, PAGE, PAGE, &flags_alone), Err(Errno::EFAULT));
    assert_eq!(grant(&client, PAGE, PAGE), Err(Errno::EFAULT));
    for attribute in [[8, 0], [KFD_IOCTL_SVM_ATTR_ACCESS, 0], [KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, u32::MAX]] {
        assert_eq!(set(&client, start, PAGE, &[attribute]), Err(Errno::EINVAL));
    }
    assert_eq!(grant(&client, buffer.address, PAGE), Err(Errno::EADDRINUSE));
    grant(&client, start + PAGE, PAGE).unwrap();
    assert_eq!(client.allocate_at(client.id, start, 2 * PAGE, SHARED).unwrap_err(), Errno::EADDRINUSE);

    let without = Client::new("gfx942,no-svm");
    assert_eq!(grant(&without, without.reserve(PAGE), PAGE), Err(Errno::EPERM));
    assert_eq!([&client, &without].map(|each| each.gpu().capability >> 27 & 1), [1, 0]);
}

#[test]
fn a_question_gets_what_all_the_pages_agree_on() {
    let client = Client::new("gfx90a");
    let (start, id) = (client.reserve(2 * PAGE), client.id);
    let ask = |pages, r#type, value| get(&client, start, pages * PAGE, [r#type, value]);
    assert_eq!(ask(2, KFD_IOCTL_SVM_ATTR_ACCESS, id), [KFD_IOCTL_SVM_ATTR_NO_ACCESS, id]);
    assert_eq!(ask(2, KFD_IOCTL_SVM_ATTR_SET_FLAGS, 0)[1], 3);
    grant(&client, start, 2 * PAGE).unwrap();
    let changes = [
        [KFD_IOCTL_SVM_ATTR_PREFERRED_LOC, id],
        [KFD_IOCTL_SVM_ATTR_CLR_FLAGS, KFD_IOCTL_SVM_FLAG_COHERENT],
        [KFD_IOCTL_SVM_ATTR_GRANULARITY, 4],
    ];
    set(&client, start, PAGE, &changes).unwrap();
    assert_eq!(ask(2, KFD_IOCTL_SVM_ATTR_ACCESS, id), [KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE, id]);
    assert_eq!([1, 2].map(|pages| ask(pages, KFD_IOCTL_SVM_ATTR_PREFERRED_LOC, 0)[1]), [id, u32::MAX]);
    assert_eq!(
        [KFD_IOCTL_SVM_ATTR_SET_FLAGS, KFD_IOCTL_SVM_ATTR_CLR_FLAGS].map(|kind| ask(2, kind, 0)[1]),
        [1, !3]
    );
    assert_eq!(ask(2, KFD_IOCTL_SVM_ATTR_GRANULARITY, 0)[1], 4);
}

#[test]
fn only_a_save_area_that_is_always_mapped_can_be_shared_memory() {
    let client = Client::new("gfx1100");
    let sizes = SaveArea::for_gpu(client.gpu());
    let (size, area) = (sizes.mapping_size(), client.reserve(sizes.mapping_size()));
    let plan = || {
        let mut plan = Plan::new(&client);
        unsafe { (area as *mut [u32; 10]).write(plan.save_area.read(0)) };
        plan.args.ctx_save_restore_address = area;
        plan
    };
    grant(&client, area, size).unwrap();
    assert_eq!(plan().create(&client).err(), Some(Errno::EINVAL));
    set(&client, area, size, &[[KFD_IOCTL_SVM_ATTR_SET_FLAGS, KFD_IOCTL_SVM_FLAG_GPU_ALWAYS_MAPPED]])
        .unwrap();
    plan().create(&client).unwrap();
    assert_eq!(client.machine.violations(), []);
}

fn retrying(list: &str) -> Bench {
    let client = Client::new(list);
    client.kfd.set_xnack(true).unwrap();
    Bench::on(client, |plan| plan)
}

#[test]
fn with_xnack_a_kernel_and_a_copy_engine_reach_memory_that_was_never_registered() {
    const ITEMS: u32 = 1 << 12;
    for target in ["gfx90a", "gfx942"] {
        let bench = retrying(target);
        let client = &bench.client;
        // One wave's accesses lie on both sides of a multiple of 2 MiB, and so fault twice.
        let edge = |start: u64| (start + (1 << 20)).next_multiple_of(2 << 20) - 128;
        let [source, target, word] = [(); 3].map(|()| edge(client.reserve(6 << 20)));
        let numbers: Vec<u32> = (0..ITEMS).collect();
        unsafe { (source as *mut u32).copy_from(numbers.as_ptr(), numbers.len()) };
        bench.run(bench.kernels.packet("copy", ITEMS / 64, client.page(), [target, source]));
        assert_eq!(unsafe { std::slice::from_raw_parts(target as *const u32, numbers.len()) }, numbers);
        assert!(client.machine.counters().served_faults >= 4);
        client.await_value(store(client, &Sdma::new(client), word), 0);
        assert_eq!(unsafe { (word as *const u32).read_volatile() }, 7);
    }
}

#[test]
fn with_xnack_what_the_cpu_or_the_attributes_forbid_still_faults() {
    for (protection, is_denied) in
        [(libc::PROT_NONE, false), (libc::PROT_READ, false), (libc::PROT_READ | libc::PROT_WRITE, true)]
    {
        let bench = retrying("gfx942");
        let start = bench.client.mmap(0, PAGE, protection, -1, 0).unwrap();
        if is_denied {
            set(&bench.client, start, PAGE, &[[KFD_IOCTL_SVM_ATTR_NO_ACCESS, bench.client.id]]).unwrap();
        }
        bench.queue.submit(bench.kernels.packet("store", 1, bench.client.page(), [start, 1]));
        assert_eq!(bench.client.await_fault().0, start);
    }
    let bench = retrying("gfx942");
    let unmapped = bench.client.buffer(PAGE, GTT);
    unsafe { bench.client.kfd.unmap(unmapped.handle, bench.client.id) }.unwrap();
    bench.queue.submit(bench.kernels.packet("store", 1, bench.client.page(), [unmapped.address, 1]));
    assert_eq!(bench.client.await_fault(), (unmapped.address, UNMAPPED_STORE));
}
