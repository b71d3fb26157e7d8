//! The pointers that C passes in.
//!
//! Rust code cannot make these types. They only arrive as arguments, for which the headers promise null or what
//! the type says, so their methods are safe.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

use crate::status::{Result, Status};

/// The number by which C names an agent, a signal, an executable and so on.
pub type Handle = u64;
/// An address or a caller's datum, which is only passed on.
pub type Address = u64;

/// What a null pointer or a missing callback gives.
pub fn given<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or(Status::INVALID_ARGUMENT)
}

/// Refuses an argument unless a condition holds.
pub fn require(condition: bool) -> Result {
    given(condition.then_some(()))
}

/// Where a result goes.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    /// Refuses null before any work is done.
    pub fn check(self) -> Result {
        require(!self.0.is_null())
    }

    pub fn set(self, value: T) -> Result {
        self.set_all(&[value])
    }

    /// For a parameter that has room for this many.
    pub fn set_all(self, values: &[T]) -> Result {
        // SAFETY: the caller of the C function has made room.
        self.check()
            .map(|()| unsafe { self.0.cast::<u8>().copy_from(values.as_ptr().cast(), size_of_val(values)) })
    }

    /// For an array that is read first.
    pub fn get_all(self, count: usize) -> Result<Vec<T>> {
        In(self.0).array(count).map(<[T]>::to_vec)
    }

    /// For a parameter that is read first.
    pub fn get(self) -> Result<T> {
        In(self.0).get()
    }
}

/// Where the answer to a query goes. The attribute decides its type.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Value(Out<u8>);

impl Value {
    pub fn check(self) -> Result {
        self.0.check()
    }

    pub fn put(self, answer: impl Answer) -> Result {
        answer.write(self)
    }

    /// Writes no more than the first `size` bytes of a struct, of which the caller may know an older version.
    pub fn put_start<T>(self, answer: &T, size: usize) -> Result {
        let (from, size) = (std::ptr::from_ref(answer).cast(), size.min(size_of::<T>()));
        // SAFETY: the caller of the C function has made room.
        self.check().map(|()| unsafe { self.0.0.copy_from(from, size) })
    }

    /// The size that such a struct states in its first field.
    pub fn stated_size(self) -> Result<u32> {
        In(self.0.0.cast()).get()
    }
}

pub trait Answer {
    fn write(&self, value: Value) -> Result;
}

impl<T: Copy> Answer for T {
    fn write(&self, value: Value) -> Result {
        value.put_start(self, usize::MAX)
    }
}

/// An answer of any length, with no terminator added.
pub struct Bytes<T>(pub T);

impl<T: AsRef<[u8]>> Answer for Bytes<T> {
    fn write(&self, value: Value) -> Result {
        value.0.set_all(self.0.as_ref())
    }
}

/// A text as `char[N]`, cut short if need be.
pub fn c_array<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().filter(|_| index + 1 < N).unwrap_or(0))
}

/// One argument or an array of them.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    /// For a pointer inside a struct that C passed in.
    ///
    /// # Safety
    /// The headers promise of the address what they would of such an argument.
    pub unsafe fn from_address(address: Address) -> Self {
        Self(address as *const T)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn get(self) -> Result<T> {
        // SAFETY: it points to a `T`.
        require(!self.is_null()).map(|()| unsafe { self.0.read_unaligned() })
    }

    /// The array, given the parameter that holds its length. It lasts as long as the C function's contract says.
    pub fn array<'a>(self, count: impl TryInto<usize>) -> Result<&'a [T]> {
        match given(count.try_into().ok().filter(|&count| count <= isize::MAX as usize / size_of::<T>()))? {
            0 => Ok(&[]),
            // SAFETY: it points to that many.
            count => require(!self.is_null()).map(|()| unsafe { std::slice::from_raw_parts(self.0, count) }),
        }
    }

    /// As [`array`](Self::array), where the pointer must be null exactly if the length is 0.
    pub fn optional_array<'a>(self, count: impl TryInto<usize>) -> Result<&'a [T]> {
        self.array(count).and_then(|array| require(array.is_empty() == self.is_null()).map(|()| array))
    }
}

/// A string.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Text {
    pub fn get<'a>(self) -> Result<Cow<'a, str>> {
        // SAFETY: it points to a string that lasts for the call.
        require(!self.0.is_null()).map(|()| unsafe { CStr::from_ptr(self.0) }.to_string_lossy())
    }
}

/// The function that an iteration calls with each handle and the caller's datum.
pub type Visitor = Option<extern "C" fn(Handle, Address) -> Status>;
/// The same, with the handle of the items' owner first.
pub type OwnerVisitor = Option<extern "C" fn(Handle, Handle, Address) -> Status>;

/// Visits each handle until the visitor returns anything but success, which is then the result.
pub fn iterate(handles: impl IntoIterator<Item = Handle>, visitor: Visitor, data: Address) -> Result {
    let visit = given(visitor)?;
    handles.into_iter().try_for_each(|handle| visit(handle, data).into_result())
}
