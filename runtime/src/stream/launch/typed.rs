//! Kernels whose arguments the compiler checks.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use bytemuck::Pod;

use super::{Args, Payload, Shape, Value};
use crate::base::{LaunchError, Result};
use crate::stream::buffer::sealed::Located;
use crate::stream::buffer::{Access, InOut, Memory, MemoryMut, OwnedRegion};
use crate::stream::module::Kernel;

/// A pointer parameter that the kernel only reads through. It takes `&buffer`, `&view`, an [`InOut`], an
/// `Option` of those, or [`Null`].
#[derive(Debug)]
pub struct In<T>(PhantomData<fn() -> T>);

/// A pointer parameter that the kernel may read and write through. It takes `&mut buffer`, `&mut view`, an
/// [`InOut`], an `Option` of those, or [`Null`]. A shared borrow will not do:
/// ```compile_fail,E0277
/// use aqlrt::{Buffer, Grid, Out, Stream, TypedKernel};
///
/// fn shared(stream: &mut Stream, clear: &TypedKernel<(Out<f32>,)>, grid: Grid, buffer: &Buffer<f32>) {
///     unsafe { stream.launch(clear, grid, (buffer,)) };
/// }
/// ```
#[derive(Debug)]
pub struct Out<T>(PhantomData<fn() -> T>);

/// A pointer that the runtime does not track, as a parameter and as its argument. A launch that has one
/// gets system-wide fences. That does not write back another GPU's cache, so pass a peer's buffer itself and not its
/// address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub u64);

/// OpenCL's `local` pointer, as a parameter; as its argument, the bytes of LDS that it points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local(pub u32);

/// A null pointer, as the argument for an [`In`] or an [`Out`]. A bare `None` would lack a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Null;

// The items of these traits have types that no other crate can name, so none can implement them.

/// The type of a kernel's parameter: [`In`], [`Out`], [`Address`], [`Local`], or any [`Pod`] scalar, array or
/// struct that is passed by value. A three-element vector takes the room of four.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the type of a kernel's parameter",
    note = "a pointer is `In<T>` or `Out<T>`, and a value is a `bytemuck::Pod` type; a `bool` is a `u8`"
)]
pub trait Param {
    #[doc(hidden)]
    const SHAPE: Shape;
}

/// A tuple of up to 24 [`Param`]s.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a kernel's signature",
    note = "write a tuple of up to 24 parameters, such as `(In<f32>, Out<f32>, u32)` or `(Out<f32>,)`"
)]
pub trait Signature {
    #[doc(hidden)]
    const SHAPES: &[Shape];
}

/// What can be passed for the parameter `P`.
pub trait Argument<P> {
    #[doc(hidden)]
    fn value(&self) -> Value<'_>;
}

/// An [`Argument`] at a position, which the compiler's message can then give.
#[diagnostic::on_unimplemented(
    message = "argument {INDEX} of the launch is `{Self}`, and the kernel takes `{P}`",
    label = "expected `{P}`",
    note = "`In<T>` takes `&buffer`, `Out<T>` takes `&mut buffer`, and a value takes exactly its own type"
)]
pub trait ArgumentAt<P, const INDEX: usize> {
    fn value_at(&self) -> Value<'_>;
}

#[diagnostic::do_not_recommend]
impl<P, A: Argument<P>, const INDEX: usize> ArgumentAt<P, INDEX> for A {
    #[inline(always)]
    fn value_at(&self) -> Value<'_> {
        self.value()
    }
}

/// A tuple with an [`Argument`] for each parameter of the signature `S`.
#[diagnostic::on_unimplemented(
    message = "the kernel takes the arguments `{S}`",
    label = "expected a tuple with one argument for each of those",
    note = "a tuple of one is written `(x,)`"
)]
pub trait Arguments<S>: TupleFor<S> {}

// With this one implementation, the compiler does not list those of all tuples under a wrong argument.
impl<S, A: TupleFor<S>> Arguments<S> for A {}

pub trait TupleFor<S> {
    fn each(&self, visit: impl FnMut(usize, Value<'_>));
}

macro_rules! params {
    ($([$($generics:tt)*] $param:ty = $shape:expr;)*) => {
        $(#[diagnostic::do_not_recommend]
        impl<$($generics)*> Param for $param {
            const SHAPE: Shape = $shape;
        })*
    };
}

params! {
    [T: Pod] T = Shape::value::<T>();
    [T: Pod] In<T> = Shape::pointer::<T>(Access::Read);
    [T: Pod] Out<T> = Shape::pointer::<T>(Access::ReadWrite);
    [] Address = Shape::ADDRESS;
    [] Local = Shape::LOCAL;
}

macro_rules! arguments {
    ($([$($generics:tt)*] $argument:ty as $param:ty = |$this:ident| $value:expr;)*) => {
        $(impl<$($generics)*> Argument<$param> for $argument {
            #[inline]
            fn value(&self) -> Value<'_> {
                let $this = self;
                $value
            }
        })*
    };
}

arguments! {
    [T: Pod] T as T = |value| Value::Bytes(bytemuck::bytes_of(value));
    [T, M: Memory<Element = T>] &M as In<T> = |memory| Value::Memory(memory.region());
    [T, M: MemoryMut<Element = T>] &mut M as Out<T> = |memory| Value::Memory(memory.region().with(Access::ReadWrite));
    [T] InOut<'_, T> as In<T> = |memory| Value::Memory(memory.0.region());
    [T] InOut<'_, T> as Out<T> = |memory| Value::Memory(memory.0.region().with(Access::ReadWrite));
    [T] Null as In<T> = |_null| Value::Address(0);
    [T] Null as Out<T> = |_null| Value::Address(0);
    [T, A: Argument<In<T>>] Option<A> as In<T> = |maybe| maybe.as_ref().map_or(Value::Address(0), A::value);
    [T, A: Argument<Out<T>>] Option<A> as Out<T> = |maybe| maybe.as_ref().map_or(Value::Address(0), A::value);
    [] Address as Address = |address| Value::Address(address.0);
    [] Local as Local = |local| Value::Local(local.0);
}

macro_rules! tuples {
    ([$($index:tt $param:ident $argument:ident)*] $($next:tt $next_param:ident $next_argument:ident $($rest:tt)*)?) => {
        impl<$($param: Param),*> Signature for ($($param,)*) {
            const SHAPES: &[Shape] = &[$($param::SHAPE),*];
        }

        impl<$($param, $argument: ArgumentAt<$param, $index>),*> TupleFor<($($param,)*)> for ($($argument,)*) {
            #[inline(always)]
            #[allow(unused_mut, unused_variables)]
            fn each(&self, mut visit: impl FnMut(usize, Value<'_>)) {
                $(visit($index, self.$index.value_at());)*
            }
        }

        tuples!(@next [$($index $param $argument)*] $($next $next_param $next_argument $($rest)*)?);
    };
    (@next [$($done:tt)*]) => {};
    (@next [$($done:tt)*] $index:tt $param:ident $argument:ident $($rest:tt)*) => {
        tuples!([$($done)* $index $param $argument] $($rest)*);
    };
}

tuples!([] 0 P0 A0 1 P1 A1 2 P2 A2 3 P3 A3 4 P4 A4 5 P5 A5 6 P6 A6 7 P7 A7 8 P8 A8 9 P9 A9 10 P10 A10 11 P11 A11
    12 P12 A12 13 P13 A13 14 P14 A14 15 P15 A15 16 P16 A16 17 P17 A17 18 P18 A18 19 P19 A19 20 P20 A20
    21 P21 A21 22 P22 A22 23 P23 A23);

/// A tuple that fits a checked signature.
pub(crate) struct Typed<'a, S, A>(&'a A, PhantomData<S>);

impl<'a, S, A: Arguments<S>> Typed<'a, S, A> {
    #[inline]
    pub fn new(arguments: &'a A) -> Self {
        Self(arguments, PhantomData)
    }
}

impl<S, A: Arguments<S>> Payload for Typed<'_, S, A> {
    #[inline(always)]
    fn each(&self, visit: impl FnMut(usize, Value<'_>)) {
        self.0.each(visit);
    }

    #[inline]
    fn check(&self, _: &Kernel) -> Result<(), LaunchError> {
        Ok(())
    }

    #[inline]
    fn indirect(&self) -> &[OwnedRegion] {
        &[]
    }

    #[inline]
    fn is_untracked(&self) -> bool {
        let mut untracked = false;
        self.each(|_, value| untracked |= matches!(value, Value::Address(1..)));
        untracked
    }
}

/// A [`Kernel`] whose parameters have been checked against the tuple `S`.
pub struct TypedKernel<S> {
    kernel: Kernel,
    signature: PhantomData<fn() -> S>,
}

impl Kernel {
    /// Checks a signature such as `(In<f32>, Out<f32>, u32)`, once: the number of parameters, their sizes, and which are
    /// pointers. Where the file [declares](Self::declarations) a type, the signature's must [stand for](crate::stands_for)
    /// it. [`In`] is refused for a pointer that the file shows to be written.
    pub fn typed<S: Signature>(&self) -> Result<TypedKernel<S>> {
        let (expected, given) = (self.params().len(), S::SHAPES.len());
        if expected != given {
            return Err(self.refuse(LaunchError::ArgumentCount { expected, given }));
        }
        let checked = S::SHAPES.iter().enumerate().try_for_each(|(index, shape)| shape.check(self, index));
        checked
            .and_then(|()| Shape::check_for_output(S::SHAPES, self))
            .map_err(|problem| self.refuse(problem))?;
        Ok(TypedKernel { kernel: self.clone(), signature: PhantomData })
    }
}

impl<S> TypedKernel<S> {
    /// Puts a tuple into an argument list that keeps its buffers, as a [`Graph`](crate::Graph) needs.
    pub fn bind(&self, arguments: impl Arguments<S>) -> Args {
        Typed::new(&arguments).to_args(self)
    }
}

impl<S> Deref for TypedKernel<S> {
    type Target = Kernel;

    #[inline]
    fn deref(&self) -> &Kernel {
        &self.kernel
    }
}

impl<S> Clone for TypedKernel<S> {
    fn clone(&self) -> Self {
        Self { kernel: self.kernel.clone(), signature: PhantomData }
    }
}

impl<S> fmt::Debug for TypedKernel<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kernel.fmt(formatter)
    }
}
