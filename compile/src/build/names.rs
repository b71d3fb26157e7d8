//! Rust's names for what other languages have named.

use std::collections::HashSet;

const KEYWORDS: &str = "abstract as async await become box break const continue do dyn else enum extern false final fn \
    for gen if impl in let loop macro match mod move mut override priv pub ref return static struct trait true try type \
    typeof unsafe unsized use virtual where while yield";
/// These cannot be raw identifiers either.
const UNUSABLE: [&str; 5] = ["_", "crate", "self", "Self", "super"];

/// The words of `text` with underscores between them, as `ops_fill_float_4` for `ops::fill<float, 4u>`.
pub(super) fn words(text: &str) -> String {
    let mut spelled = String::new();
    for character in text.replace("(anonymous namespace)", "").chars() {
        match character {
            '*' => spelled += " ptr ",
            '-' => spelled += " minus ",
            _ if character.is_ascii() => spelled.push(character),
            _ => spelled += &format!("u{:x}", u32::from(character)),
        }
    }
    let words =
        spelled.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let without_suffix = |word| match str::trim_end_matches(word, ['u', 'l']) {
        digits if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) => digits,
        _ => word,
    };
    words.map(without_suffix).collect::<Vec<_>>().join("_")
}

/// The identifiers of one scope.
pub(super) struct Scope(HashSet<String>);

impl Scope {
    pub fn without<'a>(reserved: impl IntoIterator<Item = &'a str>) -> Self {
        Self(reserved.into_iter().chain(UNUSABLE).map(str::to_owned).collect())
    }

    /// An identifier that nothing else here has, as near to `wanted`, a result of [`words`], as Rust allows.
    pub fn claim(&mut self, wanted: &str) -> String {
        let prefix = if wanted.starts_with(|c: char| !c.is_ascii_digit()) { "" } else { "_" };
        let suffixes =
            [String::new(), "_".into()].into_iter().chain((2..).map(|number| format!("_{number}")));
        let mut candidates = suffixes.map(|suffix| format!("{prefix}{wanted}{suffix}"));
        let name = candidates.find(|name| self.0.insert(name.clone())).unwrap_or_default();
        if KEYWORDS.split(' ').any(|keyword| keyword == name) { format!("r#{name}") } else { name }
    }
}
