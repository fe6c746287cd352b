//! Atomic updates, and semaphores.

use super::address::Address;
use super::{Selector, arithmetic_type, class_of};
use crate::Feature;
use crate::lane::Remark;
use crate::lane::{
    Alu, Atomic, Class, Comparison, Memory, Opcode, Operand, Ordering, Reg, Ty, Update,
};
use crate::route::Route;
use smalti_ir::{AtomicOp, BinaryOp, Inst, Value};
use smalti_layout::{MemoryLayout, Transfer};
use smalti_tensor::DType;

/// One element's update.
struct Site {
    memory: Memory,
    dtype: DType,
    address: Address,
    guard: Option<Reg>,
}

impl Site {
    fn opcode(&self, update: Update, ty: Ty) -> Opcode {
        let ordering = Ordering::RelaxedGpu;
        Opcode::Atomic(Atomic {
            memory: self.memory,
            ordering,
            update,
            ty,
            offset: self.address.offset,
        })
    }

    /// The type of a register that holds just the element's bits.
    fn bits(&self) -> Ty {
        match self.dtype.bits() {
            16 => Ty::B16,
            _ => class_of(self.dtype).bits(),
        }
    }
}

impl Selector<'_> {
    pub(super) fn atomic(
        &mut self,
        inst: Inst,
        op: AtomicOp,
        target: Value,
        value: Value,
        fetch: bool,
    ) -> Option<Vec<Operand>> {
        let (layout, memref) =
            (self.plan.registers.of_access(self.kernel, inst), self.memref(target));
        let (count, first_replica) = (layout.registers() as usize, self.first_replica(layout));
        let expected = if let AtomicOp::CompareSwap(expected) = op {
            self.spread(expected, count)
        } else {
            Vec::new()
        };
        let (places, operands) = (
            self.moves(&memref, layout, Transfer::Vector { width: 1 }).places,
            self.spread(value, count),
        );
        let mut found = Vec::new();
        for (register, ((address, mask), operand)) in places.into_iter().zip(operands).enumerate() {
            let site = Site {
                memory: memref.space,
                dtype: memref.dtype,
                address,
                guard: self.code.all(mask, first_replica),
            };
            let old = self.code.new_reg(site.bits().class());
            self.code.assign(old, 0.into());
            match self.native_update(op, site.dtype) {
                Some((update, ty)) => {
                    let inputs = expected.get(register).into_iter().chain([&operand]);
                    let mut operands: Vec<_> =
                        inputs.map(|&input| self.in_own_bits(site.dtype, input)).collect();
                    operands.insert(0, address.base);
                    let has_result = fetch || matches!(update, Update::Exch | Update::Cas);
                    self.code.emit_if(
                        site.guard,
                        site.opcode(update, ty),
                        &[old][..usize::from(has_result)],
                        &operands,
                    );
                }
                None => self.retry_until_swapped(&site, op, operand, old),
            }
            found.push(self.out_of_own_bits(site.dtype, old));
        }
        if self.plan.routes.scratch_bytes(inst).is_none() {
            return fetch.then_some(found);
        }
        let Route::Scratch { memory, .. } = self.plan.routes.of(inst) else {
            unreachable!("it has scratch space")
        };
        let scratch = self.scratch(inst, memref.dtype, MemoryLayout::clone(memory));
        self.write(scratch.clone(), layout, &found);
        self.meet(inst);
        Some(self.read(scratch, layout))
    }

    fn native_update(&self, op: AtomicOp, dtype: DType) -> Option<(Update, Ty)> {
        let (bits, is_narrow) = (class_of(dtype).bits(), dtype.bits() == 16);
        Some(match (op, dtype) {
            (AtomicOp::CompareSwap(_), _) => (Update::Cas, if is_narrow { Ty::B16 } else { bits }),
            (AtomicOp::Combine(BinaryOp::Add), DType::F16) => (Update::Add, Ty::F16),
            (AtomicOp::Combine(BinaryOp::Add), DType::BF16)
                if self.plan.target.has(Feature::Conveniences) =>
            {
                (Update::Add, Ty::BF16)
            }
            _ if is_narrow => return None,
            (AtomicOp::Swap, _) => (Update::Exch, bits),
            (AtomicOp::Combine(BinaryOp::Add), DType::I64) => (Update::Add, Ty::U64),
            (AtomicOp::Combine(BinaryOp::Add), _) => (Update::Add, arithmetic_type(dtype)),
            (_, DType::F32) => return None,
            (AtomicOp::Combine(BinaryOp::Min), _) => (Update::Min, arithmetic_type(dtype)),
            (AtomicOp::Combine(BinaryOp::Max), _) => (Update::Max, arithmetic_type(dtype)),
            (AtomicOp::Combine(BinaryOp::And), _) => (Update::And, bits),
            (AtomicOp::Combine(BinaryOp::Or), _) => (Update::Or, bits),
            (AtomicOp::Combine(_), _) => (Update::Xor, bits),
        })
    }

    /// `old` is a guess at first. The first swap that fails tells the truth, so nothing is loaded.
    fn retry_until_swapped(&mut self, site: &Site, op: AtomicOp, operand: Operand, old: Reg) {
        self.only_where(site.guard, |this| {
            this.retry(|this| this.try_swap(site, op, operand, old))
        });
    }

    /// Gives whether `old` was right, and leaves in it what was there.
    fn try_swap(&mut self, site: &Site, op: AtomicOp, operand: Operand, old: Reg) -> Reg {
        let new = match op {
            AtomicOp::Combine(op) => {
                let wide = crate::route::partial_type(site.dtype);
                let current = self.out_of_own_bits(site.dtype, old);
                let [x, y] = [current, operand].map(|it| self.convert(it, site.dtype, wide));
                let result = self.binary_element(op, arithmetic_type(wide), x, y);
                self.convert(result, wide, site.dtype)
            }
            _ => operand,
        };
        let (new, found) = (self.in_own_bits(site.dtype, new), self.code.new_reg(old.class));
        self.remark(None, Remark::Retries, &[]);
        self.code.emit(
            site.opcode(Update::Cas, site.bits()),
            &[found],
            &[site.address.base, old.into(), new],
        );
        let swapped = self.code.compare(Comparison::Eq, site.bits(), found.into(), old.into());
        // The loop ends whatever the memory holds.
        self.remark(None, Remark::Defined, &[swapped.into()]);
        self.code.assign(old, found.into());
        swapped
    }

    fn in_own_bits(&mut self, dtype: DType, x: Operand) -> Operand {
        match dtype {
            DType::I16 | DType::U16 => self.code.truncate(x),
            _ => self.code.in_reg(class_of(dtype), x).into(),
        }
    }

    fn out_of_own_bits(&mut self, dtype: DType, x: Reg) -> Operand {
        if !matches!(dtype, DType::I16 | DType::U16) {
            return x.into();
        }
        let word = self.code.widen(x.into());
        self.extend(dtype, word)
    }

    pub(super) fn signal(&mut self, semaphore: Value, amount: Value) {
        let (Address { base, offset }, is_inside) = self.semaphore(semaphore);
        let (guard, amount) = (self.code.both(is_inside, self.lanes.leader), self.scalar(amount));
        let add = Atomic {
            memory: Memory::Global,
            ordering: Ordering::ReleaseGpu,
            update: Update::Add,
            ty: Ty::S32,
            offset,
        };
        self.code.emit_if(Some(guard), Opcode::Atomic(add), &[], &[base, amount]);
    }

    /// The leader polls, and the others wait for it. A semaphore past an edge stays 0.
    pub(super) fn wait_signal(&mut self, inst: Inst, semaphore: Value, amount: Value, keep: bool) {
        let ((Address { base, offset }, is_inside), amount) =
            (self.semaphore(semaphore), self.scalar(amount));
        let (seen, found) = (self.code.new_reg(Class::B32), self.code.new_reg(Class::B32));
        let poll = |this: &mut Self| {
            this.code.emit_if(is_inside, Opcode::LdAcquire { offset }, &[seen], &[base]);
            this.code.compare(Comparison::Ge, Ty::S32, seen.into(), amount)
        };
        let take = |this: &mut Self| {
            this.retry(poll);
            let left = this.code.alu(Alu::Sub, Ty::S32, &[seen.into(), amount]);
            let swap = Atomic {
                memory: Memory::Global,
                ordering: Ordering::AcquireGpu,
                update: Update::Cas,
                ty: Ty::B32,
                offset,
            };
            this.code.assign(found, 0.into());
            this.code.emit_if(
                is_inside,
                Opcode::Atomic(swap),
                &[found],
                &[base, seen.into(), left],
            );
            this.code.compare(Comparison::Eq, Ty::B32, found.into(), seen.into())
        };
        self.only_where(Some(self.lanes.leader), |this| {
            this.code.assign(seen, 0.into());
            if keep { this.retry(poll) } else { this.retry(take) }
        });
        self.meet(inst);
    }

    fn semaphore(&mut self, semaphore: Value) -> (Address, Option<Reg>) {
        let (memref, scalar) = (self.memref(semaphore), smalti_layout::RegisterLayout::scalar());
        self.moves(&memref, &scalar, Transfer::Vector { width: 1 }).places[0]
    }
}
