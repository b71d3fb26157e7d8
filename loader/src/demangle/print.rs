//! Turns nodes into text. A type has a left and a right part, as in `int (*` and `)[4]`.

use super::{Id, Node, Sigil};

/// Back-references let a short name stand for an enormous one. This bounds the work for each of its bytes.
const MAX_EXPANSION: usize = 128;
const MAX_DEPTH: u32 = 256;

pub(super) fn print(nodes: &[Node<'_>], root: Id, mangled_size: usize) -> Option<String> {
    Printer::new(nodes, mangled_size).spell(root)
}

pub(super) struct Printer<'a> {
    nodes: &'a [Node<'a>],
    text: String,
    fuel: usize,
    depth: u32,
    /// Which part of a pack the innermost expansion has reached, and the size of the pack that it met.
    pub pack_index: usize,
    pack_size: Option<usize>,
}

impl<'a> Printer<'a> {
    pub fn new(nodes: &'a [Node<'a>], mangled_size: usize) -> Self {
        let fuel = mangled_size.saturating_mul(MAX_EXPANSION);
        Self { nodes, text: String::new(), fuel, depth: 0, pack_index: 0, pack_size: None }
    }

    pub fn spell(&mut self, id: Id) -> Option<String> {
        self.whole(id)?;
        Some(std::mem::take(&mut self.text))
    }

    /// How many parameters the pattern of an expansion stands for.
    pub fn size_of_pack_in(&mut self, pattern: Id) -> Option<usize> {
        (self.pack_index, self.pack_size) = (0, None);
        self.spell(pattern)?;
        self.pack_size
    }

    fn write(&mut self, text: &str) -> Option<()> {
        self.fuel = self.fuel.checked_sub(text.len())?;
        self.text.push_str(text);
        Some(())
    }

    /// The node that `id` stands for at this point of an expansion.
    pub fn resolve(&mut self, mut id: Id) -> Option<&'a Node<'a>> {
        loop {
            self.fuel = self.fuel.checked_sub(1)?;
            let Node::Pack(parts) = &self.nodes[id] else { return Some(&self.nodes[id]) };
            self.pack_size = Some(parts.len());
            let Some(&part) = parts.get(self.pack_index) else { return Some(&Node::Text("")) };
            id = part;
        }
    }

    fn whole(&mut self, id: Id) -> Option<()> {
        self.visit(id, Self::left)?;
        self.visit(id, Self::right)
    }

    fn visit(&mut self, id: Id, part: fn(&mut Self, &'a Node<'a>) -> Option<()>) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        let node = self.resolve(id)?;
        part(self, node)?;
        self.depth -= 1;
        Some(())
    }

    fn left(&mut self, node: &'a Node<'a>) -> Option<()> {
        match *node {
            Node::Text(text) | Node::BuiltIn(text) => self.write(text),
            Node::Join(ref parts) => parts.iter().try_for_each(|&part| self.whole(part)),
            Node::List(ref parts) | Node::Pack(ref parts) => self.list(parts),
            Node::Scoped(scope, name) => {
                self.whole(scope)?;
                self.write("::")?;
                self.whole(name)
            }
            Node::Template(name, arguments) => {
                self.whole(name)?;
                self.write("<")?;
                self.whole(arguments)?;
                self.write(">")
            }
            Node::Expansion(pattern) => self.expand(pattern),
            Node::Qualified(inner, qualifiers) => {
                self.visit(inner, Self::left)?;
                self.whole(qualifiers)
            }
            Node::Pointer(target, sigil) => self.pointer(target, sigil),
            Node::Array(element, _) => self.visit(element, Self::left),
            Node::Vector(element, extent) => {
                self.whole(element)?;
                self.write(" vector[")?;
                self.whole(extent)?;
                self.write("]")
            }
            Node::Function(returned, _) => {
                self.visit(returned, Self::left)?;
                self.write(" ")
            }
        }
    }

    fn right(&mut self, node: &'a Node<'a>) -> Option<()> {
        match *node {
            Node::Qualified(inner, _) => self.visit(inner, Self::right),
            Node::Pointer(target, sigil) => {
                let (target, _) = self.collapse(target, sigil)?;
                if self.opening(target)?.is_some() {
                    self.write(")")?;
                }
                self.visit(target, Self::right)
            }
            Node::Array(element, extent) => {
                self.write(if self.text.ends_with(']') { "[" } else { " [" })?;
                self.whole(extent)?;
                self.write("]")?;
                self.visit(element, Self::right)
            }
            Node::Function(returned, parameters) => {
                self.whole(parameters)?;
                self.visit(returned, Self::right)
            }
            _ => Some(()),
        }
    }

    fn pointer(&mut self, target: Id, sigil: Sigil) -> Option<()> {
        let (target, sigil) = self.collapse(target, sigil)?;
        self.visit(target, Self::left)?;
        let opening = self.opening(target)?;
        self.write(opening.unwrap_or(if matches!(sigil, Sigil::MemberOf(_)) { " " } else { "" }))?;
        match sigil {
            Sigil::Pointer => self.write("*"),
            Sigil::Reference => self.write("&"),
            Sigil::RvalueReference => self.write("&&"),
            Sigil::MemberOf(class) => self.whole(class).and_then(|()| self.write("::*")),
        }
    }

    /// A reference to a reference is one reference.
    fn collapse(&mut self, mut target: Id, mut sigil: Sigil) -> Option<(Id, Sigil)> {
        let is_reference = |sigil| matches!(sigil, Sigil::Reference | Sigil::RvalueReference);
        while let Node::Pointer(inner, inner_sigil) = *self.resolve(target)?
            && is_reference(sigil)
            && is_reference(inner_sigil)
        {
            target = inner;
            sigil = if sigil == Sigil::Reference { sigil } else { inner_sigil };
        }
        Some((target, sigil))
    }

    /// The parenthesis that a pointer to `target` needs, if any.
    fn opening(&mut self, mut target: Id) -> Option<Option<&'static str>> {
        loop {
            match *self.resolve(target)? {
                Node::Qualified(inner, _) => target = inner,
                Node::Array(..) => return Some(Some(" (")),
                Node::Function(..) => return Some(Some("(")),
                _ => return Some(None),
            }
        }
    }

    /// An empty pack takes its comma with it.
    fn list(&mut self, parts: &[Id]) -> Option<()> {
        let start = self.text.len();
        for &part in parts {
            let before = self.text.len();
            self.write(if before == start { "" } else { ", " })?;
            let after = self.text.len();
            self.whole(part)?;
            if self.text.len() == after {
                self.text.truncate(before);
            }
        }
        Some(())
    }

    fn expand(&mut self, pattern: Id) -> Option<()> {
        let (outer, start) = ((self.pack_index, self.pack_size), self.text.len());
        (self.pack_index, self.pack_size) = (0, None);
        self.whole(pattern)?;
        match self.pack_size {
            None => self.write("...")?,
            Some(0) => self.text.truncate(start),
            Some(size) => {
                for index in 1..size {
                    self.pack_index = index;
                    self.write(", ")?;
                    self.whole(pattern)?;
                }
            }
        }
        (self.pack_index, self.pack_size) = outer;
        Some(())
    }
}
