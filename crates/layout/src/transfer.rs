//! How a tile moves between a register layout and a memory layout: vector widths, `ldmatrix` and `stmatrix`.

use crate::{Coords, LaneBases, MemoryLayout, RegisterLayout, WARP_LANE_BITS, coords};

/// The widest access that one lane can make.
const VECTOR_BYTES: u32 = 16;

/// How one axis of a view runs through an array.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Axis {
    /// The array's axis. Several of a view's may share one.
    pub along: usize,
    /// How far one step goes along it.
    pub scale: u32,
    pub size: u32,
}

/// Where a tile lies within an array in memory.
pub struct Placement<'a> {
    pub memory: &'a MemoryLayout,
    pub element_bytes: u32,
    /// The tile's axes. One of size 1 may be along an axis that the array doesn't have.
    pub axes: &'a [Axis],
    /// For each axis of the array, a power of two that divides where the tile starts.
    pub alignment: &'a [u32],
}

impl Placement<'_> {
    /// A position in the tile, along the array's axes.
    pub fn embed(&self, position: &[u32]) -> Coords {
        let mut embedded: Coords = coords![0; self.alignment.len()];
        for (axis, &at) in self.axes.iter().zip(position).filter(|(axis, _)| axis.size > 1) {
            embedded[axis.along] = embedded[axis.along].wrapping_add(at.wrapping_mul(axis.scale));
        }
        embedded
    }

    /// How many of `bases`, from the first, span neighbours in memory that are aligned as a whole
    /// and are either all inside the tile or all outside.
    pub fn contiguous_bases(&self, bases: &[Coords]) -> usize {
        let holds = |(bit, basis): &(usize, &Coords)| {
            let run = 2 << bit;
            let Some(tile_axis) = basis.iter().position(|&at| at == run / 2) else { return false };
            let Axis { along, scale, size } = self.axes[tile_axis];
            let keeps_alignment = |(index, other): (usize, &Axis)| {
                index == tile_axis || other.along != along || other.scale.is_multiple_of(run)
            };
            scale == 1
                && size.is_multiple_of(run)
                && run * self.element_bytes <= VECTOR_BYTES
                && self.memory.offset(&self.embed(basis)) == u64::from(run / 2)
                && self.memory.layout().mixed_bits() & (run / 2) == 0
                && run <= self.memory.layout().atom()[along].min(self.alignment[along])
                && self.axes.iter().enumerate().all(keeps_alignment)
        };
        bases.iter().enumerate().take_while(holds).count()
    }
}

/// How registers move to or from memory. Each instruction moves a run of consecutive registers.
#[derive(Clone, PartialEq, Eq, Debug)]
pub enum Transfer {
    /// Each lane moves `width` neighbours at its own address.
    Vector { width: u32 },
    /// Each warp moves `count` matrices of 8 rows of 16 bytes, as `ldmatrix` and `stmatrix` do, and a
    /// lane gets a word of each, which is `run` elements. Only 16-bit ones can be `transposed`.
    /// A lane supplies the address of a row, which `row_bases` locate, rather than of its own data.
    Matrix { count: u32, run: u32, transposed: bool, row_bases: Box<LaneBases> },
}

impl Transfer {
    /// The widest vectors that move the tile.
    pub fn vector(registers: &RegisterLayout, place: &Placement) -> Transfer {
        let bases = registers.register_bases();
        Transfer::Vector { width: 1 << place.contiguous_bases(&bases) }
    }

    /// The fewest instructions that move the tile, where matrix instructions are allowed too.
    pub fn vector_or_matrix(registers: &RegisterLayout, place: &Placement) -> Transfer {
        let vector = Transfer::vector(registers, place);
        let matrix = Transfer::matrix(registers, place);
        matrix.filter(|matrix| matrix.registers() > vector.registers()).unwrap_or(vector)
    }

    /// How many registers one instruction moves.
    pub fn registers(&self) -> u32 {
        match self {
            Transfer::Vector { width } => *width,
            Transfer::Matrix { count, run, .. } => run * count,
        }
    }

    fn matrix(registers: &RegisterLayout, place: &Placement) -> Option<Transfer> {
        let bases = registers.register_bases();
        if place.element_bytes > 4
            || registers.is_padded()
            || registers.replicated_lane_bits().trailing_zeros() < WARP_LANE_BITS as u32
        {
            return None;
        }
        // The instruction gives each lane a word, and each group of four lanes a row.
        let run = 4 / place.element_bytes;
        let (in_word, rest) = bases.split_at_checked(run.ilog2() as usize)?;
        let [l0, l1, l2, l3, l4, w0, w1] = registers.lane_bases();
        let (along_row, across_rows) = ([in_word, &[l0, l1]].concat(), [l2, l3, l4]);
        let is_row = |bases: &[Coords]| place.contiguous_bases(bases) == bases.len();
        let (transposed, [r0, r1, r2]) = match is_row(&along_row) {
            true => (false, across_rows),
            false if run == 2 && is_row(&across_rows) => (true, along_row.try_into().ok()?),
            false => return None,
        };
        let next = |bit: usize| rest.get(bit).cloned().unwrap_or(coords![0; r0.len()]);
        let row_bases = Box::new([r0.clone(), r1, r2, next(0), next(1), w0, w1]);
        Some(Transfer::Matrix { count: 1 << rest.len().min(2), run, transposed, row_bases })
    }
}
