//! Steps that look for stale caches. Each is a list of hand-overs: who writes, where, and who then reads.

use anyhow::ensure;
use aqlrt::{Device, Error};

use super::bench::{Bench, NO_COPY_ENGINE};
use super::hand_over::Party::*;
use super::hand_over::Place::*;
use super::hand_over::{HandOver, Rig};
use super::stamps::Series;
use super::{Checked, Verdict};
use crate::output::counted;

pub fn kernels(bench: &Bench) -> Checked {
    check(bench, None, &[HandOver(Kernel, Vram, Kernel), HandOver(Kernel, Pinned, Kernel)])
}

pub fn streams(bench: &Bench) -> Checked {
    let hand_overs = [
        HandOver(Kernel, Vram, OtherKernel),
        HandOver(Kernel, Pinned, OtherKernel),
        HandOver(OtherKernel, Vram, CopyKernel),
        HandOver(CopyKernel, Vram, OtherKernel),
    ];
    check(bench, None, &hand_overs)
}

pub fn copy_kernels(bench: &Bench) -> Checked {
    check(bench, None, &[HandOver(Kernel, Vram, CopyKernel), HandOver(CopyKernel, Vram, Kernel)])
}

pub fn copy_engine(bench: &Bench) -> Checked {
    if bench.copy_engine_ring()?.is_none() {
        return Ok(Verdict::NotApplicable(NO_COPY_ENGINE));
    }
    let hand_overs = [
        HandOver(Kernel, Vram, CopyStream),
        HandOver(CopyStream, Vram, Kernel),
        HandOver(Kernel, Pinned, CopyStream),
        HandOver(CopyStream, Pinned, Kernel),
        HandOver(Host, Pinned, CopyStream),
        HandOver(CopyStream, Pinned, Host),
    ];
    check(bench, None, &hand_overs)
}

pub fn host(bench: &Bench) -> Checked {
    let hand_overs = [
        HandOver(Host, Pinned, Kernel),
        HandOver(Kernel, Pinned, Host),
        HandOver(Host, Vram, Kernel),
        HandOver(Kernel, Vram, Host),
    ];
    check(bench, None, &hand_overs)
}

pub fn registered(bench: &Bench) -> Checked {
    check(bench, None, &[HandOver(Host, Registered, Kernel), HandOver(Kernel, Registered, Host)])
}

pub fn graphs(bench: &Bench) -> Checked {
    let hand_overs = [
        HandOver(Host, Pinned, Graph),
        HandOver(Graph, Pinned, Host),
        HandOver(Kernel, Vram, Graph),
        HandOver(Graph, Vram, Kernel),
    ];
    check(bench, None, &hand_overs)
}

pub fn recycled(bench: &Bench) -> Checked {
    let hand_overs = [
        HandOver(Kernel, RecycledVram, CopyStream),
        HandOver(CopyStream, RecycledVram, Kernel),
        HandOver(OtherKernel, RecycledVram, Kernel),
        HandOver(Host, RecycledPinned, Kernel),
    ];
    check(bench, None, &hand_overs)
}

pub fn peers(bench: &Bench) -> Checked {
    let Some(peer) = bench.next_gpu()? else { return Ok(Verdict::NotApplicable("there is no other GPU")) };
    let hand_overs = [
        HandOver(Kernel, Pinned, PeerKernel),
        HandOver(PeerKernel, Pinned, Kernel),
        HandOver(CopyStream, PeerVram, PeerKernel),
        HandOver(PeerKernel, PeerVram, CopyStream),
        HandOver(Kernel, PeerVram, PeerKernel),
        HandOver(PeerKernel, PeerVram, Kernel),
    ];
    check(bench, Some(&peer), &hand_overs)
}

/// Goes on after a hand-over has gone wrong, since which of the others work tells which cache is at fault.
fn check(bench: &Bench, peer: Option<&Device>, hand_overs: &[HandOver]) -> Checked {
    let mut rig = Rig::new(&bench.gpu, peer, bench.limits.rounds)?;
    let (mut failures, mut remarks, mut unlinked) = (Vec::new(), Vec::new(), 0);
    for (position, &hand_over) in hand_overs.iter().enumerate() {
        // If the process hangs, its log is all that the report gets.
        bench.calls.remark(format_args!("hand-over {hand_over}"));
        match rig.run(hand_over, Series::of(position)) {
            Ok(()) => {}
            Err(error) if matches!(error.downcast_ref(), Some(Error::NoPeerAccess { .. })) => unlinked += 1,
            Err(error) => {
                bench.calls.remark(format_args!("  failed: {error:#}"));
                failures.push(format!("\n    {hand_over}: {error:#}"));
            }
        }
    }
    ensure!(
        failures.is_empty(),
        "{} of {} hand-overs:{}",
        failures.len(),
        hand_overs.len(),
        failures.concat()
    );
    remarks.extend(peer.map(|peer| format!("with GPU {}", peer.index())));
    if unlinked > 0 {
        remarks.push(format!("leaving out {} because there is no peer link", counted(unlinked, "hand-over")));
    }
    if rig.new_blocks > 0 {
        remarks.push(format!("{} of {} blocks were recycled", rig.recycled_blocks, rig.new_blocks));
    }
    Ok(Verdict::PassedWith(remarks.join(", ")))
}
