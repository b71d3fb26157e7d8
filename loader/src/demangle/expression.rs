//! Expressions: the values of template arguments, and the conditions of `enable_if`.

use super::parser::Parser;
use super::{Id, Node};

/// The binary operators. A lower number binds more tightly.
pub(super) const OPERATORS: [(&str, (&str, u8)); 23] = [
    ("ml", ("*", 2)),
    ("dv", ("/", 2)),
    ("rm", ("%", 2)),
    ("pl", ("+", 3)),
    ("mi", ("-", 3)),
    ("ls", ("<<", 4)),
    ("rs", (">>", 4)),
    ("lt", ("<", 5)),
    ("gt", (">", 5)),
    ("le", ("<=", 5)),
    ("ge", (">=", 5)),
    ("eq", ("==", 6)),
    ("ne", ("!=", 6)),
    ("an", ("&", 7)),
    ("eo", ("^", 8)),
    ("or", ("|", 9)),
    ("aa", ("&&", 10)),
    ("oo", ("||", 11)),
    ("aS", ("=", 12)),
    ("pL", ("+=", 12)),
    ("mI", ("-=", 12)),
    ("mL", ("*=", 12)),
    ("dV", ("/=", 12)),
];
const UNARY: [(&str, &str); 4] = [("ad", "&"), ("nt", "!"), ("ng", "-"), ("co", "~")];
const INTEGER_SUFFIXES: [(&str, &str); 6] =
    [("i", ""), ("j", "u"), ("l", "l"), ("m", "ul"), ("x", "ll"), ("y", "ull")];

impl Parser<'_> {
    pub fn expression(&mut self) -> Option<Id> {
        self.operand(u8::MAX)
    }

    /// An expression, in parentheses if it binds less tightly than `loosest`.
    fn operand(&mut self, loosest: u8) -> Option<Id> {
        self.nested(|parser| {
            let Some((symbol, binding)) = parser.one_of(&OPERATORS) else { return parser.primary() };
            let (left, symbol_id) = (parser.operand(binding)?, parser.text(symbol));
            let parts = vec![left, parser.surround(" ", symbol_id, " "), parser.operand(binding - 1)?];
            let id = parser.add(Node::Join(parts));
            // A bare `>` would seem to end the template's arguments.
            Some(if binding > loosest || matches!(symbol, ">" | ">>") {
                parser.surround("(", id, ")")
            } else {
                id
            })
        })
    }

    fn primary(&mut self) -> Option<Id> {
        if let Some(symbol) = self.one_of(&UNARY) {
            self.operand(0).map(|operand| self.surround(symbol, operand, ""))
        } else if self.eat("L") {
            self.literal()
        } else if self.eat("st") {
            self.type_().map(|operand| self.surround("sizeof (", operand, ")"))
        } else if self.eat("sp") {
            self.expression().map(|pattern| self.add(Node::Expansion(pattern)))
        } else if self.eat("sr") {
            self.dependent_name()
        } else if self.at_digit() {
            self.simple_name()
        } else {
            self.template_parameter()
        }
    }

    fn literal(&mut self) -> Option<Id> {
        if self.eat("_Z") {
            return self.inner_encoding();
        }
        if let Some(word) =
            self.one_of(&[("b0E", "false"), ("b1E", "true"), ("DnE", "nullptr"), ("Dn0E", "nullptr")])
        {
            return Some(self.text(word));
        }
        let (cast, suffix) = match self.one_of(&INTEGER_SUFFIXES) {
            Some(suffix) => (self.text(""), suffix),
            // Their values are bit patterns.
            None if self.rest.starts_with(['f', 'd', 'e']) => return None,
            None => (self.type_().map(|type_| self.surround("(", type_, ")"))?, ""),
        };
        let sign = if self.eat("n") { "-" } else { "" };
        let digits = self.digits();
        self.expect("E")?;
        let parts = vec![cast, self.text(sign), self.text(digits), self.text(suffix)];
        Some(self.add(Node::Join(parts)))
    }

    /// Such as `std::is_same<T, int>::value`.
    fn dependent_name(&mut self) -> Option<Id> {
        let has_levels = self.eat("N") || self.at_digit();
        let mut scope = if self.at_digit() {
            self.simple_name()?
        } else if self.rest.starts_with('T') {
            self.template_parameter().map(|id| self.remember(id))?
        } else {
            self.substitution()?
        };
        if self.rest.starts_with('I') {
            scope = self.with_arguments(scope, false)?;
        }
        let mut names = if has_levels { self.until_end(Self::simple_name)? } else { Vec::new() };
        names.push(self.simple_name()?);
        Some(names.into_iter().fold(scope, |scope, name| self.add(Node::Scoped(scope, name))))
    }

    fn simple_name(&mut self) -> Option<Id> {
        let name = self.identifier()?;
        if self.rest.starts_with('I') { self.with_arguments(name, false) } else { Some(name) }
    }
}
