//! Every operation of the tile IR. A new one starts here, or in `scalar_op.rs` if it is elementwise
//! arithmetic. The crate's header lists what else it needs.

use crate::{
    Argument, Array, AtomicOp, BinaryOp, CompareOp, Completion, Destination, DmaRange, DmaSide,
    Form, Index, IndexedDma, NamedLayout, OutOfRange, Region, Remote, Shape, Sharing, Step,
    TmemLayout, UnaryOp, Value,
};
use smalti_tensor::DType;

/// An operation. Every thread of every block runs the kernel's body, and a thread is a warpgroup.
///
/// The operands of an elementwise operation have one shape, except that a scalar stands for a tile
/// of any shape.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Op {
    /// The block's position along axis 0, 1 or 2 of the grid, as an `i32`.
    BlockIndex {
        axis: u32,
    },
    /// The step's position along an axis of the kernel's [steps](crate::Kernel::steps), as an `i32`.
    StepIndex {
        axis: u32,
    },
    /// Which of the kernel's [devices](crate::Kernel::devices) this is, as an `i32`.
    DeviceIndex,
    /// The thread's position in its block, as an `i32`.
    ThreadIndex,
    /// The lane's position in its thread, from 0 to 127. Only in an [`Op::Custom`].
    LaneIndex,

    Unary {
        op: UnaryOp,
        x: Value,
    },
    Binary {
        op: BinaryOp,
        x: Value,
        y: Value,
    },
    Compare {
        op: CompareOp,
        x: Value,
        y: Value,
    },
    /// `x` where `condition` holds, and `y` elsewhere.
    Select {
        condition: Value,
        x: Value,
        y: Value,
    },
    /// `x * y + z` in `f32`, rounded once.
    Fma {
        x: Value,
        y: Value,
        z: Value,
    },
    /// Converts each element. To a float it rounds once, to nearest even, and to an 8-bit float it
    /// also saturates, infinities included. Arithmetic on those does the same.
    /// From a float to an
    /// integer it rounds towards zero and saturates, and NaN gives 0. Between integers it extends
    /// by the source's sign, or wraps. To a bool it gives `x != 0`, and from one, 0 or 1.
    ///
    /// To `f4e2m1` or `f8e8m0` it goes through `f32`. The first saturates, and takes NaN as −0. The
    /// second rounds ties up, and is NaN for what is too large or is not positive.
    Cast {
        x: Value,
        dtype: DType,
    },
    /// As [`Op::Cast`] from `f32` to an 8-bit float, but without saturating: too large a result is
    /// infinite, or NaN if the type has no infinity.
    CastOverflowing {
        x: Value,
        dtype: DType,
    },
    /// The same bits as another type, which is not `bool`. Between types of different widths, the
    /// last axis grows or shrinks, and the first of the narrow neighbours has the lowest bits.
    Bitcast {
        x: Value,
        dtype: DType,
    },
    /// A tile filled with the scalar `x`.
    Splat {
        x: Value,
        shape: Shape,
    },
    /// An `i32` tile in which each element is its own index along `axis`.
    Iota {
        shape: Shape,
        axis: u32,
    },

    /// A tile of `shape` whose axis `axes[i]` is axis `i` of `x`, which has that size or 1. The
    /// elements repeat along the rest. `axes` rises.
    Broadcast {
        x: Value,
        shape: Shape,
        axes: Shape,
    },
    /// A tile whose axis `i` is axis `permutation[i]` of `x`.
    TileTranspose {
        x: Value,
        permutation: Shape,
    },
    /// Part of a tile, with an index for each axis. Leaving the tile is a fault.
    TileSlice {
        x: Value,
        indices: Vec<Index>,
    },
    /// The same elements, in row-major order, in another shape.
    Reshape {
        x: Value,
        shape: Shape,
    },
    /// Tiles that differ at most in their size along `axis`, joined along it.
    Concat {
        parts: Vec<Value>,
        axis: u32,
    },
    /// Combines the elements along `axes`, which rise, and drops those axes. Floats are added or
    /// multiplied in an unspecified order, no worse than in `f32`, and then rounded.
    Reduce {
        op: BinaryOp,
        x: Value,
        axes: Shape,
    },

    /// `x` itself. A back end holds it in this layout, unless the tensor cores or another such
    /// operation want the same registers in another.
    Relayout {
        x: Value,
        layout: NamedLayout,
    },
    /// As [`Op::Gather`], from a tile.
    TileGather {
        x: Value,
        indices: Value,
        axis: u32,
        out_of_range: OutOfRange,
    },
    /// `a × b` for tiles of `[M, K]` and `[K, N]` of any sizes, in `f32` or `i32`. The types and the
    /// accuracy are those of [`Op::Mma`]. It first waits for all the thread's MMAs into accumulators.
    Dot {
        a: Value,
        b: Value,
        tf32: bool,
        /// In place of `tf32`: operands of `f32` keep all their bits.
        full: bool,
    },

    /// Shared memory that holds nothing yet, and lasts to the end of the enclosing region. All the
    /// threads of a block that run this operation get the same memory. What a thread writes after
    /// its `n`th run of it is there for the others after their `n`th. In the kernel's own body it lasts
    /// for all of the block's steps.
    ///
    /// `layout` has the steps that make it a row-major array. Without it a back end chooses.
    Smem {
        array: Array,
        layout: Option<Vec<Step>>,
    },
    /// Another array in the bytes of an [`Op::Smem`], from `offset`, which is a multiple of 128.
    ///
    /// What is written through one array can be read through another only if both declare their
    /// layouts. Otherwise a write leaves nothing, as other arrays see it, in any byte of its array.
    Alias {
        source: Value,
        offset: u32,
        array: Array,
        layout: Option<Vec<Step>>,
    },
    /// A matrix in tensor memory, which is shared and lasts as an [`Op::Smem`] does. Its views are
    /// slices of whole columns.
    Tmem {
        array: Array,
        layout: TmemLayout,
    },
    /// Another array in an [`Op::Tmem`], from its `column` of 32 bits, which is a multiple of 4.
    ///
    /// Arrays that are both [plain](TmemLayout::is_plain) see each other's bits, row by row. Otherwise
    /// a write leaves nothing, as other arrays see it, in any column of its array.
    TmemAlias {
        source: Value,
        column: u32,
        array: Array,
        layout: TmemLayout,
    },
    /// Shared memory that stands for a view of a parameter, which must not depend on the thread. It
    /// starts with the view's elements, unless that is of an `out` parameter. Unless it is of an `in`
    /// parameter, all of it is written back when all the block's threads have finished. Only in the
    /// kernel's own body.
    ///
    /// From one step to the next it keeps what it holds if the view is the same. Otherwise it is
    /// written back and starts again, and must never return to elements that it has written back.
    Window {
        source: Value,
    },
    /// One barrier, or an array of `count`. A phase completes when `arrivals` arrivals are in and all
    /// expected bytes have completed. A block has one set for each such operation, made at entry,
    /// so it keeps its phases when the operation runs again.
    Barriers {
        count: Option<u32>,
        arrivals: u32,
    },
    /// An array of counters for [`Op::Dma`], which lasts as an [`Op::Smem`] does.
    DmaSemaphores {
        shape: Shape,
    },
    /// An array of regular semaphores. A block has one for each such operation, made at entry with
    /// counts of 0, and each count must be 0 again when the block ends.
    Semaphores {
        shape: Shape,
    },
    /// The block's one regular semaphore that exists outside the kernel too, so that another device may
    /// signal it before this one has entered. The kernel needs a `collective_id`.
    BarrierSemaphore,
    /// Semaphores that outlast the kernel, so that another may wait for its DMAs. `source` is a parameter
    /// of `i32` with their counts, which nothing else uses. Those of an `out` one start at 0, and those of
    /// an `in` one must end as they started, or at 0. Only in the body of a kernel of one block.
    PassedSemaphores {
        source: Value,
        /// Whether they are for DMAs. Otherwise they are regular.
        counts_bytes: bool,
    },
    /// Memory that the subcores of one SparseCore share. Each core has one array for each such operation,
    /// which holds nothing at entry.
    CoreSmem {
        array: Array,
    },
    /// An accumulator full of zeros, private to the thread. It lasts to the end of the enclosing
    /// region, which waits for the thread's MMAs if one might still be updating it.
    Accumulator {
        array: Array,
    },

    /// A view of part of a reference, or one barrier of an array. There is an index for each axis.
    ///
    /// A view of a parameter may run past the array's edges, on an axis that no earlier slice has
    /// narrowed. Elements out there read as zero, unless the kernel has
    /// [undefined edges](crate::Kernel::undefined_edges), and writes to them are dropped. Any other
    /// view that leaves its source is a fault.
    Slice {
        source: Value,
        indices: Vec<Index>,
    },
    /// A view whose axis `i` is the source's axis `permutation[i]`.
    Transpose {
        source: Value,
        permutation: Shape,
    },

    /// A view of the same elements, in row-major order, in another shape. Axes that it joins must
    /// follow one another in their array, and in a parameter they must not have been sliced.
    ///
    /// A reshape of a whole parameter, or of such a reshape, has edges as a parameter does. Any other
    /// narrows all its axes, and so do [`Op::Stride`] and [`Op::Swizzle`].
    ReshapeView {
        source: Value,
        shape: Shape,
    },
    /// A view of every `steps[i]`th position of axis `i`, from the first.
    Stride {
        source: Value,
        steps: Shape,
    },
    /// A view in which, with `c` chunks of 16 bytes in a row of `bytes`, chunk `j` of row `i` is the
    /// source's chunk `j ^ (i * bytes / 128 % c)`. The last two axes are the rows and the columns.
    ///
    /// In shared memory they are whole rows of a row-major array, and it declares that layout for an
    /// array that has none. A swizzled view of a parameter can only be copied, and then the same must
    /// hold of the copy's other side.
    Swizzle {
        source: Value,
        bytes: u32,
    },
    /// The same view of shared memory, in the block of the cluster that has this rank. Ranks count
    /// along the cluster's first axis fastest. It can be loaded, stored and updated atomically, once
    /// that block has made the allocation, which a barrier between them must ensure unless it is in
    /// the kernel's own body.
    Peer {
        source: Value,
        block: Value,
    },

    /// The elements of a reference, as a tile. One thread's loads and stores behave in program
    /// order. On an accumulator it first waits for all the thread's MMAs.
    Load {
        source: Value,
    },
    /// An accumulator's sum, as [`Op::Load`] gives it. It waits only for the thread's latest MMA into
    /// that accumulator and those before it, so later ones may still run.
    LoadOverlapped {
        accumulator: Value,
    },
    /// Writes a tile of the reference's shape, or fills the reference with a scalar. On an
    /// accumulator it first waits for all the thread's MMAs.
    Store {
        target: Value,
        value: Value,
    },

    /// As [`Op::Load`] from shared memory, but it reads only where the `bool` tile `mask` holds, so a DMA
    /// may be writing the other elements. They are undefined in the result.
    LoadMasked {
        source: Value,
        mask: Value,
    },
    /// As [`Op::Store`] to shared memory, but it leaves alone the elements where `mask` doesn't hold.
    StoreMasked {
        target: Value,
        value: Value,
        mask: Value,
    },

    /// On a vector subcore, elements of shared memory. There is an `i32` tile for each axis, and all have the
    /// result's shape. An index outside the view is a fault, unless `mask` leaves it out. That element is
    /// then undefined.
    LoadIndexed {
        source: Value,
        indices: Vec<Value>,
        mask: Option<Value>,
    },
    /// The reverse of [`Op::LoadIndexed`]. Different values for one element are a race, unless it `adds`.
    StoreIndexed {
        target: Value,
        indices: Vec<Value>,
        value: Value,
        mask: Option<Value>,
        adds: bool,
    },
    /// Adds to one `i32` in the shared memory of a vector subcore of the same core, as one step that orders
    /// no other memory, and gives the old value.
    FetchAdd {
        target: Value,
        value: Value,
        subcore: Value,
    },

    /// NumPy's `take_along_axis` on a reference: at each position of `indices`, an `i32` tile, the
    /// element of `source` at that position with the index in place of `axis`. A negative index counts
    /// from the end. The other axes have the same sizes in both.
    Gather {
        source: Value,
        indices: Value,
        axis: u32,
        out_of_range: OutOfRange,
    },
    /// The reverse of [`Op::Gather`]. Elements whose index is out of range are dropped. Different
    /// values for one element are a race.
    Scatter {
        target: Value,
        indices: Value,
        value: Value,
        axis: u32,
    },
    /// Updates each element of a reference as one step, which orders no other memory. With `fetch`,
    /// the result has the old values, and 0 past a parameter's edges. With floats, `add` may flush
    /// subnormals, and `min` and `max` may give either operand if one is NaN or both are zeros.
    Atomic {
        op: AtomicOp,
        target: Value,
        value: Value,
        fetch: bool,
    },

    /// Starts a copy from global to shared memory, which signals `barrier` when it has landed. Some
    /// thread must wait for it before the block ends.
    CopyIn {
        source: Value,
        target: Value,
        barrier: Value,
        completion: Completion,
        /// A tile of one axis, with the index along the first axis of the global view for each along
        /// the shared one's. An index outside that view, a negative one too, is as if past an edge.
        rows: Option<Value>,
        sharing: Option<Sharing>,
        /// If it is false, nothing is copied or signalled.
        predicate: Option<Value>,
    },
    /// Starts a copy from shared to global memory. A thread's copies finish before it exits.
    ///
    /// It joins the thread's open group of copies, and then closes that group unless it is `deferred`.
    CopyOut {
        source: Value,
        target: Value,
        /// As for [`Op::CopyIn`].
        rows: Option<Value>,
        /// Combines each element with the one that is there, as [`Op::Atomic`] does.
        reduce: Option<BinaryOp>,
        /// If it is false, nothing is copied, but the group is closed all the same.
        predicate: Option<Value>,
        deferred: bool,
    },
    /// Starts a copy between views of global or shared memory, neither of which may pass an edge.
    /// It must be waited for before the block ends, unless it is empty.
    ///
    /// A remote one must be waited for on both sides, and may count on regular semaphores, to each of
    /// which it adds 1. Those that one block sends to one semaphore are counted in order, if it has
    /// waited for each to be sent before it starts the next.
    Dma {
        source: Value,
        target: Value,
        semaphore: Value,
        /// In rising order of their axes, along which the two views may differ in size. A negative
        /// count is a fault, and so is leaving a view, unless some count is 0.
        ranges: Vec<DmaRange>,
        remote: Option<Remote>,
    },
    /// Waits for as many bytes as `target` has, of the DMAs that were started on `semaphore`. They may
    /// come in any order, so none has landed until all have been waited for.
    WaitDma {
        source: Value,
        target: Value,
        semaphore: Value,
        /// Their counts stand for the target's sizes.
        ranges: Vec<DmaRange>,
        side: DmaSide,
    },
    /// Starts a vector subcore's gather or scatter.
    IndexedDma(IndexedDma),
    /// Waits for as many bytes as such a DMA counts.
    WaitIndexedDma(IndexedDma),
    /// Waits until all the vector subcores of the block's core have run as many of these.
    SubcoreBarrier,
    /// Closes the thread's open group of copies out, even an empty one.
    CommitCopies,
    /// A hint that a view of a parameter will soon be read.
    Prefetch {
        source: Value,
    },
    /// Waits until at most the thread's latest `pending` closed groups of copies out are unfinished.
    /// No wait covers the open group. With `reads_only`, a copy counts as finished once its source may
    /// be overwritten.
    WaitCopyOut {
        pending: u32,
        reads_only: bool,
    },
    /// Orders the thread's earlier loads and stores before later copies and MMAs.
    CommitSmem,

    /// One arrival. Whoever waits for the phase sees the thread's earlier loads and stores.
    /// With `block`, it arrives on that barrier in the block of the cluster that has this rank.
    Arrive {
        barrier: Value,
        block: Option<Value>,
    },
    /// Adds `bytes` to what the current phase expects, then arrives.
    ArriveExpectTx {
        barrier: Value,
        bytes: Value,
    },
    /// Completes `bytes` by hand. It orders no memory.
    CompleteTx {
        barrier: Value,
        bytes: Value,
    },
    /// Waits for a phase: a thread's `n`th wait on a barrier is for that barrier's `n`th phase.
    /// Some thread must have waited for a phase before anything signals the next.
    Wait {
        barrier: Value,
    },
    /// A scalar `bool`: whether an [`Op::Wait`] would pass now. It is no wait itself, and orders no memory.
    Poll {
        barrier: Value,
    },

    /// Adds the scalar `amount` to one `i32` of a parameter. Whoever waits for it, in any block, sees
    /// the thread's earlier loads and stores, and the copies out that it has waited for.
    ///
    /// The same goes for one [regular semaphore](Op::Semaphores), which may be another block's. A wait
    /// comes after only those signals without which it could never pass.
    Signal {
        semaphore: Value,
        amount: Value,
        /// With it, `amount` must not be negative.
        to: Option<Destination>,
    },
    /// What a regular semaphore holds now, as an `i32`. It is no wait, and orders no memory.
    ReadSemaphore {
        semaphore: Value,
    },
    /// Waits until such a semaphore is at least `amount`, and takes that much from it unless
    /// it is told to `keep` it.
    WaitSignal {
        semaphore: Value,
        amount: Value,
        keep: bool,
    },

    /// Starts `accumulator += a × b`, for `a` of `[M, K]` and `b` of `[K, N]` in shared memory.
    ///
    /// The operands are both `f16`, both `bf16`, both `f32`, or any two 8-bit floats, into `f32`; or
    /// any two 8-bit integers, into `i32`. The order and rounding of a sum of floats are unspecified,
    /// but no worse than in `f32`, except that tensor cores keep fewer bits of a sum of 8-bit floats.
    ///
    /// `f16` and 8-bit floats may also be added to `f16`, which tensor memory holds in the low half of
    /// a `u32`. That sum is rounded after each 32 bytes along `K`, so one that overflows stays infinite.
    ///
    /// With an [`Op::Accumulator`], `a` may be a tile. With an accumulator in tensor memory, `a` may be
    /// there too, and only [`Op::CommitMma`] tells when it has finished. Those of one thread or warp
    /// into the same view of tensor memory take effect in order, if 32 bytes of their `a` cover as
    /// much of `K`.
    Mma {
        accumulator: Value,
        a: Value,
        b: Value,
        /// Operands of `f32` must have it, and lose all but 10 bits of their mantissas.
        tf32: bool,
        /// In tensor memory: if this scalar is false, the product replaces what is there.
        accumulate: Option<Value>,
        /// In tensor memory: it is for the *pair* of blocks whose ranks differ in the lowest bit, and
        /// only the first of them may run it. Each block's `b` has half the columns, the first block's
        /// first, and each block's accumulator gets its own `a` times both halves.
        paired: bool,
        /// In tensor memory, into `f32`: [scales](TmemLayout::Scales) for `a` and for `b`. Row `i` of
        /// each has a factor for each equal part of `K`, in row `i` of `a` or column `i` of the sum.
        /// Further rows are ignored. In a pair, each block uses its own, so each has all of `b`'s.
        ///
        /// One `f8e8m0` covers 32 of `a`'s elements, which are 8-bit floats or `f4e2m1`. For `f4e2m1`,
        /// an `f8e8m0` or an `f8e4m3`, whose sign is ignored, may cover 16. Here a `u8` of `a` or `b`
        /// stands for two `f4e2m1` along `K`.
        scales: Option<[Value; 2]>,
        /// In tensor memory: `a` is sparse, and is `[M, K / 2]`. Each two of its elements belong among
        /// four positions along `K`, which this `u2` matrix of its shape gives, rising. A `u8` stands
        /// for four. For `f4e2m1`, a position is of two neighbours, so there are half as many.
        ///
        /// With operands of 16 bits, the position for `[i, j]` is kept where bit 3 of `i` and bit 3 of
        /// `j` have changed places.
        metadata: Option<Value>,
    },
    /// Starts a copy from shared to tensor memory, which finishes as an MMA there does. The copies and
    /// MMAs of one thread or warp take effect in order, except for a copy over an unfinished sum.
    ///
    /// The source of a matrix has its shape, of 128 rows. Scale `[i, j]` comes from
    /// `[i / 128, j / 4, i % 32, i % 128 / 32 * 4 + j % 4]`, or if they are split, from
    /// `[0, j / 4, i / 128 * 32 + i % 32, i % 128 / 32 * 4 + j % 4]`.
    CopyToTmem {
        source: Value,
        target: Value,
        /// The first block of a pair runs it, and each block copies from its own shared memory.
        paired: bool,
    },
    /// One arrival, when the earlier MMAs and copies into tensor memory of this thread, or in a
    /// `warp_map` of this warp, have finished. Each must be waited for in this way before the block
    /// ends. With `paired` it is for paired ones, and arrives on that barrier in both blocks.
    CommitMma {
        barrier: Value,
        paired: bool,
    },
    /// Waits until at most the thread's latest `pending` MMAs into accumulators are unfinished.
    WaitMma {
        pending: u32,
    },

    /// Changes how many registers each of the thread's lanes owns. It has no effect on results.
    SetRegisters {
        count: u32,
    },

    /// Asks to take over the work of a cluster, or a lone block, that hasn't started, which then
    /// never does. It may always fail, and must not be tried again once a failure has been seen.
    /// Every block of the cluster runs it, and gets the answer in `response`, which is `i32[4]` in
    /// shared memory, as it would a multicast copy that arrives on `barrier`.
    TryCancel {
        response: Value,
        barrier: Value,
    },
    /// Reads such an answer: whether it succeeded, and the [`Op::BlockIndex`] along each of the
    /// three axes that this block would have had in that cluster, or 0 if it failed.
    Cancelled {
        response: Value,
    },

    /// Prints a line, with a value in place of each `{}` and `{f}`. With tiles, which have one shape, it
    /// prints a line for each position, in any order. The position, as `[1, 2]`, stands in place of each
    /// `{@}`, or else starts the line. Floats are as C's `%g` prints them, or its `%f` for `{f}`, and a
    /// `bool` is 0 or 1.
    Print {
        format: String,
        values: Vec<Value>,
    },
    /// A fault, with this message, unless every element of `condition` holds.
    Assert {
        condition: Value,
        message: String,
        /// An `i32` of the same shape. The report gives its element where the condition fails.
        shown: Option<Value>,
    },
    /// A fault, unless every element of the `i32` tile `x` is from 0 to less than `limit`. Only the
    /// evaluator and the simulator check it, so it costs nothing on hardware. `message` has the
    /// element in place of `{}`.
    Promise {
        x: Value,
        limit: u32,
        message: String,
        /// If false, breaking it only shows that there may be undefined elements, which the
        /// evaluator must judge. Only [passes](crate::passes) make those.
        is_fault: bool,
    },
    /// Leaves an [`Op::Smem`] holding nothing, as when it was made. Hardware does nothing for it.
    Forget {
        target: Value,
    },
    /// Says that the caller throws away an `inout` or `zeroed` parameter, so undefined values may be
    /// left in it. Hardware does nothing for it.
    Discard {
        target: Value,
    },

    /// Runs `body` for each `i32` from `start` while it is less than `end`. The body's parameters
    /// are that index, then the carried tiles: `init` at first, and then what it last yielded.
    /// The results are the last carried tiles.
    For {
        start: Value,
        end: Value,
        step: u32,
        init: Vec<Value>,
        body: Region,
    },
    /// Runs `body` while a scalar bool holds: `condition` at first, and then the first value that the
    /// body yields. The rest are carried, as by [`Op::For`], and are the body's parameters.
    While {
        condition: Value,
        init: Vec<Value>,
        body: Region,
    },
    /// Runs one of two regions, by a scalar bool. The results are what that region yields.
    If {
        condition: Value,
        then: Region,
        otherwise: Region,
    },
    /// Runs a region, to limit the life of what it allocates. The results are what it yields.
    Scope {
        body: Region,
    },
    /// Each of the thread's four warps runs `body` on its own, with its index as the parameter. What
    /// this specification says of a thread then holds of a warp: it has its own tiles, its own copies
    /// out, and its own count of the phases that it has waited for, and its arrival is one arrival.
    /// The body may use scalars, references and barriers from outside, but no tiles or accumulators.
    ///
    /// A wait outside counts for all four warps, which must be at the same phase. A
    /// `wait_copy_out 0` outside covers their closed groups too.
    ///
    /// With `auto_barriers`, a `bar.sync` comes before and after it. Without, only barriers order a warp's
    /// accesses in the body with what the others do before and after it. They may meet even so, so a
    /// warp must not wait in the body for what another does after it.
    WarpMap {
        body: Region,
        auto_barriers: bool,
    },
    /// Each lane runs `body` on its own, with a parameter for each argument, and uses nothing else from
    /// outside. Its last operation is an [`Op::Return`] of the lane's part of each result. Lanes that
    /// hold the same element, as all do of a scalar, must return the same bits. Nothing orders one
    /// lane's accesses with another's, but all are in the thread's program order.
    Custom {
        arguments: Vec<Argument>,
        results: Vec<(Array, Form)>,
        body: Region,
    },
    /// PTX, only in an [`Op::Custom`]. In `template`, `$0`, `$1` and so on are the results and then the
    /// operands, each in a register. An operand is a scalar, a barrier, or a reference, which stands for
    /// the address of its first element.
    Ptx {
        template: String,
        operands: Vec<Value>,
        results: Vec<DType>,
        /// The PTX version that it needs, if that is more than the target does.
        version: Option<(u32, u32)>,
    },
    /// Ends the body of an [`Op::Custom`].
    Return {
        values: Vec<Value>,
    },
    /// Ends a region with these tiles. A region that yields nothing may leave it out.
    Yield {
        values: Vec<Value>,
    },
}
