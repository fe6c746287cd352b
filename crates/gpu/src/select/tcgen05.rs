//! Tensor memory, and the MMAs that accumulate in it (PTX manual, "TensorCore 5th Generation").
//!
//! Each access has `fence::after_thread_sync` before it, and each load and store is waited for and
//! has `fence::before_thread_sync` after it. So any barrier orders them as it would ordinary accesses.

use super::Selector;
use super::mma::DescriptorFormat;
use crate::lane::{Alu, Class, Comparison, Fence, Memory, MmaKind, Opcode, Operand, Reg, Ty};
use crate::layouts::{MmaOperand, Side, TensorLayout, WIDEST_ACCESS};
use crate::tensor_memory::{WIDEST_MMA, per_column};
use smalti_ir::analysis::View;
use smalti_ir::{Inst, Op, Space, Value};
use smalti_layout::LANES;
use smalti_tensor::DType;

impl Selector<'_> {
    /// By the block's first warp, before the barrier at entry.
    pub(super) fn allocate_tensor_memory(&mut self) {
        let (slot, plan) = (self.tensor_memory_slot(), &self.plan.tensor_memory);
        self.code.emit(
            Opcode::TensorAllocate { paired: plan.is_paired },
            &[],
            &[slot, plan.columns.into()],
        );
        self.code.emit(Opcode::TensorRelinquish { paired: plan.is_paired }, &[], &[]);
        self.code.emit(Opcode::Fence(Fence::BeforeThreadSync), &[], &[]);
    }

    /// After the barrier at entry.
    pub(super) fn find_tensor_memory(&mut self) {
        let (slot, base) = (self.tensor_memory_slot(), self.code.new_reg(Class::B32));
        self.code.emit(
            Opcode::Ld { memory: Memory::Shared, ty: Ty::B32, offset: 0 },
            &[base],
            &[slot],
        );
        // The shuffle shows ptxas that a warp agrees on it.
        self.tensor_memory = self.code.pure(Opcode::Broadcast, Class::B32, &[base.into()]).into();
    }

    /// After the barrier at exit.
    pub(super) fn free_tensor_memory(&mut self) {
        let (is_first_warp, plan) = (
            self.code.compare(Comparison::Eq, Ty::U32, self.lanes.warp, 0.into()),
            &self.plan.tensor_memory,
        );
        self.only_if(Some(self.code.uniform(is_first_warp)), |this| {
            this.code.emit(Opcode::Fence(Fence::AfterThreadSync), &[], &[]);
            this.code.emit(
                Opcode::TensorFree { paired: plan.is_paired },
                &[],
                &[this.tensor_memory, plan.columns.into()],
            );
        });
    }

    /// For a thread that has seen MMAs finish, and may tell others so.
    pub(super) fn pass_on_tensor_order(&mut self) {
        self.code.emit(Opcode::Fence(Fence::AfterThreadSync), &[], &[]);
        self.code.emit(Opcode::Fence(Fence::BeforeThreadSync), &[], &[]);
    }

    fn tensor_memory_slot(&mut self) -> Operand {
        let base = self.shared_base();
        self.code.add(base, self.plan.allocation.tensor_memory_address().into())
    }

    /// The address of a view's first column, in row 0.
    fn tensor_address(&mut self, view: Value) -> Operand {
        let View { root, origin, .. } = View::of(self.kernel, view);
        let (start, _) = self.origin(&origin[1]);
        let sharing =
            per_column(self.kernel.array(root).dtype) * TensorLayout::of(self.kernel, root).folds();
        let column = self.code.shift(start, -(sharing.ilog2() as i32));
        let array = self.code.add(self.tensor_memory, self.plan.tensor_memory.offset(root).into());
        self.code.add(array, column)
    }

    /// The pieces of a view that this warp's instructions take: each one's address, and a lane's words.
    fn tensor_pieces(&mut self, view: Value) -> Vec<(Operand, u32)> {
        let (layout, first) = (TensorLayout::of(self.kernel, view), self.tensor_address(view));
        let unit = per_column(self.kernel.array(view).dtype);
        let (widest, halves) = match layout {
            TensorLayout::Half => (layout.run(self.kernel, view) / unit, 2),
            _ => (WIDEST_ACCESS, 1),
        };
        let warp = self.code.alu(Alu::And, Ty::B32, &[self.lanes.warp, 3.into()]);
        let (own_rows, words) =
            (self.code.scale_add(warp, 32 << 16, first), self.tensor_share(view) / unit);
        let (mut pieces, mut done) = (Vec::new(), 0);
        while done < words {
            let width = 1 << (words - done).min(widest).ilog2();
            pieces.push((self.code.add(own_rows, (halves * done).into()), width));
            done += width;
        }
        self.code.emit(Opcode::Fence(Fence::AfterThreadSync), &[], &[]);
        pieces
    }

    /// How many elements of a view each lane has.
    fn tensor_share(&self, view: Value) -> u32 {
        let shape = &self.kernel.array(view).shape;
        shape[0] * shape[1] / LANES
    }

    pub(super) fn load_tensor_memory(&mut self, source: Value) -> Vec<Operand> {
        let in_halves = TensorLayout::of(self.kernel, source) == TensorLayout::Half;
        let mut words: Vec<Reg> = Vec::new();
        for (address, width) in self.tensor_pieces(source) {
            let piece: Vec<_> = (0..width).map(|_| self.code.new_reg(Class::B32)).collect();
            self.code.emit(Opcode::TensorLd { in_halves }, &piece, &[address]);
            words.extend(piece);
        }
        self.finish_tensor_access(false);
        self.unpack_words(self.kernel.array(source).dtype, &words, self.tensor_share(source))
    }

    pub(super) fn store_tensor_memory(&mut self, target: Value, value: Value) {
        let in_halves = TensorLayout::of(self.kernel, target) == TensorLayout::Half;
        let array = self.kernel.array(target);
        let wanted = TensorLayout::in_registers(self.kernel, target).resolve(&array.shape);
        assert!(
            self.kernel.ty(value).is_scalar()
                || wanted.as_ref() == Ok(self.plan.registers.of(value)),
            "a stored tile has its array's layout"
        );
        let elements = self.spread(value, self.tensor_share(target) as usize);
        let mut words = self.pack_words(array.dtype, &elements).into_iter();
        for (address, width) in self.tensor_pieces(target) {
            let operands: Vec<_> =
                [address].into_iter().chain(words.by_ref().take(width as usize)).collect();
            self.code.emit(Opcode::TensorSt { in_halves }, &[], &operands);
        }
        self.finish_tensor_access(true);
    }

    fn finish_tensor_access(&mut self, stores: bool) {
        self.code.emit(Opcode::TensorWait { stores }, &[], &[]);
        self.code.emit(Opcode::Fence(Fence::BeforeThreadSync), &[], &[]);
    }

    pub(super) fn tensor_mma(&mut self, inst: Inst) {
        let Op::Mma { accumulator, a, b, tf32: _, accumulate, paired } = *self.kernel.op(inst)
        else {
            unreachable!("it is an `mma`")
        };
        let (format, types) =
            (DescriptorFormat::Tcgen05, [a, b].map(|it| self.kernel.array(it).dtype));
        let left = (self.kernel.ty(a).space() == Some(Space::Shared))
            .then(|| self.matrix(a, Side::Left, format));
        let (right, sum) = (self.matrix(b, Side::Right, format), self.tensor_address(accumulator));
        let [depth, columns] = self.kernel.array(b).shape[..] else {
            unreachable!("it is a matrix")
        };
        let (blocks, widest) = (1 + u32::from(paired), WIDEST_MMA.min(right.reach));
        let rows = self.kernel.array(accumulator).shape[0];
        let always = self.code.in_reg(Class::Pred, Operand::Int(-1));
        let first_step = accumulate.map_or(always, |flag| self.predicate(flag));

        self.code.emit(Opcode::Fence(Fence::AfterThreadSync), &[], &[]);
        for k in (0..depth).step_by(MmaOperand::depth(types[0]) as usize) {
            let first = match &left {
                Some(left) => self.descriptor(left, 0, k),
                None => {
                    let start = self.tensor_address(a);
                    self.code.add(start, (k / per_column(types[0])).into())
                }
            };
            for column in (0..columns).step_by(widest as usize) {
                // PTX manual, "Instruction descriptor format".
                let (kind, [a_code, b_code]) = (kind_of(types[0]), types.map(type_code));
                let transposes =
                    [left.as_ref().is_some_and(|left| !left.is_k_major), !right.is_k_major]
                        .map(u32::from);
                let shape =
                    (blocks * widest.min(columns - column)) >> 3 << 17 | (blocks * rows) >> 4 << 24;
                let sum_code = match self.kernel.array(accumulator).dtype {
                    DType::I32 => 2,
                    DType::F32 => 1,
                    _ => 0,
                };
                let fields = shape
                    | sum_code << 4
                    | a_code << 7
                    | b_code << 10
                    | transposes[0] << 15
                    | transposes[1] << 16;
                let (target, second) =
                    (self.code.add(sum, column.into()), self.descriptor(&right, column, k));
                let (fields, adds) = (
                    self.code.in_reg(Class::B32, fields.into()),
                    if k == 0 { first_step } else { always },
                );
                let opcode = Opcode::TensorMma { kind, paired, a_in_tensor_memory: left.is_none() };
                self.by_leader(opcode, &[target, first, second, fields.into(), adds.into()]);
            }
        }
    }

    pub(super) fn commit_mma(&mut self, barrier: Value, paired: bool) {
        let operands: Vec<_> = [self.barrier_address(barrier)]
            .into_iter()
            .chain(paired.then(|| self.pair_mask()))
            .collect();
        self.by_leader(Opcode::TensorCommit { paired }, &operands);
    }
}

fn kind_of(dtype: DType) -> MmaKind {
    match dtype {
        DType::F32 => MmaKind::Tf32,
        DType::F16 | DType::BF16 => MmaKind::F16,
        DType::I8 | DType::U8 => MmaKind::I8,
        _ => MmaKind::F8,
    }
}

fn type_code(dtype: DType) -> u32 {
    match dtype {
        DType::F32 => 2,
        DType::BF16 | DType::F8E5M2 | DType::I8 => 1,
        _ => 0,
    }
}
