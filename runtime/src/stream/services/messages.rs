//! Puts the parts of a hostcall's printf together, as ROCclr's `MessageHandler` does.

use std::collections::HashMap;

use super::format::{Source, Words, format, until_nul};

/// The printf calls of one queue that have begun and not ended. Each arrives seven words at a time.
#[derive(Default)]
pub(super) struct Messages {
    open: HashMap<u64, Vec<u64>>,
    last_id: u64,
}

/// What a part of a message leads to.
pub(super) enum Appended {
    /// More is to come, under this descriptor.
    Unfinished(u64),
    Finished {
        text: Vec<u8>,
        is_error: bool,
    },
    /// It has ended with no words.
    Empty,
}

impl Messages {
    pub fn append(&mut self, [mut descriptor, words @ ..]: [u64; 8]) -> Appended {
        const BEGIN: u64 = 1;
        const END: u64 = 2;
        if descriptor & BEGIN != 0 {
            self.last_id += 1;
            descriptor = self.last_id << 8 | descriptor & 0xFF & !BEGIN;
        }
        let (id, length) = (descriptor >> 8, descriptor as usize >> 5 & 7);
        self.open.entry(id).or_default().extend(&words[..length]);
        if descriptor & END == 0 {
            return Appended::Unfinished(descriptor);
        }
        let message = self.open.remove(&id).unwrap_or_default();
        let Some((control, rest)) = message.split_first() else { return Appended::Empty };
        let mut arguments = Words(bytemuck::cast_slice(rest));
        let text = format(until_nul(arguments.next(true).unwrap_or_default()), &mut arguments);
        Appended::Finished { text, is_error: control & 1 != 0 }
    }
}
