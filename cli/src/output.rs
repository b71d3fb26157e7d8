//! Writing to the terminal.

use std::fmt::{self, Display, Write as _};
use std::io::{self, BufWriter, Write};

use anyhow::Context;

/// Whoever was reading standard output has stopped, as `head` does. That is no failure.
#[derive(Debug)]
pub struct ReaderGone;

impl Display for ReaderGone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

/// Lets `write` write to standard output.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(anyhow::anyhow!(ReaderGone)),
        outcome => outcome.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "aqlrt: {message}");
}

/// Shows a name from a file or the command line with its control characters escaped.
pub fn printable(name: impl Display) -> impl Display {
    fmt::from_fn(move |f| {
        name.to_string().chars().try_for_each(|character| {
            if character.is_control() { character.escape_default().fmt(f) } else { f.write_char(character) }
        })
    })
}

/// A parameter's type and name, or whichever of them is known.
pub fn declaration(declared: &aqlrt_loader::Declaration) -> Option<String> {
    let words: Vec<_> =
        [&declared.spelling, &declared.name].into_iter().flatten().map(String::as_str).collect();
    (!words.is_empty()).then(|| printable(words.join(" ")).to_string())
}

/// "1 kernel", "2 kernels".
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Joins the phrases that are there with commas.
pub fn list(phrases: impl IntoIterator<Item = Option<String>>) -> String {
    phrases.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Shows on standard error how far some work has got.
pub fn progress(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}
