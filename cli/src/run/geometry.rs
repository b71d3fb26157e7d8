//! The options that shape a launch.

use anyhow::{Context, ensure};
use aqlrt::{Extent, Grid};
use aqlrt_loader::Kernel;

const USUAL_GROUP_SIZE: u32 = 256;

#[derive(clap::Args)]
pub struct Geometry {
    /// The grid in work-items, as HSA and OpenCL count [default: one workgroup]
    #[arg(long, value_name = "X[,Y,Z]", value_parser = Axes::parse, conflicts_with = "groups")]
    items: Option<Axes>,
    /// The grid in workgroups, as HIP counts
    #[arg(long, value_name = "X[,Y,Z]", value_parser = Axes::parse)]
    groups: Option<Axes>,
    /// The workgroup size [default: the size that the kernel requires, or one that divides --items]
    #[arg(long, value_name = "X[,Y,Z]", value_parser = Axes::parse)]
    group: Option<Axes>,
    /// OpenCL's global offset
    #[arg(long, value_name = "X[,Y,Z]", value_parser = Axes::parse)]
    offset: Option<Axes>,
    /// Dynamic LDS for each workgroup, as for `extern __shared__`
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    lds: u32,
    /// Stack for each work-item of a kernel that recurses or calls through pointers
    #[arg(long, value_name = "BYTES")]
    stack: Option<u32>,
}

/// One to three numbers.
#[derive(Clone)]
struct Axes(Vec<u32>);

impl Axes {
    fn parse(text: &str) -> anyhow::Result<Self> {
        let numbers = text.split(',').map(|number| number.trim().parse().ok()).collect::<Option<Vec<_>>>();
        let numbers = numbers.filter(|numbers| numbers.len() <= 3);
        numbers.map(Self).context("write one to three numbers below 2^32 with commas between, as in 64,4")
    }

    /// Leaves out trailing axes of 1, so that they add no dimensions to the grid.
    fn trimmed(sizes: [u32; 3]) -> Self {
        Self(sizes[..=sizes.iter().rposition(|&size| size != 1).unwrap_or(0)].to_vec())
    }

    fn padded(&self, absent: u32) -> [u32; 3] {
        std::array::from_fn(|axis| self.0.get(axis).copied().unwrap_or(absent))
    }

    fn extent(&self) -> Extent {
        let [x, y, z] = self.padded(1);
        match self.0.len() {
            1 => x.into(),
            2 => [x, y].into(),
            _ => [x, y, z].into(),
        }
    }
}

impl Geometry {
    pub fn grid(&self, kernel: &Kernel) -> anyhow::Result<Grid> {
        let stated = self.group.clone().or_else(|| kernel.required_workgroup_size().map(Axes::trimmed));
        let grid = match (&self.items, &self.groups) {
            (Some(items), _) => {
                let group = stated.unwrap_or_else(|| dividing(items.0[0], kernel));
                let grid = Grid::items(items.extent(), group.extent())?;
                let (items, group) = (grid.item_counts(), grid.group_size());
                ensure!(
                    !kernel.needs_uniform_groups()
                        || (0..3).all(|axis| items[axis].is_multiple_of(group[axis])),
                    "the kernel was compiled for whole workgroups, and {items:?} work-items do not divide into \
                     groups of {group:?}; round --items up, or use --groups"
                );
                grid
            }
            (None, Some(groups)) => Grid::groups(
                groups.extent(),
                stated.context("--groups needs the workgroup size; add --group")?.extent(),
            )?,
            (None, None) => Grid::groups(1, stated.map_or(1.into(), |group| group.extent()))?,
        };
        let grid = grid.lds(self.lds).offset(self.offset.as_ref().map_or([0; 3], |offset| offset.padded(0)));
        Ok(self.stack.map_or(grid, |bytes| grid.stack(bytes)))
    }
}

/// The largest usual workgroup that leaves no partial one.
fn dividing(items: u32, kernel: &Kernel) -> Axes {
    let largest = USUAL_GROUP_SIZE.min(kernel.max_flat_workgroup_size());
    Axes(vec![(1..=largest).rfind(|&size| items.is_multiple_of(size)).unwrap_or(1)])
}
