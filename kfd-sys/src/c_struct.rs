//! Declares a C struct with its size and the offset of each field.

/// The compiler checks the stated numbers against the Rust layout, and `scripts/interop` checks
/// the same numbers against the C headers.
macro_rules! c_struct {
    ($($(#[$attribute:meta])* $name:ident: $size:literal {
        $($offset:literal $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$attribute])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
        #[allow(non_camel_case_types, non_snake_case, missing_docs)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        const _: () = {
            assert!(size_of::<$name>() == $size);
            $(assert!(std::mem::offset_of!($name, $field) == $offset);)*
        };
    )*};
}
