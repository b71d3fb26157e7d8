//! The types of a function's parameters, from its mangled name.

use super::parser::Parser;
use super::print::Printer;
use super::{Id, Node, Sigil};
use crate::{Declaration, Type};

/// Back-references can chain far more pointers than the parser nests.
const MAX_DEPTH: u32 = 32;

/// The parameters of the function that `name` stands for, with parameter packs expanded.
pub(crate) fn parameter_types(name: &str) -> Option<Vec<Declaration>> {
    let (nodes, parameters) = Parser::function(name)?;
    let (mut printer, mut declared) = (Printer::new(&nodes, name.len()), Vec::new());
    for parameter in parameters {
        let (pattern, count) = match nodes[parameter] {
            Node::Expansion(pattern) => (pattern, printer.size_of_pack_in(pattern)?),
            _ => (parameter, 1),
        };
        for index in 0..count {
            printer.pack_index = index;
            let spelling = printer.spell(pattern)?;
            let (ty, _) = classify(&mut printer, pattern, 0).unwrap_or_default();
            declared.push(Declaration { name: None, spelling: Some(spelling), ty });
        }
    }
    Some(declared)
}

/// A type, and whether it is constant.
fn classify(printer: &mut Printer<'_>, id: Id, depth: u32) -> Option<(Type, bool)> {
    if depth == MAX_DEPTH {
        return None;
    }
    let inner = |printer: &mut Printer<'_>, id| classify(printer, id, depth + 1).unwrap_or_default();
    let ty = match *printer.resolve(id)? {
        Node::BuiltIn(name) => Type::of_built_in(name)?,
        Node::Text(name) => Type::of_class(name)?,
        Node::Qualified(qualified, qualifiers) => {
            let (ty, is_const) = inner(printer, qualified);
            return Some((ty, is_const || printer.spell(qualifiers)?.split(' ').any(|word| word == "const")));
        }
        Node::Pointer(target, Sigil::Pointer | Sigil::Reference | Sigil::RvalueReference) => {
            let (target, is_const) = inner(printer, target);
            Type::pointer(target, is_const)
        }
        Node::Array(element, extent) => {
            let (element, is_const) = inner(printer, element);
            let length = printer.spell(extent)?.parse().ok()?;
            return Some((Type::Array { element: Box::new(element), length }, is_const));
        }
        Node::Vector(element, extent) => {
            Type::padded_vector(&inner(printer, element).0, printer.spell(extent)?.parse().ok()?)?
        }
        Node::Template(name, arguments) => {
            let Node::Text("HIP_vector_type") = printer.resolve(name)? else { return None };
            let Node::List(arguments) = printer.resolve(arguments)? else { return None };
            let &[element, length] = &arguments[..] else { return None };
            let length = printer.spell(length)?.trim_end_matches('u').parse().ok()?;
            Type::vector(&inner(printer, element).0, length, length)?
        }
        _ => return None,
    };
    Some((ty, false))
}
