//! The timeline file, in the JSON trace event format that Perfetto opens.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Span;
use crate::base::sync::{Lock, Rank};
use crate::base::{Error, Result};

const CLOSING: &str = "\n]}\n";
/// The rows before this are streams'.
const FIRST_QUEUE_ROW: usize = 1 << 29;

/// The file is whole JSON after every event, so a program that crashes leaves a usable trace.
pub(crate) struct Trace(Lock<TraceFile>);

struct TraceFile {
    file: File,
    named_streams: HashSet<(usize, usize)>,
}

impl Trace {
    /// The process's one trace at a path, which the first use empties.
    pub fn shared(path: &Path) -> Result<Arc<Self>> {
        static OPEN: Lock<BTreeMap<PathBuf, Arc<Trace>>> = Lock::new(Rank::Leaf, BTreeMap::new());
        let mut open = OPEN.lock();
        if let Some(trace) = open.get(path) {
            return Ok(Arc::clone(trace));
        }
        let trace = Arc::new(Self::create(path).map_err(|error| Error::Environment {
            variable: "AQLRT_TRACE",
            problem: format!(
                "cannot write {}: {error}; name an ordinary file in a folder that exists",
                path.display()
            ),
        })?);
        open.insert(path.into(), Arc::clone(&trace));
        Ok(trace)
    }

    fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create(path)?;
        file.rewind()?;
        write!(file, "{{\"traceEvents\": [\n{}{CLOSING}", label("process_name", 0, 0, "GPU 0".into()))?;
        Ok(Self(Lock::new(Rank::Leaf, TraceFile { file, named_streams: HashSet::new() })))
    }

    pub(super) fn add(&self, gpu: usize, stream: usize, span: &Span) {
        let mut state = self.0.lock();
        let mut events = Vec::new();
        if state.named_streams.insert((gpu, stream)) {
            events.push(label("process_name", gpu, stream, format!("GPU {gpu}")));
            events.push(label("thread_name", gpu, stream, row_name(stream)));
        }
        let microseconds = |time: u64| format!("{}.{:03}", time / 1000, time % 1000);
        let [start, duration] = [span.start, span.end.saturating_sub(span.start)].map(microseconds);
        events.push(event(&span.name, gpu, stream, &format!(r#""ph":"X","ts":{start},"dur":{duration}"#)));

        let text: String = events.iter().map(|event| format!(",\n{event}")).chain([CLOSING.into()]).collect();
        let file = &mut state.file;
        if let Err(error) =
            file.seek(SeekFrom::End(-(CLOSING.len() as i64))).and_then(|_| file.write_all(text.as_bytes()))
        {
            tracing::warn!(%error, "cannot write the trace");
        }
    }
}

/// A row of the timeline that `AQLRT_TRACE` names, for the kernels of an HSA queue.
pub struct QueueTrace {
    trace: Arc<Trace>,
    gpu: usize,
    row: usize,
}

impl QueueTrace {
    pub(crate) fn new(trace: &Arc<Trace>, gpu: usize, number: u64) -> Self {
        Self { trace: Arc::clone(trace), gpu, row: FIRST_QUEUE_ROW + number as usize % FIRST_QUEUE_ROW }
    }

    /// Adds a kernel, with its start and end as [`Clock::span`](crate::hsa::Clock::span) gives them.
    pub fn add(&self, name: String, (start, end): (u64, u64)) {
        self.trace.add(self.gpu, self.row, &Span { name, start, end });
    }
}

impl std::fmt::Debug for QueueTrace {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "QueueTrace({} of GPU {})", row_name(self.row), self.gpu)
    }
}

fn row_name(row: usize) -> String {
    row.checked_sub(FIRST_QUEUE_ROW)
        .map_or_else(|| format!("stream {row}"), |number| format!("queue {number}"))
}

/// A GPU is shown as a process and a stream as a thread. Their ids start at 1, since 0 is the idle task.
fn event(name: &str, gpu: usize, stream: usize, fields: &str) -> String {
    let name = serde_json::to_string(name).expect("any text has a JSON form");
    format!(r#"{{"name":{name},"pid":{},"tid":{},{fields}}}"#, gpu + 1, stream + 1)
}

fn label(kind: &str, gpu: usize, stream: usize, name: String) -> String {
    event(kind, gpu, stream, &format!(r#""ph":"M","args":{{"name":"{name}"}}"#))
}
