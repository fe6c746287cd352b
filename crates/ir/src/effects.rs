//! What each operation does besides computing its results.
//!
//! Dead code, the verifier and the back ends' synchronisation ask this, and so know a new operation as
//! soon as it compiles. No pattern here has `..`: a new operand must be considered too.

use crate::{IndexedDma, Op, Remote, Value};
use smallvec::SmallVec;

pub struct Effects {
    pub kind: Kind,
    pub accesses: SmallVec<[MemoryAccess; 3]>,
    /// The barrier or semaphore by which others may learn that the thread has got this far.
    pub signals: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Each element of the result comes from the same element of each operand.
    Elementwise,
    /// It makes a tile from elements at other positions of other tiles.
    Rearrangement,
    /// It makes a view of this reference.
    View(Value),
    /// Any other operation whose result depends on its operands alone.
    Pure,
    /// It makes memory or barriers, and is needless if nothing uses them.
    Allocation,
    /// It is only for the evaluator and the simulator.
    Check,
    /// It moves one reference's elements to or from registers, and does nothing else.
    LoadOrStore,
    /// It has regions, or ends one. Those have effects of their own.
    Control,
    /// Anything else: it starts, orders or waits for something, or shows outside the kernel.
    Action,
}

#[derive(Clone, Copy)]
pub struct MemoryAccess {
    /// A tile or a scalar may stand here where the operand can be either, and is then no access.
    pub reference: Value,
    pub mode: Mode,
    pub proxy: Proxy,
    pub until: Until,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Read,
    Write,
    Update,
    /// The operation doesn't say, so it may do either.
    Unknown,
}

/// What makes an access. A thread's own writes reach the other two only through [`Op::CommitSmem`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proxy {
    /// The thread's lanes.
    Generic,
    CopyEngine,
    TensorCores,
}

/// When an access is known to be over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// In program order.
    NextOperation,
    /// At a wait on this barrier or semaphore.
    Signal(Value),
    /// At an [`Op::WaitCopyOut`] that covers it.
    CopyGroup,
    /// At a wait for MMAs, or on the barrier of an [`Op::CommitMma`].
    Mma,
    BlockEnd,
}

impl MemoryAccess {
    pub fn may_write(&self) -> bool {
        self.mode != Mode::Read
    }
}

impl Effects {
    fn of(kind: Kind) -> Effects {
        Effects { kind, accesses: SmallVec::new(), signals: None }
    }

    fn with(mut self, reference: Value, mode: Mode, proxy: Proxy, until: Until) -> Effects {
        self.accesses.push(MemoryAccess { reference, mode, proxy, until });
        self
    }

    fn at_once(self, reference: Value, mode: Mode) -> Effects {
        self.with(reference, mode, Proxy::Generic, Until::NextOperation)
    }

    fn copying(self, source: Value, target: Value, mode: Mode, until: Until) -> Effects {
        self.with(source, Mode::Read, Proxy::CopyEngine, until).with(
            target,
            mode,
            Proxy::CopyEngine,
            until,
        )
    }

    fn signalling(self, barrier: Value) -> Effects {
        Effects { signals: Some(barrier), ..self }
    }

    /// Those of its accesses that go through `proxy`.
    pub fn through(self, proxy: Proxy) -> impl Iterator<Item = MemoryAccess> {
        self.accesses.into_iter().filter(move |access| access.proxy == proxy)
    }
}

impl Op {
    #[inline]
    pub fn effects(&self) -> Effects {
        let (access, action) = (Effects::of(Kind::LoadOrStore), Effects::of(Kind::Action));
        match *self {
            Op::Unary { op: _, x: _ }
            | Op::Binary { op: _, x: _, y: _ }
            | Op::Compare { op: _, x: _, y: _ }
            | Op::Select { condition: _, x: _, y: _ }
            | Op::Fma { x: _, y: _, z: _ }
            | Op::Cast { x: _, dtype: _ }
            | Op::CastOverflowing { x: _, dtype: _ } => Effects::of(Kind::Elementwise),
            Op::Broadcast { x: _, shape: _, axes: _ }
            | Op::TileTranspose { x: _, permutation: _ }
            | Op::TileSlice { x: _, indices: _ }
            | Op::Reshape { x: _, shape: _ }
            | Op::Concat { parts: _, axis: _ }
            | Op::Reduce { op: _, x: _, axes: _ }
            | Op::Bitcast { x: _, dtype: _ }
            | Op::Relayout { x: _, layout: _ }
            | Op::TileGather { x: _, indices: _, axis: _, out_of_range: _ } => {
                Effects::of(Kind::Rearrangement)
            }
            Op::Slice { source, indices: _ }
            | Op::Transpose { source, permutation: _ }
            | Op::ReshapeView { source, shape: _ }
            | Op::Stride { source, steps: _ }
            | Op::Swizzle { source, bytes: _ }
            | Op::Peer { source, block: _ } => Effects::of(Kind::View(source)),
            Op::BlockIndex { axis: _ }
            | Op::StepIndex { axis: _ }
            | Op::DeviceIndex
            | Op::BarrierSemaphore
            | Op::ThreadIndex
            | Op::LaneIndex
            | Op::Splat { x: _, shape: _ }
            | Op::Iota { shape: _, axis: _ }
            | Op::TmemAlias { source: _, column: _, array: _, layout: _ }
            | Op::Alias { source: _, offset: _, array: _, layout: _ } => Effects::of(Kind::Pure),
            Op::Smem { array: _, layout: _ }
            | Op::Tmem { array: _, layout: _ }
            | Op::Barriers { count: _, arrivals: _ }
            | Op::DmaSemaphores { shape: _ }
            | Op::Semaphores { shape: _ }
            | Op::CoreSmem { array: _ }
            | Op::Accumulator { array: _ } => Effects::of(Kind::Allocation),
            Op::Promise { x: _, limit: _, message: _, is_fault: _ }
            | Op::Forget { target: _ }
            | Op::Discard { target: _ } => Effects::of(Kind::Check),
            Op::For { start: _, end: _, step: _, init: _, body: _ }
            | Op::While { condition: _, init: _, body: _ }
            | Op::If { condition: _, then: _, otherwise: _ }
            | Op::Scope { body: _ }
            | Op::WarpMap { body: _, auto_barriers: _ }
            | Op::Custom { arguments: _, results: _, body: _ }
            | Op::Return { values: _ }
            | Op::Yield { values: _ } => Effects::of(Kind::Control),

            Op::Load { source }
            | Op::LoadOverlapped { accumulator: source }
            | Op::LoadMasked { source, mask: _ }
            | Op::LoadIndexed { source, indices: _, mask: _ }
            | Op::Gather { source, indices: _, axis: _, out_of_range: _ }
            | Op::Cancelled { response: source } => access.at_once(source, Mode::Read),
            Op::Store { target, value: _ }
            | Op::StoreMasked { target, value: _, mask: _ }
            | Op::StoreIndexed { target, indices: _, value: _, mask: _, adds: false }
            | Op::Scatter { target, indices: _, value: _, axis: _ } => {
                access.at_once(target, Mode::Write)
            }
            Op::Atomic { op: _, target, value: _, fetch: _ }
            | Op::StoreIndexed { target, indices: _, value: _, mask: _, adds: true }
            | Op::FetchAdd { target, value: _, subcore: _ } => access.at_once(target, Mode::Update),

            Op::CopyIn {
                source,
                target,
                barrier,
                completion: _,
                rows: _,
                sharing: _,
                predicate: _,
            } => action
                .copying(source, target, Mode::Write, Until::Signal(barrier))
                .signalling(barrier),
            Op::CopyOut { source, target, rows: _, reduce, predicate: _, deferred: _ } => {
                let mode = if reduce.is_some() { Mode::Update } else { Mode::Write };
                action.copying(source, target, mode, Until::CopyGroup)
            }
            Op::Dma { source, target, semaphore, ranges: _, remote } => {
                let sent = remote.map_or(semaphore, |Remote { to: _, sent }| sent);
                action
                    .with(source, Mode::Read, Proxy::CopyEngine, Until::Signal(sent))
                    .with(target, Mode::Write, Proxy::CopyEngine, Until::Signal(semaphore))
                    .signalling(semaphore)
            }
            Op::IndexedDma(IndexedDma {
                source,
                target,
                semaphore,
                indices,
                scatters: _,
                range: _,
                ignored: _,
                adds,
            }) => {
                let until = Until::Signal(semaphore);
                action
                    .copying(source, target, if adds { Mode::Update } else { Mode::Write }, until)
                    .with(indices, Mode::Read, Proxy::CopyEngine, until)
                    .signalling(semaphore)
            }
            Op::TryCancel { response, barrier } => action
                .with(response, Mode::Write, Proxy::CopyEngine, Until::Signal(barrier))
                .signalling(barrier),
            Op::Window { source } => {
                action.with(source, Mode::Unknown, Proxy::CopyEngine, Until::BlockEnd)
            }
            Op::Mma { accumulator, a, b, tf32: _, accumulate: _, paired: _, scales, metadata } => {
                let read = [a, b].into_iter().chain(scales.into_iter().flatten()).chain(metadata);
                read.fold(
                    action.with(accumulator, Mode::Update, Proxy::TensorCores, Until::Mma),
                    |all, operand| all.with(operand, Mode::Read, Proxy::TensorCores, Until::Mma),
                )
            }
            Op::CopyToTmem { source, target, paired: _ } => action
                .with(source, Mode::Read, Proxy::TensorCores, Until::Mma)
                .with(target, Mode::Write, Proxy::TensorCores, Until::Mma),

            Op::Arrive { barrier, block: _ }
            | Op::ArriveExpectTx { barrier, bytes: _ }
            | Op::CompleteTx { barrier, bytes: _ }
            | Op::CommitMma { barrier, paired: _ } => action.signalling(barrier),
            Op::Signal { semaphore, amount: _, to: _ } => {
                action.at_once(semaphore, Mode::Update).signalling(semaphore)
            }
            Op::WaitSignal { semaphore, amount: _, keep: _ } => {
                action.at_once(semaphore, Mode::Update)
            }
            Op::ReadSemaphore { semaphore } => action.at_once(semaphore, Mode::Read),
            Op::Ptx { template: _, ref operands, results: _, version: _ } => {
                operands.iter().fold(action, |all, &operand| all.at_once(operand, Mode::Unknown))
            }
            Op::Dot { a: _, b: _, tf32: _, full: _ }
            | Op::WaitDma { source: _, target: _, semaphore: _, ranges: _, side: _ }
            | Op::WaitIndexedDma(_)
            | Op::SubcoreBarrier
            | Op::PassedSemaphores { source: _, counts_bytes: _ }
            | Op::CommitCopies
            | Op::Prefetch { source: _ }
            | Op::WaitCopyOut { pending: _, reads_only: _ }
            | Op::CommitSmem
            | Op::Wait { barrier: _ }
            | Op::Poll { barrier: _ }
            | Op::WaitMma { pending: _ }
            | Op::SetRegisters { count: _ }
            | Op::Print { format: _, values: _ }
            | Op::Assert { condition: _, message: _, shown: _ } => action,
        }
    }

    /// Whether the result depends on the operands alone, and nothing else happens.
    pub fn is_pure(&self) -> bool {
        matches!(
            self.effects().kind,
            Kind::Elementwise | Kind::Rearrangement | Kind::View(_) | Kind::Pure
        )
    }

    /// Whether hardware does nothing for it but compute a result. No plan may depend on a check.
    pub fn is_inert(&self) -> bool {
        self.is_pure() || self.is_check()
    }

    pub fn is_check(&self) -> bool {
        self.effects().kind == Kind::Check
    }

    pub fn is_elementwise(&self) -> bool {
        self.effects().kind == Kind::Elementwise
    }

    pub fn rearranges(&self) -> bool {
        self.effects().kind == Kind::Rearrangement
    }

    /// The reference that it makes a view of.
    pub fn viewed(&self) -> Option<Value> {
        if let Kind::View(source) = self.effects().kind { Some(source) } else { None }
    }

    /// Of a [`Kind::LoadOrStore`]: its reference, and whether it writes.
    pub fn accessed(&self) -> Option<(Value, bool)> {
        let Effects { kind, accesses, .. } = self.effects();
        (kind == Kind::LoadOrStore).then(|| (accesses[0].reference, accesses[0].may_write()))
    }
}
