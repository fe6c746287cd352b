use crate::{Coords, LaneBases, MemoryLayout, RegisterLayout, coords};

/// The widest access that one lane can make.
const VECTOR_BYTES: u32 = 16;

/// Where a tile lies within an array in memory.
pub struct Placement<'a> {
    pub memory: &'a MemoryLayout,
    pub element_bytes: u32,
    /// For each axis of the tile, the array's axis.
    pub axes: &'a [usize],
    /// For each axis of the array, a power of two that divides where the tile starts.
    pub alignment: &'a [u32],
}

impl Placement<'_> {
    /// A position in the tile, along the array's axes.
    pub fn embed(&self, position: &[u32]) -> Coords {
        let mut embedded = coords![0; self.alignment.len()];
        self.axes.iter().zip(position).for_each(|(&axis, &at)| embedded[axis] = at);
        embedded
    }

    /// How many of `bases`, from the first, span neighbours in memory that are aligned as a whole
    /// and are either all inside `shape` or all outside.
    fn contiguous_bases(&self, bases: &[Coords], shape: &[u32]) -> usize {
        let holds = |(bit, basis): &(usize, &Coords)| {
            let run = 2 << bit;
            let Some(tile_axis) = basis.iter().position(|&at| at == run / 2) else { return false };
            let axis = self.axes[tile_axis];
            run * self.element_bytes <= VECTOR_BYTES
                && self.memory.offset(&self.embed(basis)) == u64::from(run / 2)
                && run <= self.memory.layout().atom()[axis].min(self.alignment[axis])
                && shape[tile_axis].is_multiple_of(run)
        };
        bases.iter().enumerate().take_while(holds).count()
    }
}

/// How registers move to or from memory. Each instruction moves a run of consecutive registers.
#[derive(Clone, PartialEq, Eq, Debug)]
pub enum Transfer {
    /// Each lane moves `width` neighbours at its own address.
    Vector { width: u32 },
    /// Each warp moves `count` matrices of 8×8 16-bit elements, as `ldmatrix` and `stmatrix` do.
    /// A lane supplies the address of a row, which `row_bases` locate, rather than of its own data.
    Matrix { count: u32, transposed: bool, row_bases: Box<LaneBases> },
}

impl Transfer {
    /// The widest vectors that move the tile.
    pub fn vector(registers: &RegisterLayout, place: &Placement) -> Transfer {
        let bases = registers.register_bases();
        Transfer::Vector { width: 1 << place.contiguous_bases(&bases, registers.layout().shape()) }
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
            Transfer::Matrix { count, .. } => 2 * count,
        }
    }

    fn matrix(registers: &RegisterLayout, place: &Placement) -> Option<Transfer> {
        let (layout, bases) = (registers.layout(), registers.register_bases());
        let padded = (0..layout.shape().len()).any(|axis| layout.overhangs(axis));
        if place.element_bytes != 2 || padded || registers.replicated_lane_bits() != 0 {
            return None;
        }
        // The instruction gives each lane a pair, and each group of four lanes a row of eight.
        let [l0, l1, l2, l3, l4, w0, w1] = registers.lane_bases();
        let (along_row, across_rows) = ([bases.first()?.clone(), l0, l1], [l2, l3, l4]);
        let is_row = |bases: &[Coords]| place.contiguous_bases(bases, layout.shape()) == 3;
        let (transposed, [r0, r1, r2]) = match (is_row(&along_row), is_row(&across_rows)) {
            (true, _) => (false, across_rows),
            (_, true) => (true, along_row),
            _ => return None,
        };
        let next = |bit: usize| bases.get(bit).cloned().unwrap_or(coords![0; r0.len()]);
        let row_bases = Box::new([r0.clone(), r1, r2, next(1), next(2), w0, w1]);
        Some(Transfer::Matrix { count: 1 << (bases.len() - 1).min(2), transposed, row_bases })
    }
}
