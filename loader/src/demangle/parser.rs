//! The parser's state, and the outermost rules of the grammar.

use super::name::Name;
use super::{Id, Node};

/// Keeps the recursion within a small stack.
const MAX_DEPTH: u32 = 96;

pub(super) struct Parser<'a> {
    pub rest: &'a str,
    pub nodes: Vec<Node<'a>>,
    /// What `S_`, `S0_` and so on stand for.
    pub substitutions: Vec<Id>,
    /// What `T_`, `T0_` and so on stand for. `None` inside a lambda's signature, where they are `auto`.
    pub template_parameters: Option<Vec<Id>>,
    depth: u32,
}

/// A function's declaration with and without its return type.
struct Declaration {
    whole: Id,
    without_return_type: Id,
}

impl<'a> Parser<'a> {
    fn new(mangled: &'a str) -> Option<Self> {
        Some(Self {
            rest: mangled.strip_prefix("_Z")?,
            nodes: Vec::new(),
            substitutions: Vec::new(),
            template_parameters: Some(Vec::new()),
            depth: 0,
        })
    }

    /// The nodes of a function's symbol, and the types of its parameters.
    pub fn function(symbol: &'a str) -> Option<(Vec<Node<'a>>, Vec<Id>)> {
        let mut parser = Self::new(symbol.split('.').next()?)?;
        if parser.name(true)?.has_return_type {
            parser.type_()?;
        }
        let types = parser.parameter_types()?;
        parser.rest.is_empty().then_some((parser.nodes, types))
    }

    /// The nodes of a whole symbol, and the roots of its spellings from the longest to the shortest.
    pub fn symbol(symbol: &'a str) -> Option<(Vec<Node<'a>>, [Id; 4])> {
        // A compiler marks its own copies of a function with a suffix.
        let (mangled, suffix) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
        let mut parser = Self::new(mangled)?;
        let name = parser.name(true)?;
        let Declaration { mut whole, without_return_type } =
            parser.declaration(&name).filter(|_| parser.rest.is_empty()).unwrap_or_else(|| {
                let whole = parser.surround("", name.id, "(...)");
                Declaration { whole, without_return_type: whole }
            });
        if !suffix.is_empty() {
            let parts = vec![whole, parser.text(" ("), parser.text(suffix), parser.text(")")];
            whole = parser.add(Node::Join(parts));
        }
        let stem = if let Node::Template(stem, _) = parser.nodes[name.id] { stem } else { name.id };
        Some((parser.nodes, [whole, without_return_type, name.id, stem]))
    }

    /// A function or variable inside another name, up to and including its `E`.
    pub fn inner_encoding(&mut self) -> Option<Id> {
        let outer = self.template_parameters.replace(Vec::new());
        let name = self.name(true)?;
        let declaration = self.declaration(&name)?;
        self.template_parameters = outer;
        self.eat("E").then_some(declaration.whole)
    }

    fn declaration(&mut self, name: &Name) -> Option<Declaration> {
        if self.rest.is_empty() || self.rest.starts_with('E') {
            return Some(Declaration { whole: name.id, without_return_type: name.id });
        }
        let returned = if name.has_return_type { Some(self.type_()?) } else { None };
        let parts = vec![name.id, self.parameters()?, name.qualifiers];
        let without_return_type = self.add(Node::Join(parts));
        let whole = returned.map_or(without_return_type, |returned| {
            let parts = vec![returned, self.text(" "), without_return_type];
            self.add(Node::Join(parts))
        });
        Some(Declaration { whole, without_return_type })
    }

    /// Parameter types in parentheses, up to an `E` or the end.
    pub fn parameters(&mut self) -> Option<Id> {
        let list = self.parameter_types().map(|types| self.add(Node::List(types)))?;
        Some(self.surround("(", list, ")"))
    }

    fn parameter_types(&mut self) -> Option<Vec<Id>> {
        let mut types = Vec::new();
        if !self.eat("v") {
            while !self.rest.is_empty() && !self.rest.starts_with('E') {
                types.push(self.type_()?);
            }
        }
        Some(types)
    }

    /// Applies a rule that may come back to itself.
    pub fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let result = if self.depth <= MAX_DEPTH { rule(self) } else { None };
        self.depth -= 1;
        result
    }

    /// Applies a rule until an `E`, and takes that too.
    pub fn until_end(&mut self, mut rule: impl FnMut(&mut Self) -> Option<Id>) -> Option<Vec<Id>> {
        let mut parts = Vec::new();
        while !self.eat("E") {
            parts.push(rule(self)?);
        }
        Some(parts)
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, prefix: &str) -> Option<()> {
        self.eat(prefix).then_some(())
    }

    /// Takes the first code of `table` that comes next, and gives its meaning.
    pub fn one_of<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|(code, _)| self.eat(code)).map(|&(_, meaning)| meaning)
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    pub fn digits(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_digit())
    }

    pub fn at_digit(&self) -> bool {
        self.rest.starts_with(|c: char| c.is_ascii_digit())
    }

    /// `_` is 0, and a number and `_` is one more than the number.
    pub fn index(&mut self, radix: u32) -> Option<usize> {
        let number = self.take_while(|c| c.is_digit(radix) && !c.is_ascii_lowercase());
        self.expect("_")?;
        if number.is_empty() { Some(0) } else { usize::from_str_radix(number, radix).ok()?.checked_add(1) }
    }

    pub fn add(&mut self, node: Node<'a>) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn text(&mut self, text: &'a str) -> Id {
        self.add(Node::Text(text))
    }

    pub fn surround(&mut self, before: &'a str, inner: Id, after: &'a str) -> Id {
        let parts = vec![self.text(before), inner, self.text(after)];
        self.add(Node::Join(parts))
    }

    /// Makes `id` the next thing that a back-reference can stand for.
    pub fn remember(&mut self, id: Id) -> Id {
        self.substitutions.push(id);
        id
    }
}
