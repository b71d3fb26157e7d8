//! Steps that go past the end of each ring, where hardware that kept an old entry would use it again.
//!
//! The runtime keeps the sizes of a stream's rings to itself. So kernels note where their packets, arguments and signals
//! were, and a step's result says at which launch the ring came round.

use anyhow::{Context, ensure};
use aqlrt::{Grid, Out, Pinned};

use super::bench::{Bench, NO_COPY_ENGINE, kernel};
use super::queues::{RING_PACKETS, run_empty_packets};
use super::values::{compare, pattern};
use super::{Checked, Verdict};

/// What `note` and `note_sum` write.
type Note = [u32; 4];
const VALUE: usize = 0;
const PACKET: usize = 1;
const KERNARGS: usize = 2;
const SIGNAL: usize = 3;

/// The launches behind one doorbell. No ring holds a whole number of such batches.
const BATCH: usize = 100;

pub fn small_ring(bench: &Bench) -> Checked {
    run_empty_packets(&bench.gpu, 3 * RING_PACKETS + 8)
}

/// A stream's ring has 4,096 packets. Batches and short arguments keep the other rings from coming round.
pub fn aql_ring(Bench { gpu, .. }: &Bench) -> Checked {
    let (values, note) = (pattern(5000, 1), kernel::<(Out<Note>, u32, u32)>(gpu, "note")?);
    let (mut log, mut stream) = (gpu.pinned::<Note>(values.len())?, gpu.stream()?);
    for (values, first) in values.chunks(BATCH).zip((0..).step_by(BATCH)) {
        let mut batch = stream.batch();
        for (&value, position) in values.iter().zip(first..) {
            // SAFETY: the log has an entry for each position.
            unsafe { batch.launch(&note, Grid::items(1, 1)?, (&mut log, position, value)) }?;
        }
        batch.submit()?;
    }
    judge(&log, values, |first, note| note[PACKET] <= first[PACKET])
}

/// A stream has 1 MiB for arguments. These launches go round it twice, in few packets.
pub fn kernarg_ring(Bench { gpu, .. }: &Bench) -> Checked {
    const LAUNCHES: u32 = 750;
    type Ballast = [u32; 750];
    const WORDS_IN_CACHE_LINE: usize = 16;
    let note_sum = kernel::<(Out<Note>, u32, Ballast)>(gpu, "note_sum")?;
    let (mut log, mut stream) = (gpu.pinned::<Note>(LAUNCHES as usize)?, gpu.stream()?);
    let mut sums = Vec::new();
    for (position, word) in (0..).zip(pattern(LAUNCHES, 1)) {
        let ballast: Ballast = std::array::from_fn(|index| word ^ index as u32);
        sums.push(ballast.into_iter().step_by(WORDS_IN_CACHE_LINE).fold(0, u32::wrapping_add));
        // SAFETY: the log has an entry for each position.
        unsafe { stream.launch(&note_sum, Grid::items(1, 1)?, (&mut log, position, ballast)) }?;
    }
    judge(&log, sums, |first, note| note[KERNARGS] <= first[KERNARGS])
}

/// A stream has 1,024 signals. One that kept its 0 from the last time would end a wait before its kernel has run.
pub fn signal_table(Bench { gpu, .. }: &Bench) -> Checked {
    const LAUNCHES_BETWEEN_WAITS: u32 = 50;
    let (values, note) = (pattern(1500, 1), kernel::<(Out<Note>, u32, u32)>(gpu, "note")?);
    let (mut log, mut stream) = (gpu.pinned::<Note>(values.len())?, gpu.stream()?);
    for (position, &value) in (0..).zip(&values) {
        // SAFETY: the log has an entry for each position.
        let fence = unsafe { stream.launch(&note, Grid::items(1, 1)?, (&mut log, position, value)) }?;
        if position % LAUNCHES_BETWEEN_WAITS == 0 {
            fence.wait()?;
            let found = log.read()?[position as usize][VALUE];
            ensure!(
                found == value,
                "after the wait for launch {position}, its result is {found}, not {value}"
            );
        }
    }
    judge(&log, values, |first, note| note[SIGNAL] == first[SIGNAL])
}

/// Checks the values. `is_back` tells from the first launch's note and a later one's that the ring has wrapped around.
fn judge(log: &Pinned<Note>, values: Vec<u32>, is_back: fn(&Note, &Note) -> bool) -> Checked {
    let notes = log.read()?;
    let has_run = |note: &Note| *note != Note::default();
    let summary = match (1..notes.len())
        .find(|&launch| has_run(&notes[launch]) && is_back(&notes[0], &notes[launch]))
    {
        Some(launch) => format!("wrapped around at launch {launch} of {}", notes.len()),
        None => format!("not seen to wrap around in {} launches", notes.len()),
    };
    let found: Vec<_> = notes.iter().map(|note| note[VALUE]).collect();
    compare("the list of each launch's result", &found, values).context(summary.clone())?;
    Ok(Verdict::PassedWith(summary))
}

/// Copies and fills take turns unevenly, so that the second lap's commands do not lie where the first one's did.
pub fn sdma_ring(bench: &Bench) -> Checked {
    /// No submission is shorter than a fill and the write to its signal.
    const LEAST_SUBMISSION_BYTES: u32 = 20 + 16;
    let Some(ring_bytes) = bench.copy_engine_ring()? else {
        return Ok(Verdict::NotApplicable(NO_COPY_ENGINE));
    };
    let values = pattern(ring_bytes / LEAST_SUBMISSION_BYTES + 1, 1);
    let mut stream = bench.gpu.copy_stream()?;
    let (source, mut destination) = (stream.upload(&values)?, stream.zeros::<u32>(values.len())?);
    for (index, &value) in values.iter().enumerate() {
        let mut word = destination.slice_mut(index..=index)?;
        match value % 3 {
            0 => stream.fill(&mut word, value)?,
            _ => stream.copy(&source.slice(index..=index)?, &mut word)?,
        };
    }
    let summary = format!("{} copies and fills through a ring of {} KiB", values.len(), ring_bytes >> 10);
    compare(&format!("the result of {summary}"), &stream.download(&destination)?, values)?;
    Ok(Verdict::PassedWith(summary))
}
