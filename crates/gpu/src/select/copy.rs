//! Asynchronous copies, and the signals of copies that were turned into loads and stores.

use super::Selector;
use super::address::Address;
use super::barrier::Signal;
use super::cluster::Group;
use crate::Feature;
use crate::copies::{Dimension, Method, TmaCopy};
use crate::hardware::{GATHERED_ROWS, SHARED_ALIGNMENT};
use crate::lane::{Alu, Class, Comparison, Fence, Memory, Opcode, Operand, Reg, Ty, Update};
use crate::layouts::CHUNK_BYTES;
use smalti_ir::analysis::root_of;
use smalti_ir::{BinaryOp, Completion, Inst, Op, Value};
use smalti_layout::{MemoryLayout, RegisterLayout};
use smalti_tensor::DType;

/// The boxes of a copy, and what all their instructions share.
struct Boxes<'a> {
    opcode: Opcode,
    map: usize,
    copy: &'a TmaCopy,
    shared: Option<Value>,
    /// The barrier and the mask of a load.
    rest: Vec<Operand>,
    guard: Reg,
    /// Among whom the boxes are shared out.
    group: Option<&'a Group>,
}

impl Selector<'_> {
    pub(super) fn copy_in(&mut self, inst: Inst) {
        let Op::CopyIn { source, target, barrier, completion, ref sharing, predicate, .. } =
            *self.kernel.op(inst)
        else {
            unreachable!("it is a copy in")
        };
        let predicate = predicate.map(|predicate| self.predicate(predicate));
        let (guard, bytes) = (
            self.code.both(predicate, self.lanes.leader),
            self.kernel.array(target).bytes() as u32,
        );
        let (group, method) = (
            sharing.as_ref().map(|sharing| self.group(&sharing.axes)),
            self.plan.copies.method(inst),
        );
        let parts = group
            .as_ref()
            .filter(|_| sharing.as_ref().is_some_and(|sharing| sharing.partition.is_some()));

        let mut address = self.barrier_address(barrier);
        let is_first =
            parts.map(|group| self.code.compare(Comparison::Eq, Ty::U32, group.member, 0.into()));
        if completion == Completion::Arrival
            && (parts.is_some() || matches!(method, Some(Method::Tma { .. })))
        {
            let (announcer, all) =
                (self.code.both(is_first, guard), bytes * parts.map_or(1, |group| group.size));
            self.signal_barrier(announcer, barrier, Signal::ArriveExpecting(all.into()));
        }
        if let Some(group) = parts {
            address = self.in_block(address, group.first);
        }
        match method {
            Some(&Method::Tma { map, ref copy, .. })
                if let Some(rows) = self.plan.copies.gathered_rows(self.kernel, inst) =>
            {
                return self.gather_rows(inst, (map, copy), [rows, target], (address, guard));
            }
            Some(&Method::Tma { map, ref copy, multicast }) => {
                // Without fast multicast, ptxas makes any load into `.shared::cluster` a system call.
                let own = !self.plan.target.has(Feature::Multicast);
                let (opcode, group) = (
                    Opcode::TensorLoad { multicast, paired: parts.is_some(), own },
                    group.as_ref().filter(|_| multicast),
                );
                let rest = [address].into_iter().chain(group.map(|group| group.mask)).collect();
                return self.boxes(Boxes {
                    opcode,
                    map,
                    copy,
                    shared: Some(target),
                    rest,
                    guard,
                    group,
                });
            }
            // A fence covers only what has landed, so each lane waits for its pieces.
            Some(Method::Lanes { layout, width }) if self.plan.target.has(Feature::Tma) => {
                self.copy_by_lanes([source, target], layout, *width, predicate);
                self.code.emit(Opcode::CpAsyncWaitAll, &[], &[]);
                self.proxy_fence();
                self.meet(inst);
            }
            Some(Method::Lanes { layout, width }) => {
                self.copy_by_lanes([source, target], layout, *width, predicate);
                let counts =
                    self.plan.barriers.lane_arrivals(root_of(self.kernel, barrier)).is_some();
                if !counts || self.plan.barriers.ends_run(inst) {
                    self.code.emit_if(predicate, Opcode::CpAsyncArrive { counts }, &[], &[address]);
                }
                if counts {
                    return;
                }
                // Each lane holds the phase open until its own pieces have landed. Once they all do, the
                // leader can signal at once.
                self.meet(inst);
            }
            None => {}
        }
        // `complete_tx` is relaxed. A fence before it makes a release pattern (PTX manual, "Release and
        // Acquire Patterns"), so whoever waits sees the data.
        match (parts, completion) {
            (Some(_), _) => {
                self.code.emit_if(Some(guard), Opcode::Fence(Fence::ReleaseCluster), &[], &[]);
                self.code.emit_if(
                    Some(guard),
                    Opcode::MbarrierCompleteTx { remote: true },
                    &[],
                    &[address, bytes.into()],
                );
            }
            (None, Completion::Arrival) => self.signal_barrier(guard, barrier, Signal::Arrive),
            (None, Completion::Bytes) => {
                if !self.plan.barriers.is_counted(root_of(self.kernel, barrier)) {
                    self.code.emit_if(Some(guard), Opcode::Fence(Fence::Release), &[], &[]);
                }
                self.signal_barrier(guard, barrier, Signal::Complete(bytes.into()));
            }
        }
    }

    /// The lanes leave their indices in scratch space, from where the leader reads four for each box.
    fn gather_rows(
        &mut self,
        inst: Inst,
        (map, copy): (usize, &TmaCopy),
        [rows, target]: [Value; 2],
        (barrier, guard): (Operand, Reg),
    ) {
        let layout = MemoryLayout::row_major(self.kernel.ty(rows).shape());
        let (indices, elements) = (self.scratch(inst, DType::I32, layout), self.elements(rows));
        self.write(indices.clone(), self.plan.registers.of(rows), &elements);
        self.meet(inst);
        let (map, indices, shared) =
            (self.tensor_map(map), indices.into(), self.memref(target).into());
        for (global_step, shared_step) in &copy.boxes {
            let Address { base, offset } = self.address(&indices, &global_step[..1]);
            let picks = [(); GATHERED_ROWS as usize].map(|()| self.code.new_reg(Class::B32));
            self.code.emit(
                Opcode::Ld { memory: Memory::Shared, ty: Ty::B32, offset },
                &picks,
                &[base],
            );
            let column = self.coordinate(copy, &copy.dimensions[0], global_step[1], false);
            let (column, address) =
                (self.code.in_reg(Class::B32, column), self.address(&shared, shared_step));
            let mut operands = vec![Operand::from(1 + GATHERED_ROWS), map, column.into()];
            operands.extend(picks.map(Operand::Reg));
            // TMA swizzles the address itself. That moves only the bits below a box's alignment.
            let first = self.whole_address(Memory::Shared, address);
            let start =
                self.code.alu(Alu::And, Ty::B32, &[first, (!(SHARED_ALIGNMENT - 1)).into()]);
            operands.extend([start, barrier]);
            self.remark_on_padding();
            self.code.emit_if(Some(guard), Opcode::TensorGather, &[], &operands);
        }
    }

    fn copy_by_lanes(
        &mut self,
        sides: [Value; 2],
        layout: &RegisterLayout,
        width: u32,
        predicate: Option<Reg>,
    ) {
        let [from, to] = sides.map(|side| {
            let memref = self.memref(side);
            self.lane_cursor(memref, &layout.lane_bases())
        });
        let (bytes, first_replica) =
            (width * from.memref.dtype.bytes() as u32, self.first_replica(layout));
        let always = self.code.all(predicate, first_replica);
        for register in (0..layout.registers()).step_by(width as usize) {
            let position = layout.position(0, register);
            let (source, target) = (from.memref.step(&position), to.memref.step(&position));
            let (in_view, in_array) = (self.in_view(&to, &position), self.in_array(&from, &source));
            let (source, target) = (self.address(&from, &source), self.address(&to, &target));
            // What is not read is filled with zeros.
            let read = in_array.map(|inside| {
                self.code.alu(Alu::Selp, Ty::B32, &[bytes.into(), 0.into(), inside.into()])
            });
            let operands: Vec<_> = [target.base, source.base].into_iter().chain(read).collect();
            let guard = self.code.all(always, in_view);
            self.remark_on_padding();
            self.code.emit_if(
                guard,
                Opcode::CpAsync { bytes, offsets: [target.offset, source.offset] },
                &[],
                &operands,
            );
        }
    }

    pub(super) fn copy_out(
        &mut self,
        inst: Inst,
        source: Value,
        reduce: Option<BinaryOp>,
        predicate: Option<Value>,
    ) {
        if let Some(&Method::Tma { map, ref copy, .. }) = self.plan.copies.method(inst) {
            let update = reduce.map(|op| match op {
                BinaryOp::Add => Update::Add,
                BinaryOp::Min => Update::Min,
                BinaryOp::Max => Update::Max,
                BinaryOp::And => Update::And,
                BinaryOp::Or => Update::Or,
                _ => Update::Xor,
            });
            let predicate = predicate.map(|predicate| self.predicate(predicate));
            let (opcode, guard) =
                (Opcode::TensorStore(update), self.code.both(predicate, self.lanes.leader));
            self.boxes(Boxes {
                opcode,
                map,
                copy,
                shared: Some(source),
                rest: Vec::new(),
                guard,
                group: None,
            });
        }
    }

    /// A thread and its warps share their lanes' groups. That only closes groups earlier and adds
    /// to them, so a wait covers at least what it must.
    pub(super) fn commit_copies(&mut self) {
        // Among TMA stores, an empty group keeps the count that waits rely on.
        self.on_groups(Opcode::BulkCommit, &[]);
    }

    pub(super) fn prefetch(&mut self, inst: Inst) {
        if let Some(&Method::Tma { map, ref copy, .. }) = self.plan.copies.method(inst) {
            let (opcode, guard) = (Opcode::TensorPrefetch, self.lanes.leader);
            self.boxes(Boxes {
                opcode,
                map,
                copy,
                shared: None,
                rest: Vec::new(),
                guard,
                group: None,
            });
        }
    }

    pub(super) fn wait_copy_out(&mut self, pending: u32, reads_only: bool) {
        self.on_groups(Opcode::BulkWait { reads_only }, &[pending.into()]);
    }

    /// Shared memory must outlive the copies that read it.
    pub(super) fn finish_copies_out(&mut self) {
        if self.plan.copies.has_deferred_store {
            self.on_groups(Opcode::BulkCommit, &[]);
        }
        self.wait_copy_out(0, true);
    }

    /// Every lane runs it, though most have only empty groups. ptxas makes a guard into a branch, and
    /// then keeps the loop around it out of uniform registers.
    fn on_groups(&mut self, opcode: Opcode, operands: &[Operand]) {
        if self.plan.copies.has_tma_store {
            self.code.emit(opcode, &[], operands);
        }
    }

    pub(super) fn proxy_fence(&mut self) {
        if self.plan.target.has(Feature::Tma) {
            let fence =
                if self.sync.fences_every_space { Fence::AnyProxy } else { Fence::SharedProxy };
            self.code.emit(Opcode::Fence(fence), &[], &[]);
        }
    }

    fn boxes(&mut self, Boxes { opcode, map, copy, shared, rest, guard, group }: Boxes) {
        let (map, shared) = (self.tensor_map(map), shared.map(|shared| self.memref(shared).into()));
        let rank = copy.dimensions.len() as u32;
        for (index, (global_step, shared_step)) in (0..).zip(&copy.boxes) {
            let mut operands = vec![Operand::from(rank), map];
            for dimension in &copy.dimensions {
                let coordinate = self.coordinate(
                    copy,
                    dimension,
                    global_step[dimension.along],
                    matches!(opcode, Opcode::TensorStore(_)),
                );
                operands.push(self.code.in_reg(Class::B32, coordinate).into());
            }
            if let Some(shared) = &shared {
                let address = self.address(shared, shared_step);
                operands.push(self.whole_address(Memory::Shared, address));
            }
            operands.extend(&rest);
            let is_own = group.map(|group| {
                self.code.compare(
                    Comparison::Eq,
                    Ty::U32,
                    group.member,
                    (index % group.size).into(),
                )
            });
            let guard = self.code.both(is_own, guard);
            self.remark_on_padding();
            self.code.emit_if(Some(guard), opcode, &[], &operands);
        }
    }

    fn coordinate(
        &mut self,
        copy: &TmaCopy,
        dimension: &Dimension,
        step: u32,
        is_store: bool,
    ) -> Operand {
        let &Dimension { along, scale, size, wraps } = dimension;
        let (origin, start) = self.origin(&copy.global.origin[along]);
        let mut index = self.code.add(origin, step.into());
        if is_store && start.max + i64::from(step) > i32::MAX.into() {
            // It is past the edge either way, but a store may not be negative.
            let chunk = CHUNK_BYTES / self.kernel.array(copy.global.root).dtype.bytes() as u32;
            let coarsest =
                copy.dimensions.iter().filter(|it| it.along == along).map(|it| it.scale).max();
            let unit = coarsest.unwrap_or(1).max(if along + 1 == copy.global.shape.len() {
                chunk
            } else {
                1
            });
            index =
                self.code.alu(Alu::Min, Ty::U32, &[index, (i32::MAX as u32 / unit * unit).into()]);
        }
        let quotient = match index {
            Operand::Int(index) => Operand::Int(index.div_euclid(scale.into())),
            _ if scale == 1 => index,
            _ if scale.is_power_of_two() => {
                self.code.alu(Alu::Shr, Ty::S32, &[index, scale.ilog2().into()])
            }
            _ => self.code.quotient(index, u32::MAX, scale),
        };
        match quotient {
            _ if !wraps => quotient,
            _ if start.is_multiple_of(scale * size) => (step / scale % size).into(),
            Operand::Int(quotient) => Operand::Int(quotient.rem_euclid(size.into())),
            _ => self.code.remainder(quotient, u32::MAX, size),
        }
    }
}
