//! Types.

use super::parser::Parser;
use super::{Id, Node, Sigil};

const BUILT_IN: [(&str, &str); 30] = [
    ("v", "void"),
    ("w", "wchar_t"),
    ("b", "bool"),
    ("c", "char"),
    ("a", "signed char"),
    ("h", "unsigned char"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("i", "int"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("m", "unsigned long"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("f", "float"),
    ("d", "double"),
    ("e", "long double"),
    ("g", "__float128"),
    ("z", "..."),
    ("Dh", "half"),
    ("DF16_", "_Float16"),
    ("DF16b", "std::bfloat16_t"),
    ("Du", "char8_t"),
    ("Ds", "char16_t"),
    ("Di", "char32_t"),
    ("Da", "auto"),
    ("Dc", "decltype(auto)"),
    ("Dn", "std::nullptr_t"),
];

const SIGILS: [(&str, Sigil); 3] =
    [("P", Sigil::Pointer), ("R", Sigil::Reference), ("O", Sigil::RvalueReference)];

impl Parser<'_> {
    pub fn type_(&mut self) -> Option<Id> {
        if let Some(name) = self.one_of(&BUILT_IN) {
            return Some(self.add(Node::BuiltIn(name)));
        }
        let id = if self.rest.starts_with('S') && !self.rest.starts_with("St") {
            let id = self.substitution()?;
            if !self.rest.starts_with('I') {
                return Some(id);
            }
            self.with_arguments(id, false)?
        } else {
            self.nested(Self::new_type)?
        };
        Some(self.remember(id))
    }

    fn new_type(&mut self) -> Option<Id> {
        let node = if let Some(sigil) = self.one_of(&SIGILS) {
            Node::Pointer(self.type_()?, sigil)
        } else if self.rest.starts_with(['r', 'V', 'K', 'U', 'F']) || self.rest.starts_with("DoF") {
            return self.qualified_type();
        } else if self.eat("M") {
            let class = self.type_()?;
            Node::Pointer(self.type_()?, Sigil::MemberOf(class))
        } else if self.eat("A") {
            let extent = self.extent()?;
            Node::Array(self.type_()?, extent)
        } else if self.eat("Dv") {
            let extent = self.extent()?;
            Node::Vector(self.type_()?, extent)
        } else if self.eat("Dp") {
            Node::Expansion(self.type_()?)
        } else if let Some(kind) = self.one_of(&[("DB", "_BitInt("), ("DU", "unsigned _BitInt(")]) {
            return self.extent().map(|bits| self.surround(kind, bits, ")"));
        } else if self.eat("u6__bf16") {
            Node::BuiltIn("__bf16")
        } else if self.eat("u") {
            return self.identifier();
        } else if self.rest.starts_with('T') {
            let id = self.template_parameter()?;
            if !self.rest.starts_with('I') {
                return Some(id);
            }
            self.remember(id);
            return self.with_arguments(id, false);
        } else {
            let is_name = self.at_digit() || self.rest.starts_with(['N', 'Z', 'S']);
            return if is_name { self.name(false).map(|name| name.id) } else { None };
        };
        Some(self.add(node))
    }

    fn extent(&mut self) -> Option<Id> {
        let extent = if self.at_digit() || self.rest.starts_with('_') {
            let digits = self.digits();
            self.text(digits)
        } else {
            self.expression()?
        };
        self.eat("_").then_some(extent)
    }

    /// A type with qualifiers, or a function type, whose qualifiers follow its parameters.
    fn qualified_type(&mut self) -> Option<Id> {
        let address_space = if self.eat("U") { Some(self.identifier()?) } else { None };
        let mut qualifiers = self.qualifiers();
        if let Some(name) = address_space {
            let parts = vec![qualifiers, self.surround(" ", name, "")];
            qualifiers = self.add(Node::Join(parts));
        }
        let node = match self.one_of(&[("F", ""), ("DoF", " noexcept")]) {
            Some(exceptions) => {
                let returned = self.type_()?;
                let parts = vec![self.parameters()?, qualifiers, self.text(exceptions)];
                self.expect("E")?;
                Node::Function(returned, self.add(Node::Join(parts)))
            }
            None => Node::Qualified(self.type_()?, qualifiers),
        };
        Some(self.add(node))
    }

    pub fn qualifiers(&mut self) -> Id {
        let found =
            [("r", " restrict"), ("V", " volatile"), ("K", " const")].map(|entry| self.one_of(&[entry]));
        let parts = found.into_iter().rev().flatten().map(|qualifier| self.text(qualifier)).collect();
        self.add(Node::Join(parts))
    }
}
