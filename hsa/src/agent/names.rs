//! The names under which processors are sold.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

pub fn cpu() -> String {
    let name = |line: String| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim().to_owned());
    let lines = File::open("/proc/cpuinfo").map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.into_iter().flatten().find_map(name).unwrap_or_default()
}

/// From libdrm's list, where that is installed, and else what libdrm calls a card that is not on it.
pub fn card(device_id: u32, revision: u32) -> String {
    let lists = ["/opt/amdgpu/share/libdrm/amdgpu.ids", "/usr/share/libdrm/amdgpu.ids"];
    let listed =
        lists.into_iter().find_map(|path| find(&fs::read_to_string(path).ok()?, device_id, revision));
    listed.unwrap_or_else(|| "AMD Radeon Graphics".into())
}

fn find(list: &str, device_id: u32, revision: u32) -> Option<String> {
    list.lines().find_map(|line| {
        let mut fields = line.splitn(3, ',').map(str::trim);
        let mut number = || u32::from_str_radix(fields.next()?, 16).ok();
        ((number()?, number()?) == (device_id, revision)).then(|| fields.next().map(str::to_owned))?
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_card_is_named_by_its_device_id_and_revision() {
        let list = "# A comment, with, commas\n1.0.0\n744C,\tC8,\tFirst\n744C,\tCC,\tSecond, faster\n";
        assert_eq!(super::find(list, 0x744C, 0xCC).as_deref(), Some("Second, faster"));
        assert_eq!(super::find(list, 0x744C, 0), None);
    }
}
