//! Formats one printf call. The C library does each number, from a specifier that is rebuilt here.

use std::ffi::CString;

/// The widest field and the longest precision. A kernel's are untrusted.
const MAX_FIELD: i64 = 4096;

/// Where a call's arguments come from.
pub(super) trait Source<'a> {
    /// The bytes of the next argument, a string's perhaps with padding.
    fn next(&mut self, is_string: bool) -> Option<&'a [u8]>;
}

/// HIP's form: a 64-bit word for each number, and strings in place, padded to 8 bytes.
pub(super) struct Words<'a>(pub &'a [u8]);

impl<'a> Source<'a> for Words<'a> {
    fn next(&mut self, is_string: bool) -> Option<&'a [u8]> {
        let length = if is_string { (until_nul(self.0).len() + 1).next_multiple_of(8) } else { 8 };
        self.0.split_off(..length)
    }
}

pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

struct Specifier<'a> {
    flags: &'a [u8],
    width: i64,
    /// Negative if there is none.
    precision: i64,
    /// OpenCL's vector length, or 1.
    elements: usize,
    /// The bytes of an integer, by the length modifier.
    integer_size: usize,
    conversion: u8,
}

/// The text of a call. It ends early at a malformed specifier or a missing argument.
pub(super) fn format<'a>(mut template: &[u8], arguments: &mut impl Source<'a>) -> Vec<u8> {
    let mut text = Vec::new();
    loop {
        text.extend(take_while(&mut template, |byte| byte != b'%'));
        if template.split_off_first().is_none() || convert(&mut template, arguments, &mut text).is_none() {
            return text;
        }
    }
}

fn take_while<'t>(template: &mut &'t [u8], accept: impl Fn(u8) -> bool) -> &'t [u8] {
    let length = template.iter().take_while(|&&byte| accept(byte)).count();
    template.split_off(..length).unwrap_or_default()
}

fn skip(template: &mut &[u8], expected: u8) -> bool {
    template.first() == Some(&expected) && template.split_off_first().is_some()
}

fn parse<'t, 'a>(template: &mut &'t [u8], arguments: &mut impl Source<'a>) -> Option<Specifier<'t>> {
    let mut number = |template: &mut &[u8]| {
        let value = match skip(template, b'*') {
            true => signed(arguments.next(false)?.get(..4)?),
            false => take_while(template, |byte| byte.is_ascii_digit())
                .iter()
                .fold(0, |value, digit| MAX_FIELD.min(value * 10 + i64::from(digit - b'0'))),
        };
        Some(value.clamp(-MAX_FIELD, MAX_FIELD))
    };
    Some(Specifier {
        flags: take_while(template, |byte| b"-+ #0".contains(&byte)),
        width: number(template)?,
        precision: if skip(template, b'.') { number(template)? } else { -1 },
        elements: if skip(template, b'v') { number(template)?.clamp(1, 16) as usize } else { 1 },
        integer_size: match take_while(template, |byte| b"hljztL".contains(&byte)) {
            b"hh" => 1,
            b"h" => 2,
            b"" | b"hl" => 4,
            _ => 8,
        },
        conversion: *template.split_off_first()?,
    })
}

fn convert<'a>(template: &mut &[u8], arguments: &mut impl Source<'a>, text: &mut Vec<u8>) -> Option<()> {
    let specifier = parse(template, arguments)?;
    match specifier.conversion {
        b'%' => text.push(b'%'),
        b'n' => _ = arguments.next(false)?,
        b'c' => specifier.pad(arguments.next(false)?.get(..1)?, text),
        b's' => {
            let string = until_nul(arguments.next(true)?);
            specifier.pad(&string[..string.len().min(specifier.precision as usize)], text);
        }
        b'p' => match unsigned(arguments.next(false)?) {
            0 => specifier.pad(b"(nil)", text),
            address => specifier.pad(format!("{address:#x}").as_bytes(), text),
        },
        _ => {
            // A vector of three takes the room of four.
            let bytes = arguments.next(false)?;
            let size = (bytes.len() / specifier.elements.next_power_of_two()).max(1);
            for (index, element) in bytes.chunks(size).take(specifier.elements).enumerate() {
                text.extend((index > 0).then_some(b','));
                specifier.number(element, text)?;
            }
        }
    }
    Some(())
}

fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn signed(bytes: &[u8]) -> i64 {
    let unused = 64 - 8 * bytes.len().clamp(1, 8);
    (unsigned(bytes) << unused) as i64 >> unused
}

impl Specifier<'_> {
    fn pad(&self, body: &[u8], text: &mut Vec<u8>) {
        let spaces = vec![b' '; (self.width.unsigned_abs() as usize).saturating_sub(body.len())];
        let is_left = self.width < 0 || self.flags.contains(&b'-');
        text.extend(if is_left { [body, &spaces] } else { [&spaces, body] }.concat());
    }

    #[allow(unsafe_code)]
    fn number(&self, bytes: &[u8], text: &mut Vec<u8>) -> Option<()> {
        let specifier = |length: &[u8]| {
            CString::new([b"%", self.flags, b"*.*", length, &[self.conversion]].concat()).ok()
        };
        let integer = &bytes[..bytes.len().min(self.integer_size)];
        // The largest double has 309 digits before its point.
        let mut output = vec![0u8; (self.width.abs() + self.precision.max(0)) as usize + 512];
        let (to, room) = (output.as_mut_ptr().cast(), output.len());
        let (width, precision) = (self.width as libc::c_int, self.precision as libc::c_int);
        // SAFETY: each specifier takes two ints and the one value that is passed, and `room` bytes are there.
        let length = unsafe {
            match self.conversion {
                b'd' | b'i' => {
                    libc::snprintf(to, room, specifier(b"ll")?.as_ptr(), width, precision, signed(integer))
                }
                b'o' | b'u' | b'x' | b'X' => {
                    libc::snprintf(to, room, specifier(b"ll")?.as_ptr(), width, precision, unsigned(integer))
                }
                b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => {
                    libc::snprintf(to, room, specifier(b"")?.as_ptr(), width, precision, float(bytes))
                }
                _ => return None,
            }
        };
        text.extend(output.get(..usize::try_from(length).ok()?)?);
        Some(())
    }
}

fn float(bytes: &[u8]) -> f64 {
    match bytes.len() {
        2 => half::f16::from_bits(unsigned(bytes) as u16).into(),
        4 => f32::from_bits(unsigned(bytes) as u32).into(),
        _ => f64::from_bits(unsigned(bytes)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn hip(template: &str, words: &[u64]) -> String {
        String::from_utf8(format(template.as_bytes(), &mut Words(bytemuck::cast_slice(words)))).unwrap()
    }

    /// The expected texts follow from the C standard's `fprintf`.
    #[test]
    fn specifiers_mean_what_they_do_in_c() {
        let text = u64::from_le_bytes(*b"abcdef\0\0");
        assert_eq!(
            hip("%d %u %lld %hhd|", &[0xFFFF_FFFF, 0xFFFF_FFFF, u64::MAX, 0x180]),
            "-1 4294967295 -1 -128|"
        );
        assert_eq!(hip("%#06x %-4d|%+.2f 100%%", &[255, 7, 1.005f64.to_bits()]), "0x00ff 7   |+1.00 100%");
        assert_eq!(hip("[%*.*s] [%-*c] %p %p", &[5, 3, text, 2, 65, 0, 4096]), "[  abc] [A ] (nil) 0x1000");
        assert_eq!(hip("%.1s then %e", &[text, 1500f64.to_bits()]), "a then 1.500000e+03");
        assert_eq!(hip("%n%d and %d", &[0xBAD, 1]), "1 and ");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_call_gives_bounded_text(template in "[%%%0-9*.vhlnsdfxcp# -]{0,24}", words in prop::collection::vec(any::<u64>(), 0..6)) {
            let text = format(template.as_bytes(), &mut Words(bytemuck::cast_slice(&words)));
            prop_assert!(text.len() <= template.len() + words.len() * 8 * 9000);
        }
    }
}
