//! Look-up by name, by demangled name and by near miss.

use std::fmt;
use std::sync::{Arc, OnceLock};

use cpp_demangle::{BorrowedSymbol, DemangleOptions};
use foldhash::{HashMap, HashMapExt};

use crate::{Error, Result};

const SUGGESTIONS: usize = 3;
/// Back-references let a short mangled name stand for an enormous one.
const MAX_EXPANSION: usize = 64;
/// Names are compared on this many characters, since the comparison takes quadratic time.
const MAX_COMPARED: usize = 128;

/// The C++ declaration that `name` stands for, if it is a mangled name.
///
/// ```
/// assert_eq!(aqlrt_loader::demangle("_Z4fillPfi").unwrap(), "fill(float*, int)");
/// assert_eq!(aqlrt_loader::demangle("fill"), None);
/// ```
pub fn demangle(name: &str) -> Option<String> {
    demangle_with(name, DemangleOptions::new())
}

fn demangle_with(name: &str, options: DemangleOptions) -> Option<String> {
    // Without this, a name such as "f" would be read as a type.
    if !name.starts_with("_Z") {
        return None;
    }
    let mut output = Bounded { text: String::new(), limit: name.len().saturating_mul(MAX_EXPANSION) };
    BorrowedSymbol::new(name.as_bytes()).ok()?.structured_demangle(&mut output, &options).ok()?;
    Some(output.text)
}

struct Bounded {
    text: String,
    limit: usize,
}

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text.push_str(text);
        if self.text.len() > self.limit { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The items whose keys are most like `name`, best first.
pub(crate) fn nearest<'a, T: Ord>(name: &str, items: impl Iterator<Item = (&'a str, T)>) -> Vec<T> {
    let comparable = |text: &str| text.chars().take(MAX_COMPARED).collect::<String>().to_ascii_lowercase();
    let name = comparable(name);
    let mut best = Vec::<(usize, T)>::new();
    for (key, item) in items {
        let key = comparable(key);
        // Whoever types part of a long name is as close as one slip.
        let distance = if key != name && key.contains(&name) { 1 } else { strsim::osa_distance(&name, &key) };
        let entry = (distance, item);
        if best.iter().all(|other| other.1 != entry.1 || other.0 > distance) {
            best.retain(|other| other.1 != entry.1);
            best.insert(best.partition_point(|other| *other < entry), entry);
            best.truncate(SUGGESTIONS);
        }
    }
    best.into_iter().map(|(_, item)| item).collect()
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
    /// Every other spelling, without spaces. Built by the first look-up that needs it.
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

    #[inline]
    pub fn get(&self, name: &str) -> Result<&T> {
        self.by_name.get(name).map_or_else(|| self.get_by_alias(name), |&index| Ok(&self.items[index]))
    }

    fn get_by_alias(&self, name: &str) -> Result<&T> {
        let aliases = self.by_alias.get_or_init(|| self.aliases());
        let shown = |&index: &usize| {
            let name = self.items[index].name();
            demangle(name).unwrap_or_else(|| name.to_string())
        };
        let key = without_spaces(name);
        match aliases.get(&key).map(Vec::as_slice) {
            Some(&[index]) => Ok(&self.items[index]),
            Some(several) => Err(Error::Ambiguous {
                kind: T::KIND,
                name: name.to_owned(),
                count: several.len(),
                candidates: several.iter().take(SUGGESTIONS).map(shown).collect(),
            }),
            None => {
                let spellings = aliases.iter().flat_map(|(alias, items)| {
                    items.iter().take(SUGGESTIONS).map(|&index| (&**alias, index))
                });
                let suggestions = nearest(&key, spellings).iter().map(shown).collect();
                Err(Error::NotFound { kind: T::KIND, name: name.to_owned(), suggestions })
            }
        }
    }

    fn aliases(&self) -> HashMap<String, Vec<usize>> {
        let mut aliases = HashMap::<String, Vec<usize>>::new();
        for (index, item) in
            self.items.iter().enumerate().filter(|(index, item)| self.by_name[item.name()] == *index)
        {
            let name = item.name();
            let options = DemangleOptions::new().no_return_type();
            let short = demangle_with(name, options.no_params());
            let template =
                short.as_deref().and_then(|short| short.split_once('<')).map(|(stem, _)| stem.to_owned());
            let spellings = [
                Some(name.to_string()),
                item.symbol(),
                demangle(name),
                demangle_with(name, options),
                short,
                template,
            ];
            for spelling in spellings.into_iter().flatten() {
                let items = aliases.entry(without_spaces(&spelling)).or_default();
                if items.last() != Some(&index) {
                    items.push(index);
                }
            }
        }
        aliases
    }
}

/// Demanglers and people disagree about spaces, as in `float *` and `> >`.
fn without_spaces(name: &str) -> String {
    name.replace(' ', "")
}
