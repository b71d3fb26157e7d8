//! Runs real machine code on the shader core alone. `scripts/interop` judges the instructions' results.

mod gpu;

use aqlrt_shader::{Access, Dispatch, Error, Launch, Progress, TrapHandler, Workgroup};
use gpu::{CODE, DOORBELL, Gpu};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

const FINISHED: Result<Progress, Error> = Ok(Progress::Finished);
const MARK: u32 = 0x600d_c0de;

/// Every family, in each of its wave sizes.
fn gpus() -> impl Iterator<Item = Gpu> {
    let targets = ["gfx1032", "gfx1100", "gfx1201", "gfx900", "gfx90a", "gfx942"];
    let wave64 = targets
        .into_iter()
        .take(3)
        .map(|target| Gpu::load(target, include_bytes!("../kernels/waves64.bundle")));
    targets
        .into_iter()
        .map(|target| Gpu::load(target, include_bytes!("../kernels/waves.bundle")))
        .chain(wave64)
}

/// A dispatch of `kernel` on a buffer that holds `data`, and the buffer's address.
fn prepare(gpu: &mut Gpu, kernel: &str, items: u32, data: &[u32]) -> (Dispatch, u64) {
    let buffer = gpu.map(data);
    (gpu.dispatch(kernel, items, buffer), buffer)
}

/// A dispatch that starts at `words`, which replace a kernel's code.
fn patched(gpu: &mut Gpu, words: &[u32]) -> Dispatch {
    let (mut dispatch, _) = prepare(gpu, "private_array", 64, &[0; 64]);
    dispatch.program.kernarg_preload = 0;
    gpu.write(dispatch.program.entry, words);
    gpu.cache.invalidate();
    dispatch
}

#[test]
fn partial_groups_visit_each_point_of_the_grid_once() {
    for mut gpu in gpus() {
        let (dispatch, buffer) = prepare(&mut gpu, "visit", 105, &[0; 4096]);
        assert_eq!(gpu.run(&Dispatch { group_size: [5, 3, 7], grid_size: [13, 7, 9], ..dispatch }), FINISHED);
        let inside = |point: u32| u32::from(point % 16 < 13 && point / 16 % 16 < 7 && point / 256 < 9);
        assert_eq!(gpu.read(buffer, 4096), (0..4096).map(inside).collect::<Vec<_>>());
    }
}

#[test]
fn barriers_hold_however_the_run_is_cut_up() {
    for mut gpu in gpus() {
        let (dispatch, buffer) = prepare(&mut gpu, "reduce", 1024, &(0..1024).collect::<Vec<_>>());
        let (launch, mut group) = (Launch::new(dispatch, &gpu).unwrap(), Workgroup::default());
        group.start(&launch, [0; 3], 0);
        let mut runs = std::iter::repeat_with(|| group.run(&launch, &gpu, &gpu.cache, 7));
        assert_eq!(runs.find(|progress| *progress != Ok(Progress::Paused)), Some(FINISHED));
        assert_eq!(gpu.read(buffer, 1), [1023 * 1024 / 2]);
    }
}

#[test]
fn waves_share_their_opening_only_as_far_as_they_start_alike() {
    let code: [&[u32]; 11] = [
        &[0x9303_ff02, 0x0005_0014], // s_bfe_u32 s3, s2, 0x50014
        &[0xbe84_187e],              // s_bcnt1_i32_b32 s4, exec_lo
        &[0xf400_0140, 0xf800_0000], // s_load_b32 s5, s[0:1]
        &[0xbf06_a004],              // s_cmp_eq_u32 s4, 32
        &[0xbfa0_0000],              // s_branch 0
        &[0x9805_8005],              // s_cselect_b32 s5, s5, 0
        &[0x3002_0082],              // v_lshlrev_b32 v1, 2, v0
        &[0x4a04_0003],              // v_add_nc_u32 v2, s3, v0
        &[0xd655_0002, 0x0014_0902], // v_add3_u32 v2, v2, s4, s5
        &[0xdc6a_0040, 0x0000_0201], // global_store_b32 v1, v2, s[0:1] offset:64
        &[0xbfb0_0000],              // s_endpgm
    ];
    // The arguments are in s[0:1], and s2 has the workgroup's id or else the wave's number in bits 24:20.
    for (is_numbered, third_scalar) in [(false, 1 << 7), (true, 1 << 10)] {
        let mut gpu = Gpu::load("gfx1100", include_bytes!("../kernels/waves.bundle"));
        let (size, buffer) = ([104, 1, 1], gpu.map(&[1000; 120]));
        let mut dispatch = patched(&mut gpu, &code.concat());
        (dispatch.grid_size, dispatch.group_size, dispatch.kernarg_address) = (size, size, buffer);
        (dispatch.program.properties, dispatch.program.rsrc2) = (1 << 10 | 1 << 3, 2 << 1 | third_scalar);
        let (launch, mut group) = (Launch::new(dispatch, &gpu).unwrap(), Workgroup::default());
        group.start(&launch, [0; 3], 0);
        assert_eq!(group.run(&launch, &gpu, &gpu.cache, 1000), FINISHED);
        let expected =
            |item: u32| item + u32::from(is_numbered) * (item / 32) + if item < 96 { 1032 } else { 8 };
        assert_eq!(gpu.read(buffer + 64, 104), (0..104).map(expected).collect::<Vec<_>>());
        assert_eq!(group.instructions(), 4 * code.len() as u64);
    }
}

#[test]
fn a_wave_can_spin_on_a_later_one() {
    for mut gpu in gpus() {
        let (dispatch, _) = prepare(&mut gpu, "spin", 256, &[0]);
        assert_eq!(gpu.run(&dispatch), FINISHED);
    }
}

#[test]
fn an_endless_kernel_comes_back_at_its_budget() {
    for mut gpu in gpus() {
        let (dispatch, _) = prepare(&mut gpu, "spin", 128, &[0]);
        let (launch, mut group) = (Launch::new(dispatch, &gpu).unwrap(), Workgroup::default());
        group.start(&launch, [0; 3], 0);
        assert_eq!(group.run(&launch, &gpu, &gpu.cache, 10_000), Ok(Progress::Paused));
        assert!((10_000..10_256).contains(&group.instructions()));
    }
}

#[test]
fn atomics_from_several_threads_lose_nothing() {
    for mut gpu in gpus() {
        let (dispatch, buffer) = prepare(&mut gpu, "add", 1000, &[0, 7]);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_eq!(gpu.run(&dispatch), FINISHED));
            }
        });
        assert_eq!(gpu.read(buffer, 2), [4 * 100 * (999 * 1000 / 2), 7]);
    }
}

#[test]
fn page_faults_give_the_address_and_the_access() {
    for mut gpu in gpus() {
        let fault = |gpu: &Gpu, dispatch: &Dispatch| match gpu.run(dispatch) {
            Err(Error::PageFault { address, access, mapped, .. }) => (address, access, mapped),
            other => panic!("{other:?}"),
        };
        let (mut dispatch, buffer) = prepare(&mut gpu, "mark", 64, &[0; 40]);
        assert_eq!(fault(&gpu, &dispatch), (buffer + 160, Access::Write, false));
        (dispatch.program.entry, dispatch.program.kernarg_preload) = (buffer, 0);
        assert_eq!(fault(&gpu, &dispatch), (buffer, Access::Execute, true));
        let [read_only, null] =
            [("mark", CODE), ("spin", 0)].map(|(name, pointer)| gpu.dispatch(name, 1, pointer));
        assert_eq!(fault(&gpu, &read_only), (CODE, Access::Write, true));
        assert_eq!(fault(&gpu, &null), (0, Access::Read, false));
    }
}

#[test]
fn code_is_stale_until_the_cache_is_invalidated() {
    for mut gpu in gpus() {
        let (dispatch, buffer) = prepare(&mut gpu, "mark", 1, &[0]);
        let (launch, mut group) = (Launch::new(dispatch.clone(), &gpu).unwrap(), Workgroup::default());
        let mut mark = || {
            group.start(&launch, [0; 3], 0);
            assert_eq!(group.run(&launch, &gpu, &gpu.cache, 1000), FINISHED);
            gpu.read(buffer, 1)[0]
        };
        assert_eq!(mark(), MARK);
        let literal = (dispatch.program.entry..).step_by(4).find(|&address| gpu.read(address, 1) == [MARK]);
        gpu.write(literal.unwrap(), &[5]);
        assert_eq!(mark(), MARK);
        gpu.cache.invalidate();
        assert_eq!(mark(), 5);
    }
}

#[test]
fn an_unknown_instruction_is_an_error_with_its_address_and_bytes() {
    for mut gpu in gpus() {
        let dispatch = patched(&mut gpu, &[0xbf80_0000, 0xbfff_0000]);
        let (pc, bytes) = (dispatch.program.entry + 4, vec![0, 0, 0xff, 0xbf]);
        assert_eq!(gpu.run(&dispatch), Err(Error::UnknownInstruction { pc, bytes, mnemonic: "unknown" }));
    }
}

#[test]
fn a_trap_enters_the_handler_or_is_stepped_over() {
    for mut gpu in gpus() {
        let handler = TrapHandler { code: gpu.dispatch("handler", 1, 0).program.entry, data: Some(1 << 20) };
        // The waves of gfx11.0 are privileged, so `s_trap` does nothing there.
        let can_trap = gpu.dispatch("abort", 1, 0).gfx_target_version != 110000;
        for trap_handler in [None, Some(handler)] {
            let (dispatch, buffer) = prepare(&mut gpu, "abort", 1, &[0, 0]);
            assert_eq!(gpu.run(&Dispatch { trap_handler, ..dispatch }), FINISHED);
            assert_eq!(gpu.read(buffer, 2), [1, 1]);
        }
        assert_eq!(
            *gpu.interrupts.lock().unwrap(),
            Vec::from_iter(can_trap.then_some(1 << 20 | 2 << 10 | DOORBELL))
        );
    }
}

#[test]
fn an_exception_with_no_handler_halts_silently() {
    for mut gpu in gpus() {
        let misaligned = gpu.map(&[0; 2]) + 2;
        for (kernel, pointer) in [("mark", 1 << 60), ("add", misaligned)] {
            let dispatch = gpu.dispatch(kernel, 1, pointer);
            assert_eq!(gpu.run(&dispatch), Ok(Progress::Halted));
        }
        assert!(gpu.interrupts.lock().unwrap().is_empty());
    }
}

#[test]
fn each_lane_has_its_own_scratch_and_may_not_leave_it() {
    for mut gpu in gpus() {
        let indices: Vec<_> = (0..200).map(|item| item % 16).collect();
        let (dispatch, buffer) = prepare(&mut gpu, "private_array", 200, &indices);
        assert_eq!(gpu.run(&dispatch), FINISHED);
        assert_eq!(gpu.read(buffer, 200), (100..300).collect::<Vec<_>>());
        gpu.write(buffer, &[&[40], &indices[1..]].concat());
        assert!(matches!(gpu.run(&dispatch), Err(Error::Violation { .. })));
    }
}

#[test]
fn lds_does_not_start_as_zero() {
    for mut gpu in gpus() {
        let (dispatch, buffer) = prepare(&mut gpu, "uninitialised", 1, &[0]);
        assert_eq!(gpu.run(&dispatch), FINISHED);
        assert!(f32::from_bits(gpu.read(buffer, 1)[0]).is_nan());
    }
}

#[test]
fn impossible_dispatches_are_refused() {
    let mut gpu = gpus().next().unwrap();
    let good = gpu.dispatch("mark", 1, 0);
    for group_size in [[0, 1, 1], [1025, 1, 1], [u32::MAX; 3]] {
        assert!(matches!(gpu.run(&Dispatch { group_size, ..good.clone() }), Err(Error::InvalidDispatch(_))));
    }
    assert!(matches!(
        gpu.run(&Dispatch { lds_bytes: u32::MAX, ..good.clone() }),
        Err(Error::InvalidDispatch(_))
    ));
    assert_eq!(
        gpu.run(&Dispatch { gfx_target_version: 80003, ..good }),
        Err(Error::UnsupportedTarget(80003))
    );
}

#[test]
fn no_machine_code_makes_the_core_panic() {
    for mut gpu in gpus() {
        let dispatch = patched(&mut gpu, &[]);
        let launch = Launch::new(dispatch.clone(), &gpu).unwrap();
        let group = std::cell::RefCell::new(Workgroup::default());
        let config = ProptestConfig {
            cases: 3000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        };
        let outcome = TestRunner::new(config).run(&any::<[u32; 6]>(), |mut words| {
            // Most encodings start with these bits, which chance alone seldom gives.
            words[0] |= words[5] >> 31 << 31;
            gpu.write(dispatch.program.entry, &words);
            gpu.cache.invalidate();
            let mut group = group.borrow_mut();
            group.start(&launch, [0; 3], 0);
            let _any_outcome = group.run(&launch, &gpu, &gpu.cache, 4);
            prop_assert!(group.instructions() <= 4 + 256);
            Ok(())
        });
        outcome.unwrap();
    }
}
