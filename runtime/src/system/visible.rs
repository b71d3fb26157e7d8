//! `ROCR_VISIBLE_DEVICES`, read as ROCr's `RvdFilter` reads it.

/// The positions in `uuids` that `list` chooses, in its order. The first bad or repeated item ends it.
pub(super) fn choose(list: &str, uuids: &[Option<String>]) -> Vec<usize> {
    let mut chosen = Vec::new();
    for item in list.split(',') {
        match position(&item.trim().to_ascii_uppercase(), uuids) {
            Some(position) if !chosen.contains(&position) => chosen.push(position),
            _ => break,
        }
    }
    chosen
}

fn position(item: &str, uuids: &[Option<String>]) -> Option<usize> {
    if !item.starts_with("GPU-") {
        return c_integer(item).filter(|&index| index < uuids.len());
    }
    let fits = |uuid: &String| item.len() > "GPU-".len() && uuid.to_ascii_uppercase().starts_with(item);
    let mut fitting = (0..uuids.len()).filter(|&index| uuids[index].as_ref().is_some_and(fits));
    fitting.next().filter(|_| fitting.next().is_none())
}

fn c_integer(text: &str) -> Option<usize> {
    match text.strip_prefix("0X") {
        Some(digits) => usize::from_str_radix(digits, 16),
        None => usize::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }),
    }
    .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_choose_as_in_rocr() {
        let uuids = [Some("GPU-00ab000000000001".into()), None, Some("GPU-00ac000000000002".into())];
        for (list, expected) in [
            ("", &[][..]),
            ("2, 0", &[2, 0]),
            ("0x1,02", &[1, 2]),
            ("0,0,1", &[0]),
            ("1,3,0", &[1]),
            ("-1", &[]),
            ("gpu-00AC,1", &[2, 1]),
            ("GPU-00a,1", &[]),
            ("GPU-", &[]),
            ("GPU-00ab0000000000010", &[]),
        ] {
            assert_eq!(choose(list, &uuids), expected, "{list:?}");
        }
    }
}
