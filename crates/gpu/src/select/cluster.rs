//! A block's place in its cluster, and cluster launch control.

use super::Selector;
use super::barrier::Signal;
use crate::lane::{Alu, Class, Comparison, Memory, Opcode, Operand, Special, Ty};
use smalti_ir::{Inst, Value};

/// The size of a cancellation's answer.
const RESPONSE_BYTES: u32 = 16;

/// The blocks that differ from this one only along some axes of the cluster.
pub(super) struct Group {
    pub size: u32,
    /// This block's position among them.
    pub member: Operand,
    /// The rank of the first.
    pub first: Operand,
    /// A bit for the rank of each, in 16 bits.
    pub mask: Operand,
}

impl Selector<'_> {
    pub(super) fn group(&mut self, axes: &[u32]) -> Group {
        let (mut member, mut first, mut size, mut pattern, mut stride) =
            (0.into(), 0.into(), 1, 1u32, 1);
        for (axis, side) in (0..).zip(self.kernel.cluster).filter(|&(_, side)| side > 1) {
            let position = self.position_in_cluster(axis);
            if axes.contains(&axis) {
                member = self.code.scale_add(position, size, member);
                pattern = (0..side).fold(0, |all, step| all | pattern << (step * stride));
                size *= side;
            } else {
                first = self.code.scale_add(position, stride, first);
            }
            stride *= side;
        }
        let mask = self.code.alu(Alu::Shl, Ty::B32, &[pattern.into(), first]);
        Group { size, member, first, mask: self.code.truncate(mask) }
    }

    /// The mask of the two blocks whose ranks differ in the lowest bit.
    pub(super) fn pair_mask(&mut self) -> Operand {
        let rank = self.group(&[0, 1, 2]).member;
        let first = self.code.alu(Alu::And, Ty::B32, &[rank, (!1u32).into()]);
        let mask = self.code.alu(Alu::Shl, Ty::B32, &[3.into(), first]);
        self.code.truncate(mask)
    }

    fn position_in_cluster(&mut self, axis: u32) -> Operand {
        match self.kernel.cluster[axis as usize] {
            1 => 0.into(),
            _ => self.code.in_reg(Class::B32, Operand::Special(Special::ClusterCtaid(axis))).into(),
        }
    }

    pub(super) fn sync_cluster(&mut self) {
        self.code.emit(Opcode::ClusterArrive, &[], &[]);
        self.code.emit(Opcode::ClusterWait, &[], &[]);
    }

    pub(super) fn try_cancel(&mut self, response: Value, barrier: Value) {
        let (operands, cluster) =
            ([self.first_address(response), self.barrier_address(barrier)], self.group(&[0, 1, 2]));
        self.signal_barrier(
            self.lanes.leader,
            barrier,
            Signal::ArriveExpecting(RESPONSE_BYTES.into()),
        );
        let is_first = (cluster.size > 1)
            .then(|| self.code.compare(Comparison::Eq, Ty::U32, cluster.member, 0.into()));
        let guard = self.code.both(is_first, self.lanes.leader);
        self.code.emit_if(
            Some(guard),
            Opcode::TryCancel { multicast: cluster.size > 1 },
            &[],
            &operands,
        );
    }

    pub(super) fn cancelled(&mut self, inst: Inst, response: Value) {
        let (address, halves) =
            (self.first_address(response), [(); 2].map(|()| self.code.new_reg(Class::B64)));
        self.code.emit(
            Opcode::Ld { memory: Memory::Shared, ty: Ty::B64, offset: 0 },
            &halves,
            &[address],
        );
        let answer =
            self.code.pure(Opcode::Pack(Ty::B128), Class::B128, &halves.map(Operand::Reg)).into();
        let succeeded = self.code.pure(Opcode::IsCancelled, Class::Pred, &[answer]);
        let results = self.kernel.results(inst);
        self.values[results[0]] = vec![succeeded.into()];
        for (axis, &result) in (0..).zip(&results[1..]) {
            let (first, position) = (self.code.new_reg(Class::B32), self.position_in_cluster(axis));
            self.code.assign(first, 0.into());
            self.code.emit_if(Some(succeeded), Opcode::FirstCancelled(axis), &[first], &[answer]);
            let own = self.code.add(first.into(), position);
            self.values[result] =
                vec![self.code.alu(Alu::Selp, Ty::B32, &[own, 0.into(), succeeded.into()])];
        }
    }
}
