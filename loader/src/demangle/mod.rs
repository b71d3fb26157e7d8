//! Demangles C++ names of the Itanium ABI, as `llvm-cxxfilt` prints them.
//!
//! Names come from untrusted files, and a parser that backtracks takes hours on some of 60 bytes. This one
//! reads each byte once. It knows the grammar that the names of kernels and variables use, and no more.

mod expression;
mod name;
mod parameters;
mod parser;
mod print;
mod types;

pub(crate) use parameters::parameter_types;
use parser::Parser;

/// The index of a [`Node`]. Back-references share nodes.
type Id = usize;

enum Node<'a> {
    Text(&'a str),
    /// A type of the language's own, which no class of the same name is mistaken for.
    BuiltIn(&'a str),
    /// Parts with nothing between them.
    Join(Vec<Id>),
    /// Parts with commas between them.
    List(Vec<Id>),
    /// `scope::name`.
    Scoped(Id, Id),
    /// `name<arguments>`.
    Template(Id, Id),
    /// A parameter pack, which stands for each of its parts in turn inside an expansion.
    Pack(Vec<Id>),
    Expansion(Id),
    /// A type and its ` const` or the like.
    Qualified(Id, Id),
    Pointer(Id, Sigil),
    /// An element type and an extent.
    Array(Id, Id),
    /// The same, of a vector.
    Vector(Id, Id),
    /// A return type, and the parameters with their parentheses.
    Function(Id, Id),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sigil {
    Pointer,
    Reference,
    RvalueReference,
    MemberOf(Id),
}

/// The C++ declaration that `name` stands for, if it is a mangled name.
///
/// A signature that uses rare grammar, such as most of `decltype`, is shown as `(...)`.
///
/// ```
/// assert_eq!(aqlrt_loader::demangle("_Z4fillPfi").unwrap(), "fill(float*, int)");
/// assert_eq!(aqlrt_loader::demangle("fill"), None);
/// ```
pub fn demangle(name: &str) -> Option<String> {
    spellings(name).next()
}

/// The demangled name with its scope and template arguments, but without its parameters or return type.
///
/// ```
/// assert_eq!(aqlrt_loader::demangle_name("_ZN3ops4fillIfEEvPT_").unwrap(), "ops::fill<float>");
/// ```
pub fn demangle_name(name: &str) -> Option<String> {
    spellings(name).nth(2)
}

/// The declaration, then the same without its return type, its parameters and its template arguments.
pub(crate) fn spellings(name: &str) -> impl Iterator<Item = String> {
    Parser::symbol(name).into_iter().flat_map(move |(nodes, roots)| {
        roots.into_iter().map_while(move |root| print::print(&nodes, root, name.len()))
    })
}
