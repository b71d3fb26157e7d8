//! Puts the parts of a hostcall's printf together, as ROCclr's `MessageHandler` does.

use std::collections::HashMap;

use super::Console;
use super::assertions::Assertions;
use super::format::{Source, Words, format, until_nul};

/// The printf calls that have begun and not ended. Each arrives seven words at a time.
#[derive(Default)]
pub(super) struct Messages {
    open: HashMap<u64, Vec<u64>>,
    last_id: u64,
    /// The round of the packets that they came in.
    round: u64,
    pub assertions: Assertions,
    /// Whether one of those came in the packet that was last answered.
    pub has_held: bool,
}

impl Messages {
    /// Forgets the calls of earlier rounds, whose waves have been ended.
    pub fn enter_round(&mut self, round: u64) {
        if std::mem::replace(&mut self.round, round) != round {
            self.open.clear();
        }
    }

    /// Returns the descriptor for the next part or, at the end, printf's result.
    pub fn append(&mut self, [mut descriptor, words @ ..]: [u64; 8], console: &Console) -> u64 {
        const BEGIN: u64 = 1;
        const END: u64 = 2;
        if descriptor & BEGIN != 0 {
            self.last_id += 1;
            descriptor = self.last_id << 8 | descriptor & 0xFF & !BEGIN;
        }
        let (id, length) = (descriptor >> 8, descriptor as usize >> 5 & 7);
        self.open.entry(id).or_default().extend(&words[..length]);
        if descriptor & END == 0 {
            return descriptor;
        }
        let message = self.open.remove(&id).unwrap_or_default();
        let Some((control, rest)) = message.split_first() else { return u64::MAX };
        let mut arguments = Words(bytemuck::cast_slice(rest));
        let text = format(until_nul(arguments.next(true).unwrap_or_default()), &mut arguments);
        self.has_held |= self.assertions.print_or_hold(console, control & 1 != 0, &text);
        text.len() as u64
    }
}
