//! Cooperative launches. What is expected comes from `pqm_set_gws`, and from the ISA manuals' `ds_gws_barrier`.

use aqlrt_emulator::Rule;
use kfd_sys::Errno;

use crate::client::*;
use crate::queue::{Bench, Queue};

fn cooperative(list: &str) -> Bench {
    let bench = Bench::new(list);
    bench.client.kfd.allocate_gws(bench.queue.plan.args.queue_id).unwrap();
    bench
}

#[test]
fn one_queue_at_a_time_has_the_global_wave_sync() {
    let bench = cooperative("gfx90a");
    let (client, second) = (&bench.client, Queue::new(&bench.client));
    let give = |id| client.kfd.allocate_gws(id).map_err(|error| error.errno);
    assert_eq!(give(second.plan.args.queue_id), Err(Errno::EBUSY));
    assert_eq!(give(99), Err(Errno::EINVAL));
    unsafe { client.kfd.destroy_queue(bench.queue.plan.args.queue_id) }.unwrap();
    assert_eq!(give(second.plan.args.queue_id), Ok(()));

    let client = Client::new("gfx1010");
    assert_eq!(
        client.kfd.allocate_gws(Queue::new(&client).plan.args.queue_id).unwrap_err().errno,
        Errno::ENODEV
    );
}

#[test]
fn no_workgroup_passes_a_global_barrier_before_all_have_arrived() {
    const GROUPS: u32 = 50;
    for target in ["gfx90a", "gfx1032"] {
        let (bench, others) = (cooperative(target), u64::from(GROUPS) - 1);
        let (counts, kernargs) = (bench.client.page(), || bench.client.page());
        bench.run(bench.kernels.packet("open_barrier", 1, kernargs(), [0, others]));
        bench.run(bench.kernels.packet("pass_barriers", GROUPS, kernargs(), [counts.address, others]));
        assert_eq!(counts.read::<[u32; 3]>(0), [2 * GROUPS, GROUPS, 2 * GROUPS], "{target}");
    }
}

#[test]
fn a_global_barrier_needs_its_queue_and_a_first_count() {
    for (bench, words) in
        [(Bench::new("gfx1032"), "has not been given"), (cooperative("gfx1032"), "initialised")]
    {
        bench.queue.submit(bench.packet("pass_barriers", 0));
        assert!(bench.client.await_violation(Rule::BadGridBarrier).contains(words));
    }
}

#[test]
fn a_grid_that_waits_for_workgroups_without_room_is_named() {
    let bench = cooperative("gfx1032");
    let room = bench.client.gpu().compute_units;
    for groups in [room, room + 1] {
        let arguments = [bench.client.page().address, groups.into()];
        let mut packet = bench.kernels.packet("meet", groups, bench.client.page(), arguments);
        packet.group_segment_size = 65536;
        if groups == room { bench.run(packet) } else { bench.queue.submit(packet) }
    }
    let detail = bench.client.await_violation(Rule::GridNotResident);
    assert!(detail.contains(&format!("has {} workgroups, and the {room} that", room + 1)), "{detail}");
}
