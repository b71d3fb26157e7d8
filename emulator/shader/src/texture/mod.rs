//! The texture unit's addressing: which texels each lane of an image or formatted buffer instruction touches.

mod format;
mod image;
mod sampler;

pub(crate) use self::format::{Format, Selected};
use self::image::Image;
use self::sampler::Sampler;
use crate::alu::widen_f16;
use crate::execute::{Buffer, Location};
use crate::isa::{Family, Isa};
use crate::lanes::{bits, lanes_in};
use crate::memory::Exception;
use crate::operation::{Field, ImageAddress, Shape, TextureAction, TextureAddress, TextureOp};
use crate::wave::Wave;

/// A register, and the part of it that holds a value.
pub(crate) type Place = (u16, Field);

/// One texel that a lane touches.
#[derive(Clone, Copy)]
pub(crate) struct Tap {
    pub lane: usize,
    /// Nothing for the border and for what is out of range, which read as zeros and ignore stores.
    pub address: Option<u64>,
    pub weight: f32,
}

/// What an instruction touches. A lane's taps come in a row.
pub(crate) struct Texels {
    pub format: Format,
    pub taps: Vec<Tap>,
}

fn words<const COUNT: usize>(wave: &Wave, first: u8) -> [u32; COUNT] {
    std::array::from_fn(|index| wave.scalar(first.wrapping_add(index as u8)))
}

pub(crate) fn read(wave: &Wave, (register, field): Place, lane: usize) -> u32 {
    bits(wave.vector(register).0[lane], field.first, field.count)
}

/// The register and part of the value at a position, where `register` gives each register in turn.
fn place(position: usize, is_packed: bool, register: impl Fn(usize) -> u16) -> Place {
    if is_packed {
        (register(position / 2), Field::half(position % 2 == 1))
    } else {
        (register(position), Field::WORD)
    }
}

impl ImageAddress {
    /// Where x, y, the depth or layer, and the level are.
    pub fn operands(&self, action: TextureAction, wave: &Wave) -> [Option<Place>; 4] {
        let word = wave.scalar(self.resource.wrapping_add(3));
        let shape = match self.shape {
            Shape::OfResource { has_layer } => image::shape_of(word, has_layer),
            shape => shape,
        };
        let (present, axes) = match shape {
            _ if action == TextureAction::Query => ([false; 3], 0),
            Shape::Line => ([true, false, false], 1),
            Shape::Lines => ([true, false, true], 1),
            Shape::Plane => ([true, true, false], 2),
            _ => ([true; 3], if image::shape_of(word, false) == Shape::Planes { 3 } else { 2 }),
        };
        let last = self.registers.len() - 1;
        let register = |index: usize| self.registers[index.min(last)] + index.saturating_sub(last) as u16;
        let mut positions = if self.has_gradients { 2 * axes.. } else { 0.. };
        [present[0], present[1], present[2], self.has_level]
            .map(|is_present| Some(place(is_present.then(|| positions.next())??, self.is_packed, register)))
    }

    fn texels(&self, isa: &Isa, action: TextureAction, wave: &Wave) -> Result<Texels, Exception> {
        let (image, operands) = (Image::new(isa, words(wave, self.resource))?, self.operands(action, wave));
        let mut sampler = match action {
            TextureAction::Sample(first) | TextureAction::Gather(first) => {
                Some(Sampler::new(isa.family, words(wave, first), self.is_unnormalised)?)
            }
            _ => None,
        };
        let gathers = matches!(action, TextureAction::Gather(_));
        match &mut sampler {
            Some(_) if gathers && image.axes != 2 => {
                return Err(Exception::NotEmulated("a gather from an image that is not two-dimensional"));
            }
            Some(sampler) if gathers => sampler.is_linear = [true; 3],
            Some(sampler) if sampler.is_linear[..image.axes].contains(&true) && image.format.is_integer() => {
                return Err(Exception::NotEmulated("a linear filter on integers"));
            }
            // HIP refuses such a texture, in `ihipCreateTextureObject`.
            Some(sampler) if sampler.is_linear[2] && image.axes == 3 && isa.name == "gfx90a" => {
                return Err(Exception::BadDescriptor("a linear filter on a volume, which gfx90a lacks"));
            }
            _ => {}
        }
        let mut taps = Vec::new();
        for lane in lanes_in(wave.exec()) {
            let values = operands.map(|place| place.map(|place| read(wave, place, lane)));
            let mut tap = |position, weight| taps.push(Tap { lane, address: image.locate(position), weight });
            let Some(sampler) = &sampler else {
                let [x, y, z, level] = values.map(|value| i64::from(value.unwrap_or(0)));
                tap(if level == 0 { [x, y, z] } else { [-1; 3] }, 1.0);
                continue;
            };
            let float = |word| if self.is_packed { widen_f16(word) } else { f32::from_bits(word) };
            let [(xs, x), (ys, y), (zs, z)] = [0, 1, 2].map(|axis| match values[axis].map(float) {
                Some(coordinate) if axis < image.axes => {
                    sampler.neighbours(axis, coordinate, image.sizes[axis])
                }
                Some(layer) => {
                    ([(layer.round_ties_even() as i64).clamp(0, (image.sizes[axis] - 1).into()); 2], 0.0)
                }
                None => ([0; 2], 0.0),
            });
            if gathers {
                [(0, 1), (1, 1), (1, 0), (0, 0)]
                    .into_iter()
                    .for_each(|(i, j)| tap([xs[i], ys[j], zs[0]], 1.0));
                continue;
            }
            for [i, j, k] in (0..8).map(|corner| [corner & 1, corner >> 1 & 1, corner >> 2]) {
                let weight = [1.0 - x, x][i] * [1.0 - y, y][j] * [1.0 - z, z][k];
                if weight != 0.0 {
                    tap([xs[i], ys[j], zs[k]], weight);
                }
            }
        }
        Ok(Texels { format: image.format, taps })
    }

    /// What `image_get_resinfo` gives for the first level: the sizes, and the number of levels.
    pub fn sizes(&self, isa: &Isa, wave: &Wave) -> Result<[u32; 4], Exception> {
        let Image { sizes: [width, height, depth], axes, .. } = Image::new(isa, words(wave, self.resource))?;
        Ok(if axes == 1 { [width, depth, 1, 1] } else { [width, height, depth, 1] })
    }
}

impl TextureOp {
    /// Where each of the four components is. A gather has one of each texel in their place.
    pub fn places(&self) -> [Option<Place>; 4] {
        let present = if let TextureAction::Gather(_) = self.action { 0xf } else { self.components };
        [0, 1, 2, 3].map(|component| {
            let position = (present & !(0xf << component)).count_ones() as usize;
            (present >> component & 1 != 0)
                .then(|| place(position, self.is_packed, |index| self.data + index as u16))
        })
    }

    /// Where a store takes each component from. One that it lacks is 0, but from gfx12 the same as the first: LLVM's
    /// `default-component-broadcast`.
    pub fn sources(&self, family: Family) -> [Option<Place>; 4] {
        let places = self.places();
        let first = places.into_iter().flatten().next().filter(|_| family == Family::Gfx12);
        places.map(|place| place.or(first))
    }

    /// The texel that a lane stores.
    pub fn stored_texel(&self, family: Family, format: Format, wave: &Wave, lane: usize) -> u128 {
        let words = self.sources(family).map(|place| place.map_or(0, |place| read(wave, place, lane)));
        format.encode(if self.is_packed { words.map(|half| format.widen(half)) } else { words })
    }

    pub fn texels(&self, isa: &Isa, wave: &Wave) -> Result<Texels, Exception> {
        let texels = match &self.address {
            TextureAddress::Image(address) => address.texels(isa, self.action, wave)?,
            &TextureAddress::Buffer { resource, index, offset, scalar, constant } => {
                let buffer = Buffer::new(wave, resource, isa.family, index.is_some(), wave.word(scalar));
                let word = wave.scalar(resource.wrapping_add(3));
                let code = match isa.family {
                    Family::Gfx9 => bits(word, 15, 4) | bits(word, 12, 3) << 6,
                    Family::Gfx10 => bits(word, 12, 7),
                    Family::Gfx11 | Family::Gfx12 => bits(word, 12, 6),
                };
                let format = Format::new(isa.family, code, word)?;
                let tap = |lane: usize| {
                    let [index, offset] =
                        [index, offset].map(|each| each.map_or(0, |each| wave.vector(each).0[lane]));
                    let address = match buffer.locate(
                        lane,
                        index,
                        offset.wrapping_add(constant).into(),
                        format.bytes(),
                    ) {
                        Location::Global(address) if address.is_multiple_of(format.bytes().min(4).into()) => {
                            Some(address)
                        }
                        Location::Nowhere => None,
                        _ => {
                            return Err(Exception::NotEmulated(
                                "a formatted buffer that is misaligned or in scratch",
                            ));
                        }
                    };
                    Ok(Tap { lane, address, weight: 1.0 })
                };
                Texels { format, taps: lanes_in(wave.exec()).map(tap).collect::<Result<_, _>>()? }
            }
        };
        if self.action == TextureAction::Store && texels.format.is_srgb() {
            return Err(Exception::NotEmulated("an sRGB image as a store's target"));
        }
        Ok(texels)
    }
}
