//! Chooses the images for a device, reading only their ELF headers.

use std::borrow::Cow;
use std::cmp::Reverse;

use foldhash::HashMap;

use crate::targets::Fit;
use crate::{Error, Image, Limit, Processor, Result, Target, for_each_image};

/// A mismatch lists no more than this many targets.
const MAX_OFFERS: usize = 64;

struct Choice<'a> {
    fit: Fit,
    images: Vec<Cow<'a, [u8]>>,
}

/// The best image of each bundle in `file`, best first.
///
/// A linker concatenates one bundle for each source file, so all of them are needed. Offload binaries
/// hold one image each and do not say which belong together, so of those all the equally best are taken.
pub(crate) fn select(file: &[u8], device: Target, stand_in: Option<Processor>) -> Result<Vec<Cow<'_, [u8]>>> {
    if let Some(stand_in) = stand_in.filter(|stand_in| !stand_in.is_related_to(device.processor())) {
        return Err(Error::UnrelatedProcessor { device: device.processor(), stand_in });
    }
    let mut choices = HashMap::<Option<usize>, Choice<'_>>::default();
    let mut copied = 0;
    for_each_image(file, |image| {
        let Some(fit) = image.target().ok().and_then(|target| target.fit(device, stand_in)) else { return };
        let choice = choices.entry(image.bundle).or_insert(Choice { fit, images: Vec::new() });
        if fit > choice.fit {
            *choice = Choice { fit, images: Vec::new() };
        }
        if fit < choice.fit || (image.bundle.is_some() && !choice.images.is_empty()) {
            return;
        }
        if let Some(offset) = image.file_offset {
            choice.images.push(Cow::Borrowed(&file[offset..][..image.bytes.len()]));
        } else {
            copied += image.bytes.len() as u64;
            if copied <= Limit::ImageSize.maximum() {
                choice.images.push(Cow::Owned(image.bytes.to_vec()));
            }
        }
    })?;
    Limit::ImageSize.check(copied)?;
    if choices.is_empty() {
        return Err(mismatch(file, device));
    }
    let mut choices: Vec<_> = choices.into_iter().collect();
    choices.sort_unstable_by_key(|(bundle, choice)| (Reverse(choice.fit), *bundle));
    Ok(choices.into_iter().flat_map(|(_, choice)| choice.images).collect())
}

/// Says what is wrong with the image that was meant for `device`, or else lists what there is.
#[cold]
fn mismatch(file: &[u8], device: Target) -> Error {
    let (mut offered, mut defect) = (Vec::new(), None);
    let walked = for_each_image(file, |image| {
        let offer = match image.target() {
            Ok(target) => target.to_string(),
            Err(error) => {
                if defect.is_none() && is_meant_for(&image, device) {
                    defect = Some(error);
                }
                format!("{:?}", image.label)
            }
        };
        if offered.len() < MAX_OFFERS && !offered.contains(&offer) {
            offered.push(offer);
        }
    });
    walked.err().or(defect).unwrap_or(Error::NoMatchingImage { device, offered })
}

fn is_meant_for(image: &Image<'_>, device: Target) -> bool {
    let claimed = image.label.find("gfx").and_then(|start| image.label[start..].parse::<Target>().ok());
    image.label.is_empty() || claimed.is_some_and(|claimed| claimed.runs_on(device))
}
