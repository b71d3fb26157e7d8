//! Names, with their scopes and template arguments.

use super::expression::OPERATORS;
use super::parser::Parser;
use super::{Id, Node};

const STANDARD_NAMES: [(&str, &str); 6] = [
    ("Sa", "std::allocator"),
    ("Sb", "std::basic_string"),
    ("Ss", "std::string"),
    ("Si", "std::istream"),
    ("So", "std::ostream"),
    ("Sd", "std::iostream"),
];

pub(super) struct Name {
    pub id: Id,
    /// What follows a member function's parameters.
    pub qualifiers: Id,
    /// Whether a function of this name has its return type mangled, as most templates do.
    pub has_return_type: bool,
}

impl Parser<'_> {
    /// `declares` is set for the name of a function or variable, whose template arguments `T_` refers to.
    pub fn name(&mut self, declares: bool) -> Option<Name> {
        self.nested(|parser| {
            if parser.eat("N") {
                parser.nested_name(declares)
            } else if parser.eat("Z") {
                parser.local_name(declares)
            } else {
                let scope = parser.eat("St").then(|| parser.text("std"));
                let mut id = parser.component(scope)?;
                let has_return_type = parser.rest.starts_with('I');
                if has_return_type {
                    parser.remember(id);
                    id = parser.with_arguments(id, declares)?;
                }
                Some(Name { id, qualifiers: parser.text(""), has_return_type })
            }
        })
    }

    fn nested_name(&mut self, declares: bool) -> Option<Name> {
        let constness = self.qualifiers();
        let reference = self.one_of(&[("R", " &"), ("O", " &&")]).unwrap_or_default();
        let qualifiers = self.surround("", constness, reference);
        let mut so_far = if self.eat("St") {
            Some(self.text("std"))
        } else if self.rest.starts_with('S') {
            Some(self.substitution()?)
        } else if self.rest.starts_with('T') {
            Some(self.template_parameter().map(|id| self.remember(id))?)
        } else {
            None
        };
        let mut is_constructor = false;
        loop {
            let has_arguments = self.rest.starts_with('I');
            let id = if has_arguments {
                self.with_arguments(so_far?, declares)?
            } else {
                is_constructor = self.rest.starts_with(['C', 'D']);
                self.component(so_far)?
            };
            if self.eat("E") {
                return Some(Name { id, qualifiers, has_return_type: has_arguments && !is_constructor });
            }
            so_far = Some(self.remember(id));
            // Marks a variable whose initialiser holds the lambda that follows.
            self.eat("M");
        }
    }

    fn local_name(&mut self, declares: bool) -> Option<Name> {
        let function = self.inner_encoding()?;
        let name = self.name(declares)?;
        // Tells apart locals of one name, and is not shown.
        if self.eat("__") {
            self.index(10)?;
        } else if let [b'_', b'0'..=b'9', ..] = self.rest.as_bytes() {
            self.rest = &self.rest[2..];
        }
        Some(Name { id: self.add(Node::Scoped(function, name.id)), ..name })
    }

    /// One unqualified name, joined to its scope.
    fn component(&mut self, scope: Option<Id>) -> Option<Id> {
        // Internal linkage is not shown.
        self.eat("L");
        let mut id = if self.at_digit() {
            self.identifier()?
        } else if self.eat("Ut") {
            self.numbered("'unnamed")?
        } else if self.eat("Ul") {
            let outer = self.template_parameters.take();
            let parameters = self.parameters()?;
            self.template_parameters = outer;
            self.expect("E")?;
            let parts = vec![self.numbered("'lambda")?, parameters];
            self.add(Node::Join(parts))
        } else if let Some(tilde) =
            self.one_of(&[("C1", ""), ("C2", ""), ("D0", "~"), ("D1", "~"), ("D2", "~")])
        {
            let class = self.last_identifier(scope?)?;
            self.surround(tilde, class, "")
        } else {
            let (symbol, _) =
                self.one_of(&OPERATORS).or_else(|| self.one_of(&[("cl", ("()", 0)), ("ix", ("[]", 0))]))?;
            let symbol = self.text(symbol);
            self.surround("operator", symbol, "")
        };
        while self.eat("B") {
            let tag = self.identifier()?;
            let parts = vec![id, self.surround("[abi:", tag, "]")];
            id = self.add(Node::Join(parts));
        }
        Some(scope.map_or(id, |scope| self.add(Node::Scoped(scope, id))))
    }

    fn numbered(&mut self, kind: &'static str) -> Option<Id> {
        let number = self.digits();
        self.expect("_")?;
        let number = self.text(number);
        Some(self.surround(kind, number, "'"))
    }

    /// The name of a class without its scope and arguments.
    fn last_identifier(&self, class: Id) -> Option<Id> {
        let class = if let Node::Template(name, _) = self.nodes[class] { name } else { class };
        match self.nodes[class] {
            Node::Scoped(_, name) => Some(name),
            Node::Text(name) if !name.starts_with("std::") => Some(class),
            _ => None,
        }
    }

    /// A length and that many bytes.
    pub fn identifier(&mut self) -> Option<Id> {
        let length = self.digits().parse().ok().filter(|&length| length > 0)?;
        let (name, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(self.text(if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name }))
    }

    pub fn substitution(&mut self) -> Option<Id> {
        if let Some(name) = self.one_of(&STANDARD_NAMES) {
            return Some(self.text(name));
        }
        self.expect("S")?;
        let index = self.index(36)?;
        self.substitutions.get(index).copied()
    }

    pub fn template_parameter(&mut self) -> Option<Id> {
        self.expect("T")?;
        let index = self.index(10)?;
        match &self.template_parameters {
            Some(parameters) => parameters.get(index).copied(),
            None => Some(self.text("auto")),
        }
    }

    /// `name<...>`, from `I` to `E`.
    pub fn with_arguments(&mut self, name: Id, declares: bool) -> Option<Id> {
        self.expect("I")?;
        if declares {
            self.template_parameters = Some(Vec::new());
        }
        let arguments = self.until_end(|parser| {
            let argument = parser.template_argument()?;
            if declares {
                let parameter = match &parser.nodes[argument] {
                    Node::List(parts) => parser.add(Node::Pack(parts.clone())),
                    _ => argument,
                };
                parser.template_parameters.as_mut()?.push(parameter);
            }
            Some(argument)
        })?;
        let arguments = self.add(Node::List(arguments));
        Some(self.add(Node::Template(name, arguments)))
    }

    fn template_argument(&mut self) -> Option<Id> {
        self.nested(|parser| {
            // The declaration of the parameter may come first, and is not shown.
            parser.eat("Tp");
            if parser.eat("Tn") {
                parser.type_()?;
            } else {
                parser.eat("Ty");
            }
            if parser.eat("J") {
                let parts = parser.until_end(Self::template_argument)?;
                Some(parser.add(Node::List(parts)))
            } else if parser.eat("X") {
                parser.expression().filter(|_| parser.eat("E"))
            } else if parser.rest.starts_with('L') {
                parser.expression()
            } else {
                parser.type_()
            }
        })
    }
}
