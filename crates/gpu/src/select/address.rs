//! From a position in a view to an address.
//!
//! A position is a sum of three parts: the view's origin, a part that each lane computes once, and
//! a constant for each register. As much of the constant as possible ends up in the instruction.

use super::Selector;
use crate::ptx::{Alu, Comparison, Operand, Reg, Rounding, Ty};
use smallvec::SmallVec;
use smalti_ir::analysis::View;
use smalti_layout::{LaneBases, Linear, MemoryLayout};

/// A view, and where this lane's elements start in it.
pub(super) struct Cursor {
    pub view: View,
    /// Along each of the root's axes.
    lane: SmallVec<[Operand; 4]>,
    /// The bits that `lane` may have, which is also the most that it may be.
    lane_bits: SmallVec<[u32; 4]>,
}

/// A register and a constant number of bytes.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub base: Operand,
    pub offset: i32,
}

impl Selector<'_> {
    /// A cursor at the view's origin in every lane.
    pub(super) fn uniform_cursor(&self, view: View) -> Cursor {
        let rank = view.extent.len();
        Cursor {
            view,
            lane: smallvec::smallvec![0.into(); rank],
            lane_bits: smallvec::smallvec![0; rank],
        }
    }

    /// A cursor that `bases`, along the view's axes, move for each lane.
    pub(super) fn lane_cursor(&mut self, view: View, bases: &LaneBases) -> Cursor {
        let mut cursor = self.uniform_cursor(view);
        for (view_axis, &axis) in cursor.view.axes.iter().enumerate() {
            cursor.lane[axis] = self.lane_coordinate(bases, view_axis);
            cursor.lane_bits[axis] = bases.iter().fold(0, |bits, basis| bits | basis[view_axis]);
        }
        cursor
    }

    pub(super) fn lane_coordinate(&mut self, bases: &LaneBases, axis: usize) -> Operand {
        self.ptx.apply(&bases.iter().map(|basis| basis[axis]).collect::<Linear>(), self.lanes.id)
    }

    pub(super) fn origin(&mut self, view: &View, axis: usize) -> Operand {
        view.origin[axis].map_or(0.into(), |start| self.scalar(start))
    }

    /// The address of the element `step` from the cursor, along the allocation's axes.
    pub(super) fn shared_address(&mut self, cursor: &Cursor, step: &[u32]) -> Address {
        let view = &cursor.view;
        let memory = self.plan.shared.of(view.root);
        let bytes = self.kernel.array(view.root).dtype.bytes() as u32;
        let mut sum =
            Sum { base: self.shared_base(), constant: self.plan.allocation.offset(view.root) };
        // The part within an atom, which combines by XOR.
        let (mut swizzled, mut swizzled_constant, mut varying_bits) = (Operand::Int(0), 0, 0);

        for (axis, &step) in step.iter().enumerate() {
            let (origin, lane) = (self.origin(view, axis), cursor.lane[axis]);
            if let Some(pitch) = memory.pitch(axis) {
                [lane, origin, step.into()]
                    .into_iter()
                    .for_each(|part| self.accumulate(&mut sum, part, pitch as u32 * bytes));
                continue;
            }
            let side = memory.layout().atom()[axis];
            let within: Linear =
                memory.layout().index_along(axis).columns().iter().map(|c| c * bytes).collect();
            let stride = memory.stride(axis) as u32 * bytes;
            let is_aligned = view.start(self.kernel, &self.plan.facts, axis).is_multiple_of(side);
            let (coordinate, aligned_part) = if is_aligned {
                // The lane's bits and the register's don't overlap, so their sum is their XOR.
                swizzled_constant ^= within.apply(step);
                let lane_columns = within
                    .columns()
                    .iter()
                    .enumerate()
                    .filter(|(bit, _)| cursor.lane_bits[axis] >> bit & 1 == 1);
                varying_bits |= lane_columns.fold(0, |bits, (_, column)| bits | column);
                (lane, origin)
            } else {
                varying_bits |= within.reach();
                let start = self.ptx.add(origin, lane);
                (self.ptx.add(start, (step % side).into()), 0.into())
            };
            let term = self.ptx.apply(&within, coordinate);
            swizzled = self.ptx.xor(swizzled, term);
            let stays_in_atom = is_aligned && cursor.lane_bits[axis] < side;
            for part in
                [if stays_in_atom { 0.into() } else { coordinate }, aligned_part, step.into()]
            {
                let atoms = self.ptx.shift(part, -(side.ilog2() as i32));
                self.accumulate(&mut sum, atoms, stride);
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

    /// As [`Selector::shared_address`], in a register.
    pub(super) fn shared_pointer(&mut self, cursor: &Cursor, step: &[u32]) -> Operand {
        let Address { base, offset } = self.shared_address(cursor, step);
        self.ptx.add(base, Operand::Int(offset.into()))
    }

    /// The address of the element `step` from the cursor, along the parameter's axes. It is
    /// computed in 64 bits, so offsets don't wrap however large the array is.
    pub(super) fn global_address(
        &mut self,
        cursor: &Cursor,
        memory: &MemoryLayout,
        step: &[u32],
    ) -> Address {
        let root = cursor.view.root;
        let bytes = self.kernel.array(root).dtype.bytes() as i64;
        let (mut base, mut constant) = (self.values[root][0], 0i64);
        for (axis, &step) in step.iter().enumerate() {
            let pitch = memory.pitch(axis).expect("parameters are row-major") as i64 * bytes;
            constant = constant.wrapping_add(i64::from(step).wrapping_mul(pitch));
            let origin = self.origin(&cursor.view, axis);
            match self.ptx.add(origin, cursor.lane[axis]) {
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

    /// Where the element `step` from the cursor is neither padding nor, if `clip` is set, outside
    /// the root. `None` is everywhere.
    pub(super) fn mask(&mut self, cursor: &Cursor, step: &[u32], clip: bool) -> Option<Reg> {
        let (view, mut mask) = (&cursor.view, None);
        for (axis, &step) in step.iter().enumerate() {
            let (lane, furthest) = (cursor.lane[axis], step + cursor.lane_bits[axis]);
            if furthest >= view.extent[axis] {
                let room = view.extent[axis].saturating_sub(step);
                let inside = self.ptx.compare(Comparison::Lt, Ty::U32, lane, room.into());
                mask = Some(self.ptx.both(mask, inside));
            }
            let (start, size) = (
                view.start(self.kernel, &self.plan.facts, axis),
                self.kernel.array(view.root).shape[axis],
            );
            let furthest = start.max + i64::from(furthest.min(view.extent[axis] - 1));
            if clip && (start.min + i64::from(step) < 0 || furthest >= size.into()) {
                let origin = self.origin(view, axis);
                let first = self.ptx.add(origin, lane);
                let index = self.ptx.add(first, step.into());
                // As an unsigned number, a negative index is too large as well.
                let inside = self.ptx.compare(Comparison::Lt, Ty::U32, index, size.into());
                mask = Some(self.ptx.both(mask, inside));
            }
        }
        mask
    }
}

/// A 32-bit address while it is added up.
struct Sum {
    base: Operand,
    constant: u32,
}
