//! From a position in a view to an address.
//!
//! A position is a sum of three parts: the view's origin, a part that each lane computes once, and
//! a constant for each register. As much of the constant as possible ends up in the instruction.

use super::Selector;
use crate::ptx::{Alu, Comparison, Memory, Operand, Reg, Rounding, Ty};
use smallvec::SmallVec;
use smalti_ir::analysis::{Fact, View};
use smalti_ir::{Shape, Space, Value};
use smalti_layout::{LaneBases, Linear, MemoryLayout};
use smalti_tensor::DType;

/// A box within an array in memory.
#[derive(Clone)]
pub(super) struct Window {
    pub space: Memory,
    pub dtype: DType,
    pub memory: MemoryLayout,
    /// The array starts `offset` bytes after `base`.
    pub base: Operand,
    pub offset: u32,
    /// For each of the array's axes, where the box starts, and what is known of that.
    pub origin: SmallVec<[(Operand, Fact); 4]>,
    pub extent: Shape,
    /// For each axis of the box, the array's axis.
    pub axes: SmallVec<[usize; 4]>,
}

/// What a lane adds to a position along one axis, and the bits that this may have, which is also
/// the most that it may be.
pub(super) type LanePart = (Operand, u32);

/// A window, and where this lane's elements start in it, along each of the array's axes.
pub(super) struct Cursor {
    pub window: Window,
    lane: SmallVec<[LanePart; 4]>,
}

impl From<Window> for Cursor {
    /// A cursor at the window's origin in every lane.
    fn from(window: Window) -> Cursor {
        Cursor { lane: smallvec::smallvec![(0.into(), 0); window.extent.len()], window }
    }
}

/// A register and a constant number of bytes.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub base: Operand,
    pub offset: i32,
}

impl Selector<'_> {
    /// The window of a reference to global or shared memory.
    pub(super) fn window(&mut self, reference: Value) -> Window {
        let View { root, origin, extent, axes } = View::of(self.kernel, reference);
        let array = self.kernel.array(root);
        let (space, memory, base, offset) = match self.kernel.ty(root).space() {
            Some(Space::Global) => {
                (Memory::Global, MemoryLayout::row_major(&array.shape), self.values[root][0], 0)
            }
            _ => (
                Memory::Shared,
                self.plan.shared.of(root).clone(),
                self.shared_base(),
                self.plan.allocation.offset(root),
            ),
        };
        let origin = origin.into_iter().map(|start| self.start(start)).collect();
        Window { space, dtype: array.dtype, memory, base, offset, origin, extent, axes }
    }

    /// An index and what is known of it. `None` is 0.
    pub(super) fn start(&mut self, index: Option<Value>) -> (Operand, Fact) {
        index.map_or((0.into(), Fact::exactly(0)), |index| {
            (self.scalar(index), self.plan.facts.get(self.kernel, index))
        })
    }

    /// A cursor that `bases`, along the window's axes, move for each lane.
    pub(super) fn lane_cursor(&mut self, window: Window, bases: &LaneBases) -> Cursor {
        let mut cursor = Cursor::from(window);
        for (own_axis, &axis) in cursor.window.axes.iter().enumerate() {
            let bits = bases.iter().fold(0, |bits, basis| bits | basis[own_axis]);
            cursor.lane[axis] = (self.lane_coordinate(bases, own_axis), bits);
        }
        cursor
    }

    pub(super) fn lane_coordinate(&mut self, bases: &LaneBases, axis: usize) -> Operand {
        self.ptx.apply(&bases.iter().map(|basis| basis[axis]).collect::<Linear>(), self.lanes.id)
    }

    /// The address of the element `step` from the cursor, along the array's axes.
    pub(super) fn address(&mut self, cursor: &Cursor, step: &[u32]) -> Address {
        match cursor.window.space {
            Memory::Shared => self.shared_address(cursor, step),
            _ => self.global_address(cursor, step),
        }
    }

    fn shared_address(&mut self, cursor: &Cursor, step: &[u32]) -> Address {
        let Window { memory, origin, .. } = &cursor.window;
        let bytes = cursor.window.dtype.bytes() as u32;
        let mut sum = Sum { base: cursor.window.base, constant: cursor.window.offset };
        // The part within an atom, which combines by XOR.
        let (mut swizzled, mut swizzled_constant, mut varying_bits) = (Operand::Int(0), 0, 0);

        for (axis, &step) in step.iter().enumerate() {
            let ((origin, start), (lane, lane_bits)) = (origin[axis], cursor.lane[axis]);
            if let Some(pitch) = memory.pitch(axis) {
                for part in [lane, origin, step.into()] {
                    self.accumulate(&mut sum, part, pitch as u32 * bytes);
                }
                continue;
            }
            let side = memory.layout().atom()[axis];
            let within: Linear =
                memory.layout().index_along(axis).columns().iter().map(|c| c * bytes).collect();
            let is_aligned = start.is_multiple_of(side);
            let (coordinate, aligned_part) = if is_aligned {
                // The lane's bits and the register's don't overlap, so their sum is their XOR.
                swizzled_constant ^= within.apply(step);
                let lane_columns = within
                    .columns()
                    .iter()
                    .enumerate()
                    .filter(|(bit, _)| lane_bits >> bit & 1 == 1);
                varying_bits |= lane_columns.fold(0, |bits, (_, column)| bits | column);
                (lane, origin)
            } else {
                varying_bits |= within.reach();
                let start = self.ptx.add(origin, lane);
                (self.ptx.add(start, (step % side).into()), 0.into())
            };
            let term = self.ptx.apply(&within, coordinate);
            swizzled = self.ptx.xor(swizzled, term);
            let stays_in_atom = is_aligned && lane_bits < side;
            for part in
                [if stays_in_atom { 0.into() } else { coordinate }, aligned_part, step.into()]
            {
                let atoms = self.ptx.shift(part, -(side.ilog2() as i32));
                self.accumulate(&mut sum, atoms, memory.stride(axis) as u32 * bytes);
            }
        }
        // Where no lane has a bit, XOR with it is an addition.
        let swizzled = self.ptx.xor(swizzled, (swizzled_constant & varying_bits).into());
        self.accumulate(&mut sum, swizzled, 1);
        Address {
            base: sum.base,
            offset: sum.constant.wrapping_add(swizzled_constant & !varying_bits) as i32,
        }
    }

    fn accumulate(&mut self, sum: &mut Sum, part: Operand, factor: u32) {
        match part {
            Operand::Int(part) => {
                sum.constant = sum.constant.wrapping_add((part as u32).wrapping_mul(factor))
            }
            _ => sum.base = self.ptx.scale_add(part, factor, sum.base),
        }
    }

    /// It is computed in 64 bits, so offsets don't wrap however large the array is.
    fn global_address(&mut self, cursor: &Cursor, step: &[u32]) -> Address {
        let window = &cursor.window;
        let (mut base, mut constant) = (window.base, 0i64);
        for (axis, &step) in step.iter().enumerate() {
            let pitch = window.memory.pitch(axis).expect("parameters are row-major") as i64
                * window.dtype.bytes() as i64;
            constant = constant.wrapping_add(i64::from(step).wrapping_mul(pitch));
            match self.ptx.add(window.origin[axis].0, cursor.lane[axis].0) {
                Operand::Int(start) => constant = constant.wrapping_add(start.wrapping_mul(pitch)),
                start => {
                    let term = if i32::try_from(pitch).is_ok() {
                        self.ptx.alu(Alu::MulWide, Ty::S32, &[start, Operand::Int(pitch)])
                    } else {
                        let wide = self.ptx.convert(Rounding::Exact, Ty::S64, Ty::S32, start);
                        self.ptx.alu(Alu::Mul, Ty::S64, &[wide, Operand::Int(pitch)])
                    };
                    base = self.ptx.alu(Alu::Add, Ty::S64, &[base, term]);
                }
            }
        }
        match i32::try_from(constant) {
            Ok(offset) => Address { base, offset },
            Err(_) => Address {
                base: self.ptx.alu(Alu::Add, Ty::S64, &[base, Operand::Int(constant)]),
                offset: 0,
            },
        }
    }

    /// Where the element `step` from the cursor is neither padding nor past a parameter's edge.
    /// `None` is everywhere.
    pub(super) fn mask(&mut self, cursor: &Cursor, step: &[u32]) -> Option<Reg> {
        let (window, mut mask) = (&cursor.window, None);
        for (axis, &step) in step.iter().enumerate() {
            let ((origin, start), (lane, lane_bits)) = (window.origin[axis], cursor.lane[axis]);
            if let Some(inside) = self.unpadded((lane, lane_bits), step, window.extent[axis]) {
                mask = Some(self.ptx.both(mask, inside));
            }
            let size = window.memory.layout().shape()[axis];
            let furthest = start.max + i64::from((step + lane_bits).min(window.extent[axis] - 1));
            if window.space == Memory::Global
                && (start.min + i64::from(step) < 0 || furthest >= size.into())
            {
                let first = self.ptx.add(origin, lane);
                let index = self.ptx.add(first, step.into());
                // As an unsigned number, a negative index is too large as well.
                let inside = self.ptx.compare(Comparison::Lt, Ty::U32, index, size.into());
                mask = Some(self.ptx.both(mask, inside));
            }
        }
        mask
    }

    /// Where a lane's part plus `step` is less than `extent`. `None` is everywhere.
    pub(super) fn unpadded(
        &mut self,
        (lane, most): LanePart,
        step: u32,
        extent: u32,
    ) -> Option<Reg> {
        let room = extent.saturating_sub(step);
        (most >= room).then(|| self.ptx.compare(Comparison::Lt, Ty::U32, lane, room.into()))
    }
}

/// A 32-bit address while it is added up.
struct Sum {
    base: Operand,
    constant: u32,
}
