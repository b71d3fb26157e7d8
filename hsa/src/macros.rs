//! How functions are exported, and how queries, constants and structs are written down.

/// Defines a C function under each of its names. `exports.rs` lists them all, and gives them their symbols.
macro_rules! export {
    ($($($name:ident)|+ ($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {
        $(export!(@each [$($name)+] { ($($parameters)*) $(-> $result)? $body });)*
    };
    (@each [$($name:ident)+] $rest:tt) => { $(export!(@one $name $rest);)+ };
    (@one $name:ident { $($rest:tt)* }) => {
        pub(crate) extern "C" fn $name $($rest)*
    };
}

/// The value of a parameter, if its name is `attribute`.
macro_rules! if_attribute {
    (attribute $value:ident) => {
        Some($value)
    };
    ($other:tt $value:tt) => {
        None
    };
}

/// Exports functions that return a status. In place of their first parameter they check that the runtime is
/// initialised, and a panic becomes an error.
macro_rules! api {
    ($(fn $name:ident($runtime:tt: &Runtime $(, $parameter:tt: $type:ty)* $(,)?) -> Result $body:block)*) => {
        export! {$(
            $name($($parameter: $type),*) -> $crate::status::Status {
                let attribute = None$(.or(if_attribute!($parameter $parameter)))*;
                $crate::status::guard_query(stringify!($name), attribute, || {
                    let $runtime: &'static Runtime = Runtime::current()?;
                    let result: Result = $body;
                    result
                })
            }
        )*}
    };
}

/// Answers a query from a table of attributes. Each answer's type is the one that C expects.
macro_rules! answer {
    ($attribute:expr, $value:expr, { $($($name:ident = $number:literal)|+ => $answer:expr,)* } else $other:expr) => {
        #[allow(clippy::manual_range_patterns)]
        match $attribute {
            $($($number)|+ => $value.put($answer),)*
            _ => $other,
        }
    };
    ($attribute:expr, $value:expr, $table:tt) => {
        answer!($attribute, $value, $table else Err($crate::status::Status::INVALID_ARGUMENT))
    };
}

/// Declares C structs, and checks their sizes and the offsets of their fields.
macro_rules! c_struct {
    ($($name:ident: $size:literal { $($offset:literal $field:ident: $type:ty,)* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Default)]
        #[allow(non_camel_case_types, non_snake_case)]
        pub(crate) struct $name {
            $(pub $field: $type,)*
        }

        const _: () = {
            assert!(size_of::<$name>() == $size);
            $(assert!(std::mem::offset_of!($name, $field) == $offset);)*
        };
    )*};
}
