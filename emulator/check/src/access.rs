//! Judges one instruction's use of global memory.

use std::sync::Arc;

use aqlrt_shader::{MemoryUse, Origin, Piece, Site, Space, Verb};
use kfd_sys::PAGE_SIZE;

use crate::blocks::Refusal;
use crate::finding::bytes;
use crate::global::{GlobalShadow, Record, Stamp};
use crate::group::{GroupChecker, whole_of};
use crate::local::loaded_from;
use crate::order::Clock;
use crate::race::{Judge, byte_bits, gather, spread, still_unset, word_of};
use crate::report::{Mistake, Party};
use crate::work::{CHANNELS, Knowledge, Moment, Usage, Work, channel_of};
use crate::{Checker, FindingKind, MemoryKind, lock};

/// Whether what one lane stores is a result that depends on undefined bits, and not a copy that may have padding.
fn is_undefined_result(pieces: &[Piece], origin: Origin) -> bool {
    let has_split_byte = |piece: &Piece| spread(gather(piece.undefined)) != piece.undefined;
    let is_whole = |piece: &Piece| piece.undefined == spread(byte_bits(0, piece.bytes));
    let is_from_global = matches!(origin.load, Some((Space::Global, _))) && !origin.is_past_the_end;
    pieces.iter().any(|piece| piece.undefined != 0)
        && (origin.is_computed
            || pieces.iter().any(has_split_byte)
            || !is_from_global && pieces.iter().all(is_whole))
}

impl GlobalShadow {
    /// Makes what a wave had done and learnt public on some channels.
    pub(crate) fn release(
        &mut self,
        work: &Work,
        wave: ([u32; 3], u8),
        moment: Moment,
        channels: u32,
        knowledge: &Knowledge,
    ) {
        self.tick = self.tick.saturating_add(1);
        work.release(wave, moment, channels, self.tick);
        for (index, channel) in
            self.channels.iter_mut().enumerate().filter(|(index, _)| channels >> index & 1 != 0)
        {
            channel.join(knowledge);
            channel.works.join(&work.clock);
            (channel.ticks[index], channel.is_any) = (self.tick, true);
        }
    }

    /// Takes a store for the release that it has turned out to be. What its wave had learnt by then is not on record,
    /// so if it had learnt anything, it passes on all that anybody has released.
    fn release_flag(&mut self, number: u32, address: u64) {
        let (record, mut knowledge) = (self.records[number as usize - 1].clone(), Knowledge::default());
        self.channels.iter().filter(|_| record.has_acquired).for_each(|channel| knowledge.join(channel));
        self.release(
            &record.work,
            (record.group_id(), record.wave),
            record.moment,
            channel_of(address),
            &knowledge,
        );
    }
}

impl Checker {
    #[cold]
    pub(crate) fn note_global_race(
        &self,
        global: &GlobalShadow,
        culprit: Party<'_>,
        stamp: Stamp,
        address: u64,
        barriers: u32,
    ) {
        if global.mailboxes.contains(&address) {
            return;
        }
        let earlier = &global.records[stamp.record() as usize - 1];
        let other = Party {
            work: &earlier.work,
            site: earlier.site(&global.instructions, stamp.lane()),
            action: earlier.usage.action(),
        };
        self.note(
            Mistake {
                kind: FindingKind::Race,
                memory: Some(MemoryKind::Global),
                culprit,
                other: Some(other),
            },
            || {
                let (whose, lack) = match (other.site, culprit.site) {
                    (Some(theirs), Some(own))
                        if std::ptr::eq(other.work, culprit.work) && theirs.group == own.group =>
                    {
                        (
                            "another wave's",
                            if earlier.moment.phase < barriers { "wait for the store" } else { "barrier" },
                        )
                    }
                    _ if std::ptr::eq(other.work, culprit.work) => {
                        ("another workgroup's", "release and acquire")
                    }
                    (Some(_), Some(_)) => ("another launch's", "wait"),
                    (Some(_), None) => ("a kernel's", "wait"),
                    (None, _) => ("a copy's", "wait"),
                };
                let allocation = self
                    .nearest_block(address, 1)
                    .filter(|allocation| allocation.distance == 0 && !allocation.freed);
                let place = allocation.map_or(format!("{address:#x}"), |block| {
                    format!("offset {} of an allocation of {}", address - block.address, bytes(block.bytes))
                });
                (
                    format!(
                        "the {} at {place} and {whose} {} have no {lack} between them",
                        culprit.action, other.action
                    ),
                    allocation,
                )
            },
        );
    }
}

impl GroupChecker<'_> {
    /// Whether a piece may be touched, and if so whether it is in the host's memory.
    #[inline(always)]
    fn admit(&mut self, piece: &Piece, writes: bool) -> Result<bool, Refusal> {
        let open = &self.state.open.0[0];
        if open.admits(piece.address, piece.bytes.into(), writes) {
            Ok(open.is_host)
        } else {
            self.admit_anew(piece, writes)
        }
    }

    #[inline(never)]
    fn admit_anew(&mut self, piece: &Piece, writes: bool) -> Result<bool, Refusal> {
        let (recent, count) = (&mut self.state.open.0, piece.bytes.into());
        let known = recent.iter().position(|open| open.admits(piece.address, count, writes));
        if known.is_none() {
            let arguments = self.work.kernel.as_ref().map_or(&[][..], |kernel| &kernel.arguments);
            recent[recent.len() - 1] =
                self.checker.admit(self.memory, arguments, piece.address, count, writes)?;
        }
        let last = known.unwrap_or(recent.len() - 1);
        recent[..=last].rotate_right(1);
        Ok(recent[0].is_host)
    }

    /// Reports the first piece that may not be touched. Says which may not, and whether any is in the host's memory.
    fn check_bounds(&mut self, access: &mut MemoryUse<'_>, usage: Usage) -> (Vec<usize>, bool) {
        let version = self.checker.blocks_version();
        if self.state.open.1 != version {
            self.state.open = (Default::default(), version);
        }
        let (mut refused, mut is_host) = (Vec::new(), false);
        for position in 0..access.pieces.len() {
            let piece = access.pieces[position];
            match (piece.space == Space::Global).then(|| self.admit(&piece, !usage.is_load())) {
                None => {}
                Some(Ok(is_in_host)) => is_host |= is_in_host,
                Some(Err(refusal)) => {
                    let starts_inside = position > 0 && refused.first() != Some(&0)
                        || refusal.allocation.is_some_and(|each| {
                            each.distance == 1 && each.address + each.bytes > piece.address
                        });
                    if access.is_scalar && usage.is_load() && starts_inside {
                        // Compilers widen such loads, so only a use of the excess is a mistake.
                        let inside = refusal
                            .allocation
                            .map_or(0, |each| (each.address + each.bytes).saturating_sub(piece.address));
                        access.pieces[position].undefined =
                            spread(byte_bits(0, piece.bytes) & !byte_bits(0, inside.min(4) as u8));
                        access.origin =
                            Origin { is_past_the_end: true, ..loaded_from(Space::Global, access.site) };
                    } else if refused.is_empty() {
                        let (address, count) = whole_of(access.pieces, &piece);
                        self.checker.refuse(
                            self.party(Site { lane: piece.lane, ..access.site }, usage.action()),
                            address,
                            count,
                            &refusal,
                        );
                    }
                    refused.push(position);
                }
            }
        }
        (refused, is_host)
    }

    /// Reports an undefined result. What is reported then counts as set, so that one mistake is one finding.
    #[cold]
    fn check_output(&self, access: &mut MemoryUse<'_>, usage: Usage) {
        let mut lanes = access
            .pieces
            .chunk_by(|one, next| one.lane == next.lane)
            .filter(|lane| lane[0].space == Space::Global);
        let origin =
            Origin { is_computed: access.origin.is_computed || usage == Usage::Arithmetic, ..access.origin };
        if let Some(lane) =
            lanes.find(|lane| is_undefined_result(lane, origin)).filter(|_| usage != Usage::Exchange)
        {
            self.note_undefined(Site { lane: lane[0].lane, ..access.site }, "output", origin);
            access.pieces.iter_mut().for_each(|piece| piece.undefined = 0);
        }
    }

    pub(crate) fn access_global(&mut self, access: &mut MemoryUse<'_>) {
        // From gfx942 and gfx12 on, every access names its scope.
        let marks_stores = matches!(self.launch.dispatch().gfx_target_version, 90400..100_000 | 120_000..);
        let (usage, site) = (Usage::of(access.verb, access.coherence, marks_stores), access.site);
        if !usage.is_load() && access.pieces.iter().any(|piece| piece.undefined != 0) {
            self.check_output(access, usage);
        }
        let (refused, is_host) = self.check_bounds(access, usage);
        // AMD's hostcalls link their packets in the host's memory with plain stores, which other waves peek at.
        let usage = if is_host && usage == Usage::Store { Usage::PossibleFlag } else { usage };
        if !usage.is_store() {
            self.state.stall.watches_global = true;
            self.state.stall.watches_host |= is_host && usage != Usage::Load;
        }

        let mut guard = self.global.take().unwrap_or_else(|| lock(&self.checker.global));
        let (global, wave, memory) =
            (&mut *guard, &mut self.state.waves[usize::from(site.wave)], self.memory);
        wave.accesses = wave.accesses.saturating_add(1);
        let moment =
            Moment { phase: wave.arrivals, order: wave.accesses, stores_done: access.tickets.stores_done };
        let record = Record {
            work: Arc::clone(self.work),
            group: self.state.number,
            instruction: global.instruction_number(site),
            moment,
            ticket: if usage.is_store() { access.tickets.own } else { 0 },
            wave: site.wave,
            usage,
            has_acquired: wave.knowledge[1].is_any,
        };
        global.add(record);
        let barriers = wave.departures;

        let mut judge = Judge::new(&global.records, barriers, wave.knowledge.each_ref());
        judge.waited_stores = &self.state.waited_stores;
        let (mut position, mut first_unset) = (0, None);
        let same_page = |one: &Piece, next: &Piece| {
            one.address / PAGE_SIZE == next.address / PAGE_SIZE && one.space == next.space
        };
        for pieces in access.pieces.chunk_by_mut(same_page) {
            let positions = position..position + pieces.len();
            position = positions.end;
            if pieces[0].space != Space::Global
                || !refused.is_empty() && positions.clone().all(|each| refused.contains(&each))
            {
                continue;
            }
            let page = global.pages.entry(pieces[0].address / PAGE_SIZE).or_default();
            for (piece, position) in pieces.iter_mut().zip(positions) {
                if !refused.is_empty() && refused.binary_search(&position).is_ok() {
                    continue;
                }
                let Piece { address, value, undefined, lane, .. } = *piece;
                let (bytes, shift) = (byte_bits(address, piece.bytes), 8 * (address % 4));
                if usage.is_load() {
                    judge.load(page, address, bytes, lane);
                } else {
                    judge.store(page, address, bytes, lane, || {
                        (memory.word(address) ^ value) << shift & spread(bytes) != 0
                    });
                }
                if !page.has_unset() && undefined == 0 {
                    continue;
                }
                if !usage.is_store() && page.unset(word_of(address)) & bytes != 0 {
                    piece.undefined = spread(still_unset(page, memory, address) & bytes) >> shift;
                    first_unset = first_unset.or((piece.undefined != 0).then_some(lane));
                }
                if !usage.is_load() {
                    page.mark(
                        word_of(address),
                        bytes,
                        if usage.is_store() { gather(undefined << shift) } else { 0 },
                    );
                }
            }
        }
        let Judge { race, flags, .. } = judge;

        if let Some((earlier, lane, address)) = race {
            self.checker.note_global_race(
                global,
                self.party(Site { lane, ..site }, usage.action()),
                earlier,
                address,
                barriers,
            );
        }
        if let Some(lane) = first_unset {
            access.origin = loaded_from(Space::Global, site);
            let is_bitwise = matches!(access.verb, Verb::Atomic { name, .. } if name.starts_with("and") || name.starts_with("or"));
            if usage == Usage::Arithmetic && !is_bitwise {
                self.note_undefined(Site { lane, ..site }, "output", access.origin);
                access.pieces.iter_mut().for_each(|piece| piece.undefined = 0);
            }
        }
        if usage != Usage::Load && (is_host || !usage.is_store()) {
            flags.into_iter().for_each(|(number, address)| global.release_flag(number, address));
            self.synchronise_through(global, access, (usage, moment), is_host);
        }
        self.global = Some(guard);
    }

    /// Does the release and the acquire that an access may be.
    fn synchronise_through(
        &mut self,
        global: &mut GlobalShadow,
        access: &MemoryUse<'_>,
        (usage, moment): (Usage, Moment),
        is_host: bool,
    ) {
        let (site, work) = (access.site, self.work);
        let channels = access.pieces.iter().fold(0, |channels, piece| channels | channel_of(piece.address));
        let [_, knowledge] = &mut self.state.waves[usize::from(site.wave)].knowledge;
        let reads = matches!(access.verb, Verb::Load | Verb::Atomic { returns: true, .. });
        if reads {
            (0..CHANNELS)
                .filter(|index| channels >> index & 1 != 0)
                .for_each(|index| knowledge.join(&global.channels[index]));
        }
        if is_host {
            // The host's own loads and stores are not seen, so it is taken to poll this word, and to know all that has ended.
            let mut order = lock(&self.checker.order);
            if reads {
                knowledge.works.join(&order.ended);
                knowledge.is_any = true;
            }
            if !usage.is_load() {
                let follows_a_fence =
                    access.tickets.own > 1 && access.tickets.stores_done + 1 == access.tickets.own;
                let is_flag = usage != Usage::Store && (usage != Usage::PossibleFlag || follows_a_fence);
                order.show_host(
                    &if is_flag { Clock::after(work) } else { work.clock.clone() },
                    &*self.checker.process,
                );
            }
        }
        if reads {
            lock(&work.acquired).join(&knowledge.works);
        }
        if let Verb::Atomic { .. } = access.verb {
            global.release(work, (site.group, site.wave), moment, channels, knowledge);
        }
    }
}
