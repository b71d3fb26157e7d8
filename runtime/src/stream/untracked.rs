//! Copies and fills of bare addresses, for the HSA level. Their callers answer for the memory.

use kfd_sys::aql::Scope;
use kfd_sys::sdma::Rows;

use super::{Engine, Fence, Lane};
use crate::Result;

impl<E: Engine> Lane<E> {
    /// Has `push` write commands until it has dealt with `total` bytes or rows. It is given how many are done.
    fn push_all(&mut self, total: u64, mut push: impl FnMut(&mut Self, u64) -> Result<u64>) -> Result<()> {
        let mut done = 0;
        while done < total {
            self.engine.make_room(&mut self.order)?;
            self.order.acquire = Scope::System;
            done += push(self, done)?;
        }
        Ok(())
    }

    pub fn push_bytes(&mut self, to: u64, from: u64, bytes: u64) -> Result<()> {
        self.push_all(bytes, |lane, done| {
            Ok(lane.engine.push_copy(&mut lane.order, to + done, from + done, bytes - done))
        })
    }

    pub fn push_words(&mut self, to: u64, word: u32, bytes: u64) -> Result<()> {
        self.push_all(bytes, |lane, done| {
            Ok(lane.engine.push_fill(&mut lane.order, to + done, word, bytes - done))
        })
    }

    fn push_rows(&mut self, rows: Rows) -> Result<()> {
        if rows.count == 1 || [rows.destination_pitch, rows.source_pitch] == [rows.bytes; 2] {
            return self.push_bytes(rows.destination, rows.source, rows.bytes * rows.count);
        }
        self.push_all(rows.count, |lane, done| {
            let destination = rows.destination + done * rows.destination_pitch;
            let source = rows.source + done * rows.source_pitch;
            match lane
                .engine
                .push_rows(&mut lane.order, Rows { destination, source, count: rows.count - done, ..rows })
            {
                Some(count) => Ok(count),
                None => lane.push_bytes(destination, source, rows.bytes).map(|()| 1),
            }
        })
    }

    /// Sends what has been pushed, with a fence that lets the host and every GPU see it.
    pub fn publish(&mut self) -> Fence {
        self.order.release = Scope::System;
        self.finish()
    }

    /// Copies once each signal of `after` is 0, and then takes 1 from the signal `done`, which holds `value`.
    pub fn copy_between_signals(
        &mut self,
        mut after: impl Iterator<Item = u64>,
        mut copies: impl Iterator<Item = Rows>,
        (done, value): (u64, i64),
        is_timed: bool,
    ) -> Result<()> {
        self.begin()?;
        after.try_for_each(|signal| {
            self.engine.make_room(&mut self.order).map(|()| self.engine.push_wide_wait(signal))
        })?;
        if is_timed {
            self.engine.make_room(&mut self.order)?;
            self.engine.push_start(done);
        }
        copies.try_for_each(|rows| self.push_rows(rows))?;
        self.engine.make_room(&mut self.order)?;
        self.engine.push_completion(&self.order, done, value);
        self.engine.submit(&mut self.order);
        Ok(())
    }
}
