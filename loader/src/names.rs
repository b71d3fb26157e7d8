//! Look-up by name, by demangled name and by near miss.

use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashMapExt};

use crate::demangle::{demangle, spellings};
use crate::{Error, Result};

const SUGGESTIONS: usize = 3;
/// Edit distance takes quadratic time, so it is worked out on no more bytes than this.
const MAX_COMPARED: usize = 48;

/// The items whose keys are most like `name`, best first. An item may come with several keys.
pub(crate) fn nearest<'a, T: Ord>(name: &str, items: impl Iterator<Item = (&'a str, T)>) -> Vec<T> {
    let name = name.to_ascii_lowercase();
    let mut best = Vec::<(usize, T)>::new();
    for (key, item) in items {
        let key = key.to_ascii_lowercase();
        let to_beat = best.get(SUGGESTIONS - 1).map_or(usize::MAX, |worst| worst.0);
        let distance = if key != name && key.contains(&name) {
            // Whoever types part of a long name is as close as one slip.
            1
        } else if key.len().abs_diff(name.len()) <= to_beat {
            edit_distance(name.as_bytes(), key.as_bytes())
        } else {
            continue;
        };
        if best.iter().all(|other| other.1 != item || other.0 > distance) {
            best.retain(|other| other.1 != item);
            let entry = (distance, item);
            best.insert(best.partition_point(|other| *other < entry), entry);
            best.truncate(SUGGESTIONS);
        }
    }
    best.into_iter().map(|(_, item)| item).collect()
}

/// Exact for names that differ within [`MAX_COMPARED`] bytes, however long they are; otherwise an upper bound.
fn edit_distance(mut left: &[u8], mut right: &[u8]) -> usize {
    while let ([a, left_rest @ ..], [b, right_rest @ ..]) = (left, right)
        && a == b
    {
        (left, right) = (left_rest, right_rest);
    }
    while let ([left_rest @ .., a], [right_rest @ .., b]) = (left, right)
        && a == b
    {
        (left, right) = (left_rest, right_rest);
    }
    let start = |bytes: &[u8]| bytes.iter().take(MAX_COMPARED).copied().collect::<Vec<_>>();
    strsim::generic_levenshtein(&start(left), &start(right))
        + left.len().max(right.len()).saturating_sub(MAX_COMPARED)
}

/// Something that a [`NameTable`] holds.
pub(crate) trait Named {
    const KIND: &'static str;

    fn name(&self) -> &Arc<str>;

    /// Another name in the file, if it has one.
    fn symbol(&self) -> Option<String> {
        None
    }
}

#[derive(Debug)]
pub(crate) struct NameTable<T> {
    pub items: Vec<T>,
    by_name: HashMap<Arc<str>, usize>,
    /// Every other spelling, in canonical form. Built by the first look-up that needs it.
    by_alias: OnceLock<HashMap<String, Vec<usize>>>,
}

impl<T: Named> NameTable<T> {
    /// Of several items with one name, the first is the one found.
    pub fn new(items: Vec<T>) -> Self {
        let mut by_name = HashMap::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            by_name.entry(Arc::clone(item.name())).or_insert(index);
        }
        Self { items, by_name, by_alias: OnceLock::new() }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    #[inline]
    pub fn get(&self, name: &str) -> Result<&T> {
        self.position(name).map_or_else(|| self.get_by_alias(name), |index| Ok(&self.items[index]))
    }

    fn get_by_alias(&self, name: &str) -> Result<&T> {
        let aliases = self.by_alias.get_or_init(|| self.aliases());
        let shown = |&index: &usize| {
            let name = self.items[index].name();
            demangle(name).unwrap_or_else(|| name.to_string())
        };
        let key = canonical(name);
        match aliases.get(&key).map(Vec::as_slice) {
            Some(&[index]) => Ok(&self.items[index]),
            Some(several) => Err(Error::Ambiguous {
                kind: T::KIND,
                name: name.to_owned(),
                count: several.len(),
                candidates: several.iter().take(SUGGESTIONS).map(shown).collect(),
            }),
            None => {
                let keys = aliases.iter().flat_map(|(alias, items)| {
                    items.iter().take(SUGGESTIONS).map(|&index| (&**alias, index))
                });
                let suggestions = nearest(&key, keys).iter().map(shown).collect();
                Err(Error::NotFound { kind: T::KIND, name: name.to_owned(), suggestions })
            }
        }
    }

    fn aliases(&self) -> HashMap<String, Vec<usize>> {
        let mut aliases = HashMap::<String, Vec<usize>>::new();
        for (index, item) in
            self.items.iter().enumerate().filter(|(index, item)| self.by_name[item.name()] == *index)
        {
            for spelling in spellings(item.name()).chain([item.name().to_string()]).chain(item.symbol()) {
                let items = aliases.entry(canonical(&spelling)).or_default();
                if items.last() != Some(&index) {
                    items.push(index);
                }
            }
        }
        aliases
    }
}

/// Drops what demanglers and people disagree about: spaces, and the type in `(unsigned int)4` or `4u`.
fn canonical(name: &str) -> String {
    let mut key = String::with_capacity(name.len());
    // The start of the last parenthesis, and whether the word being read is a number.
    let (mut parenthesis, mut in_number) = (None, false);
    for character in name.chars().filter(|&character| character != ' ') {
        match character {
            'u' | 'l' if in_number => continue,
            '0'..='9' | '-' if key.ends_with(['<', ',', ')']) => {
                if let Some(start) = parenthesis.take().filter(|_| key.ends_with(')')) {
                    key.truncate(start);
                }
                in_number = true;
            }
            '0'..='9' => {}
            '(' => (parenthesis, in_number) = (Some(key.len()), false),
            _ => in_number = false,
        }
        key.push(character);
    }
    key
}
