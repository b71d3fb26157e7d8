//! The shape of a launch.

use crate::base::{Result, invalid};

/// A size along one, two or three axes: an integer, or an array of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    sizes: [i128; 3],
    dimensions: u16,
}

macro_rules! extents {
    ($($integer:ty)*) => {$(
        impl From<$integer> for Extent {
            #[inline]
            fn from(x: $integer) -> Self {
                [x].into()
            }
        }

        impl<const N: usize> From<[$integer; N]> for Extent {
            #[inline]
            fn from(sizes: [$integer; N]) -> Self {
                const { assert!(N >= 1 && N <= 3, "a grid has one to three axes") };
                Self {
                    sizes: std::array::from_fn(|axis| sizes.get(axis).map_or(1, |&size| size as i128)),
                    dimensions: N as u16,
                }
            }
        }
    )*};
}

// A literal with no suffix is an `i32`.
extents!(u32 usize u64 i32 i64);

/// How many work-items a launch has and how they are grouped. Each axis fits 32 bits. If one is 0 the grid is empty,
/// and its launch is checked and runs nothing.
///
/// HSA and OpenCL count work-items and HIP counts groups, so each constructor says which it takes.
/// ```
/// use aqlrt::Grid;
///
/// assert_eq!(Grid::items(1000, 256)?.item_counts(), [1000, 1, 1]);
/// assert_eq!(Grid::covering(1000, 256)?.item_counts(), [1024, 1, 1]);
/// assert_eq!(Grid::groups([4, 2], [16, 16])?.item_counts(), [64, 32, 1]);
/// # Ok::<(), aqlrt::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// In the order of the hidden arguments, so that they are copied by whole words.
#[repr(C)]
pub struct Grid {
    pub(crate) items: [u32; 3],
    pub(crate) whole_groups: [u32; 3],
    pub(crate) group: [u16; 3],
    pub(crate) remainder: [u16; 3],
    pub(crate) dimensions: u16,
    pub(crate) has_partial_group: bool,
    is_empty: bool,
    pub(crate) is_cooperative: bool,
    /// The work-items of a whole group.
    pub(crate) group_items: u64,
    pub(crate) dynamic_lds: u32,
    pub(crate) stack: Option<u32>,
    pub(crate) offset: [u32; 3],
}

impl Grid {
    /// Exactly this many work-items. The last group along an axis may be partial, which HIP kernels
    /// and others that were compiled for uniform groups do not allow.
    #[inline]
    pub fn items(items: impl Into<Extent>, group_size: impl Into<Extent>) -> Result<Self> {
        Self::new(items.into(), group_size.into(), |items, _| items)
    }

    /// This many whole groups, as HIP and CUDA count.
    #[inline]
    pub fn groups(groups: impl Into<Extent>, group_size: impl Into<Extent>) -> Result<Self> {
        Self::new(groups.into(), group_size.into(), u64::saturating_mul)
    }

    /// The fewest whole groups that have this many work-items. The kernel must skip the extra work-items.
    #[inline]
    pub fn covering(items: impl Into<Extent>, group_size: impl Into<Extent>) -> Result<Self> {
        Self::new(items.into(), group_size.into(), |items, size| items.div_ceil(size).saturating_mul(size))
    }

    #[inline]
    fn new(count: Extent, group: Extent, items_of: impl Fn(u64, u64) -> u64) -> Result<Self> {
        let mut grid = Self {
            items: [1; 3],
            whole_groups: [1; 3],
            group: [1; 3],
            remainder: [0; 3],
            dimensions: count.dimensions.max(group.dimensions),
            has_partial_group: false,
            is_empty: false,
            group_items: 1,
            dynamic_lds: 0,
            is_cooperative: false,
            stack: None,
            offset: [0; 3],
        };
        for (axis, name) in ['x', 'y', 'z'].into_iter().enumerate() {
            let (count, size) = (count.sizes[axis], group.sizes[axis]);
            let Ok(count) = u64::try_from(count) else {
                return Err(invalid!("the grid is {count} along {name}; a size cannot be negative"));
            };
            let Ok(short_size @ 1..) = u16::try_from(size) else {
                return Err(invalid!(
                    "the group size is {size} along {name}; a group has 1 to 1024 work-items"
                ));
            };
            let (items, size) = (items_of(count, short_size.into()), u32::from(short_size));
            let Ok(items) = u32::try_from(items) else {
                return Err(invalid!(
                    "the grid has {items} work-items along {name}, and the most is {}; use another axis or \
                     loop in the kernel",
                    u32::MAX
                ));
            };
            (grid.items[axis], grid.group[axis]) = (items, short_size);
            grid.group_items *= u64::from(size);
            grid.is_empty |= items == 0;
            grid.has_partial_group |= items % size != 0;
            (grid.whole_groups[axis], grid.remainder[axis]) = (items / size, (items % size) as u16);
        }
        Ok(grid)
    }

    /// Gives each group this many bytes of LDS after the kernel's own, as for `extern __shared__`.
    #[must_use]
    #[inline]
    pub fn lds(self, bytes: u32) -> Self {
        Self { dynamic_lds: bytes, ..self }
    }

    /// Has all workgroups run at once, so that they can wait for each other, as with HIP's `grid.sync()`. There may be
    /// at most [`Kernel::resident_groups`](crate::Kernel::resident_groups) of them.
    ///
    /// Such launches take turns at one queue of their GPU, whatever their streams' priorities. A graph cannot contain
    /// one.
    #[must_use]
    pub fn cooperative(self) -> Self {
        Self { is_cooperative: true, ..self }
    }

    pub(crate) fn group_count(&self) -> u64 {
        let counts = self.items.iter().zip(self.group).map(|(items, size)| items.div_ceil(size.into()));
        counts.fold(1, |product, count| product.saturating_mul(count.into()))
    }

    /// Gives each work-item this many bytes of stack beyond what the compiler could count, if the kernel
    /// recurses or calls through pointers. The default is 1,024.
    #[must_use]
    pub fn stack(self, bytes: u32) -> Self {
        Self { stack: Some(bytes), ..self }
    }

    /// Sets OpenCL's global offset, which `get_global_id` adds.
    #[must_use]
    pub fn offset(self, offset: [u32; 3]) -> Self {
        Self { offset, ..self }
    }

    /// Whether it has no work-items.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// The work-items along each axis.
    pub fn item_counts(&self) -> [u32; 3] {
        self.items
    }

    /// The size of a whole group along each axis.
    #[inline]
    pub fn group_size(&self) -> [u32; 3] {
        self.group.map(u32::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_groups_leave_out_a_partial_one() {
        let grid = Grid::items([10, 7, 2], [4, 7, 3]).unwrap();
        assert_eq!((grid.whole_groups, grid.remainder, grid.dimensions), ([2, 1, 0], [2, 0, 2], 3));
    }

    #[test]
    fn impossible_grids_are_refused_with_their_numbers() {
        for (grid, expected) in [
            (Grid::items([4, -1], 4), "the grid is -1 along y"),
            (Grid::items(1usize << 32, 4), "4294967296 work-items along x"),
            (Grid::covering(u64::MAX, 4), "work-items along x"),
            (Grid::groups(usize::MAX, 4), "work-items along x"),
            (Grid::covering(4, 0), "the group size is 0 along x"),
            (Grid::items(4, 65537), "the group size is 65537 along x"),
            (Grid::groups(1 << 24, 256), "4294967296 work-items along x"),
            (Grid::covering([1, 1, u32::MAX], [1, 1, 2]), "4294967296 work-items along z"),
        ] {
            let message = grid.unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
        assert!(Grid::items(u32::MAX, 1024).is_ok());
    }
}
