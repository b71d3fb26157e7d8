//! A cursor over MessagePack that borrows its strings and never recurses.
//!
//! Metadata is most of the work of loading, so values are read in place and not through serde.

use rmp::Marker;

use crate::error::malformed;
use crate::{Error, Result};

#[derive(Clone, Copy)]
enum Token<'a> {
    Number(u64),
    Text(&'a [u8]),
    Array(u64),
    Map(u64),
    Other,
}

/// The data does not hold what was wanted. Kept small so that results travel in registers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wanted {
    More,
    Number,
    Text,
    Array,
    Map,
    Triple,
    ArgumentSize,
}

pub(super) struct Reader<'a> {
    rest: &'a [u8],
    length: usize,
}

impl<'a> Reader<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self { rest: data, length: data.len() }
    }

    pub fn explain(&self, wanted: Wanted) -> Error {
        let wanted = match wanted {
            Wanted::More => "more data",
            Wanted::Number => "an unsigned 32-bit number",
            Wanted::Text => "a string",
            Wanted::Array => "an array",
            Wanted::Map => "a map",
            Wanted::Triple => "three numbers",
            Wanted::ArgumentSize => "the .size of an argument",
        };
        malformed(format_args!(
            "the metadata should have {wanted} near its byte {}",
            self.length - self.rest.len()
        ))
    }

    #[inline(always)]
    fn take(&mut self, length: u64) -> Result<&'a [u8], Wanted> {
        let length = usize::try_from(length).map_err(|_| Wanted::More)?;
        self.rest.split_off(..length).ok_or(Wanted::More)
    }

    fn big_endian(&mut self, length: u64) -> Result<u64, Wanted> {
        Ok(self.take(length)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Takes bytes that follow their length, which is `width` bytes wide and leaves out `extra` of them.
    fn counted(&mut self, width: u64, extra: u64) -> Result<&'a [u8], Wanted> {
        let length = self.big_endian(width)?;
        self.take(length + extra)
    }

    #[inline(always)]
    fn marker(&mut self) -> Result<Marker, Wanted> {
        self.rest.split_off_first().map(|&byte| Marker::from_u8(byte)).ok_or(Wanted::More)
    }

    #[inline(always)]
    fn token(&mut self) -> Result<Token<'a>, Wanted> {
        match self.marker()? {
            Marker::FixStr(length) => self.take(length.into()).map(Token::Text),
            Marker::FixPos(value) => Ok(Token::Number(value.into())),
            Marker::FixMap(length) => Ok(Token::Map(length.into())),
            marker => self.long_token(marker),
        }
    }

    fn long_token(&mut self, marker: Marker) -> Result<Token<'a>, Wanted> {
        let signed = |value: u64, bits: u32| {
            if value >> (bits - 1) == 0 { Token::Number(value) } else { Token::Other }
        };
        Ok(match marker {
            Marker::False => Token::Number(0),
            Marker::True => Token::Number(1),
            Marker::U8 => Token::Number(self.big_endian(1)?),
            Marker::U16 => Token::Number(self.big_endian(2)?),
            Marker::U32 => Token::Number(self.big_endian(4)?),
            Marker::U64 => Token::Number(self.big_endian(8)?),
            Marker::I8 => signed(self.big_endian(1)?, 8),
            Marker::I16 => signed(self.big_endian(2)?, 16),
            Marker::I32 => signed(self.big_endian(4)?, 32),
            Marker::I64 => signed(self.big_endian(8)?, 64),
            Marker::Str8 | Marker::Bin8 => Token::Text(self.counted(1, 0)?),
            Marker::Str16 | Marker::Bin16 => Token::Text(self.counted(2, 0)?),
            Marker::Str32 | Marker::Bin32 => Token::Text(self.counted(4, 0)?),
            Marker::FixArray(length) => Token::Array(length.into()),
            Marker::Array16 => Token::Array(self.big_endian(2)?),
            Marker::Array32 => Token::Array(self.big_endian(4)?),
            Marker::Map16 => Token::Map(self.big_endian(2)?),
            Marker::Map32 => Token::Map(self.big_endian(4)?),
            other => self.unused_value(other).map(|_| Token::Other)?,
        })
    }

    /// Takes the bytes of a value of a type that the metadata has no use for.
    fn unused_value(&mut self, marker: Marker) -> Result<&'a [u8], Wanted> {
        match marker {
            Marker::F32 => self.take(4),
            Marker::F64 => self.take(8),
            Marker::FixExt1 => self.take(2),
            Marker::FixExt2 => self.take(3),
            Marker::FixExt4 => self.take(5),
            Marker::FixExt8 => self.take(9),
            Marker::FixExt16 => self.take(17),
            Marker::Ext8 => self.counted(1, 1),
            Marker::Ext16 => self.counted(2, 1),
            Marker::Ext32 => self.counted(4, 1),
            _ => Ok(&[]),
        }
    }

    /// Reads a number, or a boolean as 0 or 1.
    #[inline(always)]
    pub fn number(&mut self) -> Result<u32, Wanted> {
        match self.token()? {
            Token::Number(value) => u32::try_from(value).map_err(|_| Wanted::Number),
            _ => Err(Wanted::Number),
        }
    }

    #[inline(always)]
    pub fn text(&mut self) -> Result<&'a [u8], Wanted> {
        if let Token::Text(text) = self.token()? { Ok(text) } else { Err(Wanted::Text) }
    }

    /// Reads a name. Assemblers take YAML, in which a name such as `n` or `1` turns into another type.
    pub fn name(&mut self) -> Result<Option<&'a [u8]>, Wanted> {
        match self.token()? {
            Token::Text(text) => Ok(Some(text)),
            Token::Number(_) | Token::Other => Ok(None),
            Token::Array(_) | Token::Map(_) => Err(Wanted::Text),
        }
    }

    /// Starts an array and gives its length.
    pub fn array(&mut self) -> Result<u64, Wanted> {
        if let Token::Array(length) = self.token()? { Ok(length) } else { Err(Wanted::Array) }
    }

    /// Starts a map and gives its number of pairs.
    #[inline(always)]
    pub fn map(&mut self) -> Result<u64, Wanted> {
        if let Token::Map(length) = self.token()? { Ok(length) } else { Err(Wanted::Map) }
    }

    pub fn triple(&mut self) -> Result<[u32; 3], Wanted> {
        if self.array()? != 3 {
            return Err(Wanted::Triple);
        }
        Ok([self.number()?, self.number()?, self.number()?])
    }

    /// The data that is still unread.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Passes over `encoded` if that comes next.
    pub fn skip_exactly(&mut self, encoded: &[u8]) -> bool {
        self.rest.strip_prefix(encoded).map(|rest| self.rest = rest).is_some()
    }

    /// Passes over one value, however deeply it nests.
    pub fn skip(&mut self) -> Result<(), Wanted> {
        let mut pending = 1u64;
        while pending > 0 {
            pending = (pending - 1).saturating_add(match self.token()? {
                Token::Array(length) => length,
                Token::Map(length) => 2 * length,
                _ => 0,
            });
        }
        Ok(())
    }
}
