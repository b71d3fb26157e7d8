//! Copies and fills of bare addresses. Whoever asks for one answers for the memory.
#![allow(unsafe_code)]

mod queue;
pub(crate) mod staged;

use kfd_sys::aql::Scope;
use kfd_sys::sdma::{MAX_FILL_BYTES, Rows};

pub use self::queue::{CopyEngine, CopyQueue};
use self::staged::Leg;
use super::channel::{Command, MAX_STEPS, Work};
use super::gpu::OpenGpu;
use super::schedule::{Point, Producer, Submission};
use crate::base::Result;

/// The most steps and bytes of one command, which leaves room for others in its submission.
const COMMAND_STEPS: u64 = MAX_STEPS / 2;
const COMMAND_BYTES: u64 = COMMAND_STEPS * MAX_FILL_BYTES;

/// The offset and length of each piece of a whole.
fn pieces(whole: u64, most: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..whole.div_ceil(most)).map(move |index| (index * most, most.min(whole - index * most)))
}

pub(crate) fn copy_commands(destination: u64, source: u64, bytes: u64) -> impl Iterator<Item = Command> {
    pieces(bytes, COMMAND_BYTES).map(move |(done, bytes)| {
        let (destination, source) = (destination + done, source + done);
        Command::Copy(Rows { destination, source, bytes, count: 1, destination_pitch: 0, source_pitch: 0 })
    })
}

/// The address and the bytes are whole words.
pub(crate) fn fill_commands(address: u64, word: u32, bytes: u64) -> impl Iterator<Item = Command> {
    pieces(bytes, COMMAND_BYTES).map(move |(done, bytes)| Command::Fill {
        address: address + done,
        word,
        bytes,
    })
}

pub(crate) fn row_commands(rows: Rows) -> Box<dyn Iterator<Item = Command>> {
    let from_row = move |row: u64| {
        (rows.destination + row * rows.destination_pitch, rows.source + row * rows.source_pitch)
    };
    if rows.bytes == 0 || [rows.destination_pitch, rows.source_pitch] == [rows.bytes; 2] {
        Box::new(copy_commands(rows.destination, rows.source, rows.bytes * rows.count))
    } else if rows.bytes > MAX_FILL_BYTES {
        Box::new(
            (0..rows.count).map(from_row).flat_map(move |(to, from)| copy_commands(to, from, rows.bytes)),
        )
    } else {
        Box::new(pieces(rows.count, COMMAND_STEPS).map(move |(first, count)| {
            let (destination, source) = from_row(first);
            Command::Copy(Rows { destination, source, count, ..rows })
        }))
    }
}

/// Submits commands whose results the host and every GPU are to see, and returns the point after them.
fn submit(
    producer: &Producer,
    commands: impl Iterator<Item = Command>,
    after: Option<Point>,
) -> Result<Point> {
    let mut last = producer.timeline().at(0);
    for command in commands {
        // The caller takes an error to mean that its memory is no longer in use.
        let submission = Submission::new(Work::of(command, Scope::System)).after(after.clone());
        last = producer.submit(submission).inspect_err(|_| _ = last.reach())?;
    }
    Ok(last)
}

/// Blocks until some commands have run. They wait for no other work.
///
/// # Safety
/// The GPU maps their memory, and nothing else uses what they write or writes what they read meanwhile.
pub(crate) unsafe fn run(gpu: &OpenGpu, commands: impl Iterator<Item = Command>) -> Result<()> {
    submit(&Producer::urgent(&gpu.station), commands, None)?.reach().and_then(|()| gpu.vm.check())
}

/// Copies from ordinary memory, and blocks until that is done.
///
/// # Safety
/// The GPU maps the destination, and nothing else uses it meanwhile.
pub(crate) unsafe fn write(gpu: &OpenGpu, destination: u64, source: &[u8]) -> Result<()> {
    let producer = Producer::urgent(&gpu.station);
    let sent = send(gpu, &producer, destination, source);
    producer.finish().and(sent)
}

/// Submits a copy from ordinary memory. Even after an error, some of it may be under way.
pub(super) fn send(gpu: &OpenGpu, producer: &Producer, destination: u64, source: &[u8]) -> Result<()> {
    staged::upload(gpu, source, |piece| submit(producer, piece.commands(Leg::Send, destination), None))
}

/// Copies into ordinary memory.
///
/// # Safety
/// The GPU maps the source, and nothing writes it meanwhile.
pub(crate) unsafe fn read(gpu: &OpenGpu, destination: &mut [u8], source: u64) -> Result<()> {
    let producer = Producer::urgent(&gpu.station);
    let landed = staged::download(gpu, destination, |piece| {
        submit(&producer, piece.commands(Leg::Fetch, source), None)
    });
    producer.finish().and(landed)
}

/// Copies between two GPUs of one system that need not reach each other, and blocks until that is done.
///
/// # Safety
/// Each maps its own side, and nothing else uses the destination or writes the source meanwhile.
pub(crate) unsafe fn between(
    (receiver, destination): (&OpenGpu, u64),
    (sender, source): (&OpenGpu, u64),
    bytes: u64,
) -> Result<()> {
    let (inward, outward) = (Producer::urgent(&receiver.station), Producer::urgent(&sender.station));
    let mut last = None;
    let relayed = staged::relay(receiver, bytes, |leg, piece| {
        let (producer, whole) = if leg == Leg::Fetch { (&outward, source) } else { (&inward, destination) };
        submit(producer, piece.commands(leg, whole), last.take()).inspect(|point| last = Some(point.clone()))
    });
    let [sent, received] = [outward, inward].map(Producer::finish);
    relayed.and(sent).and(received)
}
