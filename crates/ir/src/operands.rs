//! What each operation uses, and what it is called.

use crate::{
    Argument, AtomicOp, Completion, Destination, DmaRange, DmaSide, Index, IndexedDma, Op,
    OutOfRange, Region, Remote, Value,
};
use smallvec::{SmallVec, smallvec};

/// What a DMA and its wait both have.
macro_rules! visit_dma {
    ($source:ident, $target:ident, $semaphore:ident, $ranges:ident, $visit:ident) => {
        $visit($source);
        $visit($target);
        $visit($semaphore);
        for DmaRange { axis: _, from, to, count, is_padded: _ } in $ranges {
            $visit(from);
            $visit(to);
            $visit(count);
        }
    };
}

/// Lists each operand once, for both shared and mutable access. With no `..`, none can be left out unnoticed.
macro_rules! visit_operands {
    ($op:expr, $visit:ident) => {
        match $op {
            Op::BlockIndex { axis: _ }
            | Op::StepIndex { axis: _ }
            | Op::DmaSemaphores { shape: _ }
            | Op::Semaphores { shape: _ }
            | Op::BarrierSemaphore
            | Op::SubcoreBarrier
            | Op::CoreSmem { array: _ }
            | Op::DeviceIndex
            | Op::ThreadIndex
            | Op::LaneIndex
            | Op::Iota { shape: _, axis: _ }
            | Op::Smem { array: _, layout: _ }
            | Op::Tmem { array: _, layout: _ }
            | Op::Barriers { count: _, arrivals: _ }
            | Op::Accumulator { array: _ }
            | Op::WaitCopyOut { pending: _, reads_only: _ }
            | Op::CommitCopies
            | Op::CommitSmem
            | Op::WaitMma { pending: _ }
            | Op::SetRegisters { count: _ }
            | Op::Scope { body: _ }
            | Op::WarpMap { body: _, auto_barriers: _ } => {}
            Op::Unary { op: _, x }
            | Op::Cast { x, dtype: _ }
            | Op::CastOverflowing { x, dtype: _ }
            | Op::Bitcast { x, dtype: _ }
            | Op::Splat { x, shape: _ }
            | Op::Broadcast { x, shape: _, axes: _ }
            | Op::TileTranspose { x, permutation: _ }
            | Op::Reshape { x, shape: _ }
            | Op::Reduce { op: _, x, axes: _ }
            | Op::Relayout { x, layout: _ }
            | Op::Alias { source: x, offset: _, array: _, layout: _ }
            | Op::TmemAlias { source: x, column: _, array: _, layout: _ }
            | Op::Window { source: x }
            | Op::Transpose { source: x, permutation: _ }
            | Op::ReshapeView { source: x, shape: _ }
            | Op::Stride { source: x, steps: _ }
            | Op::Swizzle { source: x, bytes: _ }
            | Op::Load { source: x }
            | Op::LoadOverlapped { accumulator: x }
            | Op::Prefetch { source: x }
            | Op::Wait { barrier: x }
            | Op::Poll { barrier: x }
            | Op::ReadSemaphore { semaphore: x }
            | Op::PassedSemaphores { source: x, counts_bytes: _ }
            | Op::CommitMma { barrier: x, paired: _ }
            | Op::Cancelled { response: x }
            | Op::Promise { x, limit: _, message: _, is_fault: _ }
            | Op::Forget { target: x }
            | Op::Discard { target: x }
            | Op::If { condition: x, then: _, otherwise: _ } => $visit(x),
            Op::Binary { op: _, x, y }
            | Op::Compare { op: _, x, y }
            | Op::Dot { a: x, b: y, tf32: _, full: _ }
            | Op::Peer { source: x, block: y }
            | Op::CopyToTmem { source: x, target: y, paired: _ }
            | Op::Store { target: x, value: y }
            | Op::LoadMasked { source: x, mask: y }
            | Op::ArriveExpectTx { barrier: x, bytes: y }
            | Op::CompleteTx { barrier: x, bytes: y }
            | Op::WaitSignal { semaphore: x, amount: y, keep: _ }
            | Op::TryCancel { response: x, barrier: y } => [x, y].into_iter().for_each($visit),
            Op::Select { condition: x, x: y, y: z }
            | Op::Fma { x, y, z }
            | Op::StoreMasked { target: x, value: y, mask: z }
            | Op::FetchAdd { target: x, value: y, subcore: z }
            | Op::Scatter { target: x, indices: y, value: z, axis: _ } => {
                [x, y, z].into_iter().for_each($visit)
            }
            Op::Signal { semaphore, amount, to } => {
                $visit(semaphore);
                $visit(amount);
                if let Some(Destination { device, core }) = to {
                    device.into_iter().chain(core).for_each($visit)
                }
            }
            Op::Dma { source, target, semaphore, ranges, remote } => {
                visit_dma!(source, target, semaphore, ranges, $visit);
                if let Some(Remote { to: Destination { device, core }, sent }) = remote {
                    device.into_iter().chain(core).chain([sent]).for_each($visit)
                }
            }
            Op::WaitDma { source, target, semaphore, ranges, side } => {
                visit_dma!(source, target, semaphore, ranges, $visit);
                if let DmaSide::Receiver(Destination { device, core }) = side {
                    device.into_iter().chain(core).for_each($visit)
                }
            }
            Op::IndexedDma(dma) | Op::WaitIndexedDma(dma) => {
                let IndexedDma {
                    source,
                    target,
                    semaphore,
                    indices,
                    scatters: _,
                    range,
                    ignored,
                    adds: _,
                } = dma;
                let ranges = range.into_iter();
                visit_dma!(source, target, semaphore, ranges, $visit);
                [indices].into_iter().chain(ignored).for_each($visit)
            }
            Op::LoadIndexed { source, indices, mask } => {
                [source].into_iter().chain(indices).chain(mask).for_each($visit)
            }
            Op::StoreIndexed { target, indices, value, mask, adds: _ } => {
                [target].into_iter().chain(indices).chain([value]).chain(mask).for_each($visit)
            }
            Op::Slice { source, indices } | Op::TileSlice { x: source, indices } => {
                $visit(source);
                for Index::At(start) | Index::Range { start, .. } in indices {
                    $visit(start);
                }
            }
            Op::Gather { source, indices, axis: _, out_of_range }
            | Op::TileGather { x: source, indices, axis: _, out_of_range } => {
                $visit(source);
                $visit(indices);
                if let OutOfRange::Fill(fill) = out_of_range {
                    $visit(fill);
                }
            }
            Op::Atomic { op, target, value, fetch: _ } => {
                $visit(target);
                $visit(value);
                if let AtomicOp::CompareSwap(expected) = op {
                    $visit(expected);
                }
            }
            Op::CopyIn { source, target, barrier, completion: _, rows, sharing: _, predicate } => {
                [source, target, barrier].into_iter().chain(rows).chain(predicate).for_each($visit)
            }
            Op::CopyOut { source, target, rows, reduce: _, predicate, deferred: _ } => {
                [source, target].into_iter().chain(rows).chain(predicate).for_each($visit)
            }
            Op::Assert { condition, message: _, shown } => {
                [condition].into_iter().chain(shown).for_each($visit)
            }
            Op::Arrive { barrier, block } => [barrier].into_iter().chain(block).for_each($visit),
            Op::Mma { accumulator, a, b, tf32: _, accumulate, paired: _, scales, metadata } => {
                let in_tensor_memory = scales.into_iter().flatten().chain(metadata);
                [accumulator, a, b]
                    .into_iter()
                    .chain(accumulate)
                    .chain(in_tensor_memory)
                    .for_each($visit)
            }
            Op::For { start, end, step: _, init, body: _ } => {
                [start, end].into_iter().chain(init).for_each($visit)
            }
            Op::While { condition, init, body: _ } => {
                [condition].into_iter().chain(init).for_each($visit)
            }
            Op::Custom { arguments, results: _, body: _ } => {
                for Argument { value, .. } in arguments {
                    $visit(value);
                }
            }
            Op::Yield { values }
            | Op::Return { values }
            | Op::Print { format: _, values }
            | Op::Ptx { template: _, operands: values, results: _, version: _ }
            | Op::Concat { parts: values, axis: _ } => values.into_iter().for_each($visit),
        }
    };
}

impl Op {
    /// `accumulator += a × b`, dense, unscaled and in one block.
    pub fn plain_mma(accumulator: Value, [a, b]: [Value; 2], tf32: bool) -> Op {
        let (accumulate, scales, metadata) = (None, None, None);
        Op::Mma { accumulator, a, b, tf32, accumulate, paired: false, scales, metadata }
    }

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

    /// Where it sends a DMA or a signal, if it says.
    pub fn destination(&self) -> Option<Destination> {
        match *self {
            Op::Dma { remote, .. } => remote.map(|remote| remote.to),
            Op::Signal { to, .. } => to,
            _ => None,
        }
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

    /// Replaces each region, in order.
    pub(crate) fn map_regions(&mut self, mut replace: impl FnMut(Region) -> Region) {
        match self {
            Op::For { body, .. }
            | Op::While { body, .. }
            | Op::Scope { body }
            | Op::WarpMap { body, .. }
            | Op::Custom { body, .. } => *body = replace(*body),
            Op::If { then, otherwise, .. } => {
                (*then, *otherwise) = (replace(*then), replace(*otherwise))
            }
            _ => {}
        }
    }

    /// The spelling in the text form, which messages use too.
    pub fn name(&self) -> &'static str {
        match self {
            Op::BlockIndex { .. } => "block_index",
            Op::StepIndex { .. } => "step_index",
            Op::DmaSemaphores { .. } => "dma_semaphores",
            Op::DeviceIndex => "device_index",
            Op::Semaphores { .. } => "semaphores",
            Op::BarrierSemaphore => "barrier_semaphore",
            Op::ReadSemaphore { .. } => "read_semaphore",
            Op::PassedSemaphores { counts_bytes: true, .. } => "passed_dma_semaphores",
            Op::PassedSemaphores { .. } => "passed_semaphores",
            Op::CoreSmem { .. } => "core_smem",
            Op::LoadIndexed { .. } => "load_indexed",
            Op::StoreIndexed { .. } => "store_indexed",
            Op::FetchAdd { .. } => "fetch_add",
            Op::IndexedDma(_) => "indexed_dma",
            Op::WaitIndexedDma(_) => "wait_indexed_dma",
            Op::SubcoreBarrier => "subcore_barrier",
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
            Op::Poll { .. } => "poll",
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
            Op::Alias { .. } | Op::TmemAlias { .. } => "alias",
            Op::CopyToTmem { .. } => "copy_to_tmem",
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
