//! What each operation uses, what kind it is, and what it is called.

use crate::{Argument, AtomicOp, Completion, Index, Op, OutOfRange, Region, Value};
use smallvec::{SmallVec, smallvec};

/// Lists each operand once, for both shared and mutable access.
macro_rules! visit_operands {
    ($op:expr, $visit:ident) => {
        match $op {
            Op::BlockIndex { .. }
            | Op::StepIndex { .. }
            | Op::DmaSemaphores { .. }
            | Op::ThreadIndex
            | Op::LaneIndex
            | Op::Iota { .. }
            | Op::Smem { .. }
            | Op::Tmem { .. }
            | Op::Barriers { .. }
            | Op::Accumulator { .. }
            | Op::WaitCopyOut { .. }
            | Op::CommitCopies
            | Op::CommitSmem
            | Op::WaitMma { .. }
            | Op::SetRegisters { .. }
            | Op::Scope { .. }
            | Op::WarpMap { .. } => {}
            Op::Unary { x, .. }
            | Op::Cast { x, .. }
            | Op::CastOverflowing { x, .. }
            | Op::Bitcast { x, .. }
            | Op::Splat { x, .. }
            | Op::Broadcast { x, .. }
            | Op::TileTranspose { x, .. }
            | Op::Reshape { x, .. }
            | Op::Reduce { x, .. }
            | Op::Relayout { x, .. }
            | Op::Alias { source: x, .. }
            | Op::Window { source: x }
            | Op::Transpose { source: x, .. }
            | Op::ReshapeView { source: x, .. }
            | Op::Stride { source: x, .. }
            | Op::Swizzle { source: x, .. }
            | Op::Load { source: x }
            | Op::LoadOverlapped { accumulator: x }
            | Op::Prefetch { source: x }
            | Op::Wait { barrier: x }
            | Op::CommitMma { barrier: x, .. }
            | Op::Cancelled { response: x }
            | Op::Promise { x, .. }
            | Op::Forget { target: x }
            | Op::Discard { target: x }
            | Op::If { condition: x, .. } => $visit(x),
            Op::Binary { x, y, .. }
            | Op::Compare { x, y, .. }
            | Op::Dot { a: x, b: y, .. }
            | Op::Peer { source: x, block: y }
            | Op::Store { target: x, value: y }
            | Op::LoadMasked { source: x, mask: y }
            | Op::ArriveExpectTx { barrier: x, bytes: y }
            | Op::CompleteTx { barrier: x, bytes: y }
            | Op::Signal { semaphore: x, amount: y }
            | Op::WaitSignal { semaphore: x, amount: y, .. }
            | Op::TryCancel { response: x, barrier: y } => [x, y].into_iter().for_each($visit),
            Op::Select { condition: x, x: y, y: z }
            | Op::Fma { x, y, z }
            | Op::StoreMasked { target: x, value: y, mask: z }
            | Op::Dma { source: x, target: y, semaphore: z }
            | Op::WaitDma { source: x, target: y, semaphore: z }
            | Op::Scatter { target: x, indices: y, value: z, .. } => {
                [x, y, z].into_iter().for_each($visit)
            }
            Op::Slice { source, indices } | Op::TileSlice { x: source, indices } => {
                $visit(source);
                for Index::At(start) | Index::Range { start, .. } in indices {
                    $visit(start);
                }
            }
            Op::Gather { source, indices, out_of_range, .. }
            | Op::TileGather { x: source, indices, out_of_range, .. } => {
                $visit(source);
                $visit(indices);
                if let OutOfRange::Fill(fill) = out_of_range {
                    $visit(fill);
                }
            }
            Op::Atomic { op, target, value, .. } => {
                $visit(target);
                $visit(value);
                if let AtomicOp::CompareSwap(expected) = op {
                    $visit(expected);
                }
            }
            Op::CopyIn { source, target, barrier, rows, predicate, .. } => {
                [source, target, barrier].into_iter().chain(rows).chain(predicate).for_each($visit)
            }
            Op::CopyOut { source, target, rows, predicate, .. } => {
                [source, target].into_iter().chain(rows).chain(predicate).for_each($visit)
            }
            Op::Assert { condition, shown, .. } => {
                [condition].into_iter().chain(shown).for_each($visit)
            }
            Op::Arrive { barrier, block } => [barrier].into_iter().chain(block).for_each($visit),
            Op::Mma { accumulator, a, b, accumulate, .. } => {
                [accumulator, a, b].into_iter().chain(accumulate).for_each($visit)
            }
            Op::For { start, end, init, .. } => {
                [start, end].into_iter().chain(init).for_each($visit)
            }
            Op::While { condition, init, .. } => {
                [condition].into_iter().chain(init).for_each($visit)
            }
            Op::Custom { arguments, .. } => {
                for Argument { value, .. } in arguments {
                    $visit(value);
                }
            }
            Op::Yield { values }
            | Op::Return { values }
            | Op::Print { values, .. }
            | Op::Ptx { operands: values, .. }
            | Op::Concat { parts: values, .. } => values.into_iter().for_each($visit),
        }
    };
}

impl Op {
    /// The values that the operation itself uses, leaving out those used in its regions.
    pub fn operands(&self) -> SmallVec<[Value; 4]> {
        let mut operands = SmallVec::new();
        let mut collect = |operand: &Value| operands.push(*operand);
        visit_operands!(self, collect);
        operands
    }

    /// Replaces each operand.
    pub fn map_operands(&mut self, mut replace: impl FnMut(Value) -> Value) {
        let mut update = |operand: &mut Value| *operand = replace(*operand);
        visit_operands!(self, update);
    }

    pub fn regions(&self) -> SmallVec<[Region; 2]> {
        match *self {
            Op::For { body, .. }
            | Op::While { body, .. }
            | Op::Scope { body }
            | Op::WarpMap { body, .. }
            | Op::Custom { body, .. } => smallvec![body],
            Op::If { then, otherwise, .. } => smallvec![then, otherwise],
            _ => smallvec![],
        }
    }

    /// Whether the result depends on the operands alone, and nothing else happens.
    pub fn is_pure(&self) -> bool {
        self.is_elementwise()
            || self.rearranges()
            || self.viewed().is_some()
            || matches!(
                self,
                Op::BlockIndex { .. }
                    | Op::StepIndex { .. }
                    | Op::ThreadIndex
                    | Op::LaneIndex
                    | Op::Splat { .. }
                    | Op::Iota { .. }
                    | Op::Alias { .. }
            )
    }

    /// Whether hardware does nothing for it but compute a result. No plan may depend on a check.
    pub fn is_inert(&self) -> bool {
        self.is_pure() || self.is_check()
    }

    /// Whether it is only for the evaluator and the simulator.
    pub fn is_check(&self) -> bool {
        matches!(self, Op::Promise { .. } | Op::Forget { .. } | Op::Discard { .. })
    }

    /// The reference that it makes a view of.
    pub fn viewed(&self) -> Option<Value> {
        match *self {
            Op::Slice { source, .. }
            | Op::Transpose { source, .. }
            | Op::ReshapeView { source, .. }
            | Op::Stride { source, .. }
            | Op::Swizzle { source, .. }
            | Op::Peer { source, .. } => Some(source),
            _ => None,
        }
    }

    /// The reference that it reads or writes at once, through registers, and whether it writes.
    pub fn accessed(&self) -> Option<(Value, bool)> {
        match *self {
            Op::Load { source }
            | Op::LoadOverlapped { accumulator: source }
            | Op::LoadMasked { source, .. }
            | Op::Gather { source, .. }
            | Op::Cancelled { response: source } => Some((source, false)),
            Op::Store { target, .. }
            | Op::StoreMasked { target, .. }
            | Op::Scatter { target, .. }
            | Op::Atomic { target, .. } => Some((target, true)),
            _ => None,
        }
    }

    /// Whether it makes a tile from elements at other positions of other tiles.
    pub fn rearranges(&self) -> bool {
        matches!(
            self,
            Op::Broadcast { .. }
                | Op::TileTranspose { .. }
                | Op::TileSlice { .. }
                | Op::Reshape { .. }
                | Op::Concat { .. }
                | Op::Reduce { .. }
                | Op::Bitcast { .. }
                | Op::Relayout { .. }
                | Op::TileGather { .. }
        )
    }

    /// Whether each element of the result comes from the same element of each operand.
    pub fn is_elementwise(&self) -> bool {
        use Op::{Binary, Cast, CastOverflowing, Compare, Fma, Select, Unary};
        matches!(
            self,
            Unary { .. }
                | Binary { .. }
                | Compare { .. }
                | Select { .. }
                | Fma { .. }
                | Cast { .. }
                | CastOverflowing { .. }
        )
    }

    /// The spelling in the text form, which messages use too.
    pub fn name(&self) -> &'static str {
        match self {
            Op::BlockIndex { .. } => "block_index",
            Op::StepIndex { .. } => "step_index",
            Op::DmaSemaphores { .. } => "dma_semaphores",
            Op::Dma { .. } => "dma",
            Op::WaitDma { .. } => "wait_dma",
            Op::ThreadIndex => "thread_index",
            Op::Unary { op, .. } => op.name(),
            Op::Binary { op, .. } => op.name(),
            Op::Compare { op, .. } => op.name(),
            Op::Select { .. } => "select",
            Op::Cast { .. } | Op::CastOverflowing { .. } => "cast",
            Op::Splat { .. } => "splat",
            Op::Iota { .. } => "iota",
            Op::Smem { .. } => "smem",
            Op::Barriers { count: None, .. } => "barrier",
            Op::Barriers { .. } => "barriers",
            Op::Accumulator { .. } => "accumulator",
            Op::Slice { .. } | Op::TileSlice { .. } => "slice",
            Op::Transpose { .. } | Op::TileTranspose { .. } => "transpose",
            Op::Broadcast { .. } => "broadcast",
            Op::Reshape { .. } | Op::ReshapeView { .. } => "reshape",
            Op::Concat { .. } => "concat",
            Op::Reduce { .. } => "reduce",
            Op::Load { .. } => "load",
            Op::LoadOverlapped { .. } => "load_overlapped",
            Op::LoadMasked { .. } => "load_masked",
            Op::StoreMasked { .. } => "store_masked",
            Op::Store { .. } => "store",
            Op::CopyIn { completion: Completion::Arrival, .. } => "copy_async",
            Op::CopyIn { completion: Completion::Bytes, .. } => "copy_async_tx",
            Op::CopyOut { .. } => "copy_out",
            Op::WaitCopyOut { reads_only: false, .. } => "wait_copy_out",
            Op::WaitCopyOut { reads_only: true, .. } => "wait_copy_out_reads",
            Op::CommitCopies => "commit_copies",
            Op::CommitSmem => "commit_smem",
            Op::Arrive { .. } => "arrive",
            Op::ArriveExpectTx { .. } => "arrive_expect_tx",
            Op::CompleteTx { .. } => "complete_tx",
            Op::Wait { .. } => "wait",
            Op::Mma { .. } => "mma",
            Op::WaitMma { .. } => "wait_mma",
            Op::SetRegisters { .. } => "set_registers",
            Op::For { .. } => "for",
            Op::If { .. } => "if",
            Op::Scope { .. } => "scope",
            Op::Yield { .. } => "yield",
            Op::Gather { .. } | Op::TileGather { .. } => "gather",
            Op::Atomic { fetch: false, .. } => "atomic",
            Op::Atomic { fetch: true, .. } => "fetch",
            Op::LaneIndex => "lane_index",
            Op::Fma { .. } => "fma",
            Op::Bitcast { .. } => "bitcast",
            Op::Relayout { .. } => "relayout",
            Op::Dot { .. } => "dot",
            Op::Alias { .. } => "alias",
            Op::Tmem { .. } => "tmem",
            Op::Window { .. } => "window",
            Op::Stride { .. } => "stride",
            Op::Swizzle { .. } => "swizzle",
            Op::Peer { .. } => "peer",
            Op::Scatter { .. } => "scatter",
            Op::Prefetch { .. } => "prefetch",
            Op::Signal { .. } => "signal",
            Op::WaitSignal { .. } => "wait_signal",
            Op::CommitMma { .. } => "commit_mma",
            Op::TryCancel { .. } => "try_cancel",
            Op::Cancelled { .. } => "cancelled",
            Op::Print { .. } => "print",
            Op::Assert { .. } => "assert",
            Op::Promise { .. } => "promise",
            Op::Forget { .. } => "forget",
            Op::Discard { .. } => "discard",
            Op::While { .. } => "while",
            Op::WarpMap { .. } => "warp_map",
            Op::Custom { .. } => "custom",
            Op::Ptx { .. } => "ptx",
            Op::Return { .. } => "return",
        }
    }
}
