//! The checker, as a Rust test meets it. The judge `check_corpus` has every kind of mistake in every language.

use aqlrt::software::{Allocation, Finding, FindingKind, Machine};
use aqlrt::*;

use crate::rig::*;

const SOURCE: &str = include_str!("../kernels/mistakes.c");

fn mistake<S: Signature>(gpu: &Device, name: &str) -> TypedKernel<S> {
    gpu.load(include_bytes!("../kernels/mistakes.bundle")).unwrap().kernel(name).unwrap().typed().unwrap()
}

/// `FILE:LINE` of the line that ends with a comment.
fn line(comment: &str) -> String {
    let index = SOURCE.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap();
    format!("runtime/tests/kernels/mistakes.c:{}", index + 1)
}

fn lines_of(finding: &Finding) -> Vec<String> {
    let mut lines: Vec<_> = finding.sites.iter().map(|site| site.source()).collect();
    lines.sort();
    lines
}

/// Runs a kernel in groups of 128 on a stream and a buffer of its own.
fn run(gpu: &Device, name: &str, groups: u32, argument: i32) -> Result<Vec<i32>> {
    let (kernel, mut stream) = (mistake::<(Out<i32>, i32)>(gpu, name), gpu.stream()?);
    let mut out = stream.zeros(128)?;
    unsafe { stream.launch(&kernel, Grid::items(128 * groups, 128)?, (&mut out, argument)) }?.wait()?;
    stream.download(&out)
}

fn on_each_checked(options: &str, test: impl Fn(&Device, &Machine)) {
    TARGETS.into_iter().for_each(|target| on_gpu(&format!("{target},check{options}"), &test));
}

#[test]
fn a_finding_is_the_error_of_its_launch_and_spares_other_streams() {
    on_each_checked("", |gpu, machine| {
        for (name, groups, comment, kind) in [
            ("shifted_store", 1, "shifted store", FindingKind::OutOfBounds),
            ("add_up", 64, "plain addition", FindingKind::Race),
            ("reverse", 1, "tile's load", FindingKind::Race),
            ("half_filled", 1, "unset sum", FindingKind::Uninitialised),
        ] {
            let before = machine.findings().len();
            run(gpu, name, groups, 0).unwrap();
            assert_eq!(machine.findings().len(), before);
            let fault = fault(run(gpu, name, groups, 1));
            assert!(matches!(fault.kind, FaultKind::Finding(_)), "{fault:?}");
            assert!(fault.to_string().contains(&line(comment)), "{fault}");
            assert!(machine.findings()[before..].iter().any(|finding| finding.kind == kind));
        }
    });
}

#[test]
fn a_race_has_both_sides_and_its_repeats_are_folded() {
    on_each_checked(",keep-going", |gpu, machine| {
        let races =
            || Vec::from_iter(machine.findings().into_iter().filter(|each| each.kind == FindingKind::Race));
        run(gpu, "reverse", 1, 1).unwrap();
        let [once] = &races()[..] else { panic!("{:?}", races()) };
        assert_eq!(lines_of(once), [line("tile's store"), line("tile's load")]);
        (0..9).for_each(|_| drop(run(gpu, "reverse", 1, 1).unwrap()));
        assert_eq!(races().iter().map(|race| race.count).collect::<Vec<_>>(), [10 * once.count]);
    });
}

#[test]
fn a_view_bounds_a_launch_on_both_sides() {
    for (shift, distance, item) in [(1, 1, 127), (-1, -4, 0)] {
        on_each_checked(",keep-going", |gpu, machine| {
            let (store, mut stream) =
                (mistake::<(Out<i32>, i32)>(gpu, "shifted_store"), gpu.stream().unwrap());
            let (mut whole, grid) = (stream.zeros::<i32>(384).unwrap(), Grid::items(128, 128).unwrap());
            let mut view = whole.slice_mut(128..256).unwrap();
            unsafe { stream.launch(&store, grid, (&mut view, shift)) }.unwrap().wait().unwrap();
            let [finding] = &machine.findings()[..] else { panic!("{:?}", machine.findings()) };
            let Allocation { bytes, distance: found, .. } = finding.allocation.unwrap();
            assert_eq!((finding.kind, bytes, found), (FindingKind::OutOfBounds, 512, distance));
            assert_eq!(finding.sites[0].work_item, [item, 0, 0]);
        });
    }
}

#[test]
fn a_store_through_an_input_is_found() {
    on_each_checked("", |gpu, _| {
        let (store, mut stream) = (mistake::<(In<i32>, i32)>(gpu, "shifted_store"), gpu.stream().unwrap());
        let input = stream.zeros::<i32>(1).unwrap();
        let outcome = unsafe { stream.launch(&store, one(), (&input, 0)) }.unwrap().wait();
        assert_says(outcome, &format!("{}: read-only", line("shifted store")));
    });
}

#[test]
fn a_barrier_that_would_hang_a_card_ends_the_launch() {
    let machine = Machine::builder().gpu(software::Gpu::new("gfx1100").unwrap()).check().keep_going();
    on_built(machine.build().unwrap(), Settings::default(), |system, machine| {
        let gpu = system.device(0).unwrap();
        assert_says(run(&gpu, "flag_after_barrier", 1, 1), &line("unreached barrier"));
        assert_eq!(machine.findings()[0].kind, FindingKind::Barrier);
    });
}

#[test]
fn an_exempt_kernel_has_no_findings() {
    let machine = Machine::builder().gpu(software::Gpu::new("gfx942").unwrap()).check().exempt("add_*");
    on_built(machine.build().unwrap(), Settings::default(), |system, machine| {
        let gpu = system.device(0).unwrap();
        run(&gpu, "add_up", 64, 1).unwrap();
        assert_eq!(machine.findings(), []);
        assert_says(run(&gpu, "reverse", 1, 1), "race");
    });
}

#[test]
fn threads_that_share_buffers_through_streams_have_no_findings() {
    on_gpu("gfx1201,check", |gpu, machine| {
        let (add, grid) = (mistake::<(Out<i32>, i32)>(gpu, "add_up"), Grid::items(1, 1).unwrap());
        let total = std::sync::Mutex::new(gpu.stream().unwrap().zeros::<i32>(1).unwrap());
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let (mut stream, mut copies) = (gpu.stream().unwrap(), gpu.copy_stream().unwrap());
                    for round in 0..100 {
                        // A lone work-item's plain addition races only if the runtime fails to order the launches.
                        unsafe { stream.launch(&add, grid, (&mut *total.lock().unwrap(), 1)) }.unwrap();
                        let mut own = copies.upload(&[round; 2000]).unwrap();
                        unsafe { stream.launch(&add, grid, (&mut own, 1)) }.unwrap();
                        assert_eq!(copies.download(&own).unwrap()[..2], [round + 1, round]);
                    }
                    stream.synchronize().unwrap();
                });
            }
        });
        assert_eq!(gpu.stream().unwrap().download(&*total.lock().unwrap()).unwrap(), [800]);
        assert_eq!(machine.findings(), []);
    });
}

#[test]
fn by_default_a_stray_store_fails_and_spares_the_neighbour() {
    for target in TARGETS {
        on_gpu(target, |gpu, _| {
            let (store, grid) =
                (mistake::<(Out<i32>, i32)>(gpu, "shifted_store"), Grid::items(128, 128).unwrap());
            let (mut keeper, mut stream) = (gpu.stream().unwrap(), gpu.stream().unwrap());
            let [before, mut out, after] = [(); 3].map(|()| keeper.upload(&[-7; 128]).unwrap());
            let outcome = unsafe { stream.launch(&store, grid, (&mut out, 1)) }.unwrap().wait();
            assert_says(outcome.clone(), &format!("{}, in work-item (127, 0, 0)", line("shifted store")));
            assert_says(outcome.clone(), &format!("the store of 4 bytes at {:#x}", out.address() + 512));
            assert_says(outcome, "just past the end of an allocation of 512 bytes");
            assert_eq!([before, after].map(|buffer| keeper.download(&buffer).unwrap()), [[-7; 128]; 2]);
        });
    }
}

#[test]
fn a_store_through_a_freed_empty_buffer_fails() {
    on_gpu("gfx1100", |gpu, machine| {
        let (store, mut stream) = (mistake::<(Address, i32)>(gpu, "shifted_store"), gpu.stream().unwrap());
        let empty = stream.zeros::<i32>(0).unwrap();
        let address = empty.address();
        stream.synchronize().unwrap();
        drop(empty);
        let outcome = unsafe { stream.launch(&store, one(), (Address(address), 0)) }.unwrap().wait();
        assert_says(outcome, "a freed allocation");
        assert_eq!(machine.findings().len(), 1);
    });
}

#[test]
fn a_dropped_growable_buffer_does_not_claim_what_is_later_locked_at_its_address() {
    const PAGE: usize = 4096;
    for len in [0, 2, PAGE] {
        on_gpu("gfx1100", |gpu, machine| {
            let mut stream = gpu.stream().unwrap();
            // Another test's thread may take the addresses first.
            let page = std::iter::repeat_with(|| {
                let mut buffer = gpu.growable::<u32>(1 << 20).unwrap();
                stream.resize(&mut buffer, len).unwrap();
                stream.synchronize().unwrap();
                let address = buffer.address() as *mut libc::c_void;
                drop(buffer);
                gpu.trim().unwrap();
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
                unsafe { libc::mmap(address, PAGE, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) }
            });
            let page = page.take(100).find(|&page| page != libc::MAP_FAILED).unwrap();
            let kind = hsa::MemoryKind::Shared(hsa::Grain::Fine);
            let locked = unsafe { gpu.lock_in_place(page.cast(), PAGE as u64, kind) }.unwrap().unwrap();
            let store = mistake::<(Address, i32)>(gpu, "shifted_store");
            unsafe { stream.launch(&store, one(), (Address(page as u64), 9)) }.unwrap().wait().unwrap();
            assert_eq!((unsafe { *page.cast::<i32>().add(9) }, machine.findings()), (9, vec![]));
            drop(locked);
            unsafe { libc::munmap(page, PAGE) };
        });
    }
}

#[test]
fn traps_faults_and_timeouts_give_the_line_and_the_work_item() {
    for target in TARGETS {
        on_gpu(target, |gpu, _| {
            assert_says(run(gpu, "trap_in_one", 2, 200), &line("trap"));
            assert_says(run(gpu, "trap_in_one", 2, 200), "in work-item (72, 0, 0) of workgroup (1, 0, 0)");

            let (spin, mut stream) = (mistake::<(Out<i32>, i32)>(gpu, "spin"), gpu.stream().unwrap());
            let mut flag = stream.zeros(1).unwrap();
            let grid = Grid::items(128, 128).unwrap();
            let endless = unsafe { stream.launch(&spin, grid, (&mut flag, 1)) }.unwrap().clone();
            let position = format!("{}, in work-item (70, 0, 0)", line("endless loop"));
            eventually("a timeout has a position", || {
                endless.wait_timeout(MOMENT).unwrap_err().to_string().contains(&position)
            });
            stream.cancel().unwrap();

            let far = run(gpu, "shifted_store", 1, 1 << 28);
            assert_says(far, &format!("{}, in work-item (0, 0, 0)", line("shifted store")));
        });
    }
}
