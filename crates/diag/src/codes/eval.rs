//! E05xx: faults that the reference evaluator finds.

codes! {
    /// Threads wait for barriers or semaphores that nothing is left to signal.
    EVAL_DEADLOCK = 501, Deadlock;
    /// A slice leaves its source, where that is not the edge of a whole parameter.
    EVAL_OUT_OF_BOUNDS = 502, OutOfBounds;
    /// A value that nothing wrote decides an address or a branch, or a result is computed from it.
    EVAL_UNINITIALIZED = 503, Uninitialized;
    /// An integer is divided by zero, or the least integer by -1, and the result is used.
    EVAL_DIVISION = 504, Fault;
    /// A barrier gets too many arrivals or bytes, a thread falls two phases behind it, or its
    /// warps are at different phases when it waits.
    EVAL_BARRIER_MISUSE = 505, BarrierMisuse;
    /// Memory is used, or its block ends, while a copy or an MMA is still at work on it.
    EVAL_UNFINISHED = 506, Race;
    /// The kernel needs more steps, memory, waiting blocks or printed text than the evaluator allows.
    EVAL_LIMIT = 507, Refused;
    /// A kernel gives no value to some elements of an output.
    EVAL_UNWRITTEN_OUTPUT = 509, Uninitialized;
    /// A `promise` is broken, or an index of a `promised` gather is out of range.
    EVAL_BROKEN_PROMISE = 510, OutOfBounds;
    /// An `assert` doesn't hold.
    EVAL_ASSERTION = 511, Fault;
    /// A scatter, or a copy by rows, gives one element different values.
    EVAL_SCATTER_RACE = 512, Race;
    /// A block reaches for a rank that its cluster doesn't have, or for memory that a peer hasn't made.
    EVAL_NO_PEER = 513, OutOfBounds;
    /// Blocks don't start the same shared copy or `try_cancel`, or the second of a pair runs its MMA.
    EVAL_BLOCKS_DISAGREE = 514, Divergence;
    /// Lanes of a custom primitive return different bits for one element.
    EVAL_LANES_DISAGREE = 515, Divergence;
    /// A block runs `try_cancel` after it has seen one fail.
    EVAL_CANCEL_AFTER_FAILURE = 516, Fault;
    /// The kernel has inline PTX, which only the simulator and a GPU can run.
    EVAL_INLINE_PTX = 517, Refused;
    /// A `wait_dma` is for more bytes than were started on its semaphore.
    EVAL_DMA_NEVER_STARTED = 518, Deadlock;
    /// On a TPU, a block uses elements of a parameter that another block writes.
    EVAL_BLOCKS_OVERLAP = 519, Race;
    /// A window returns to elements that it has written back.
    EVAL_WINDOW_RETURNS = 520, Race;
    /// In a kernel across devices or cores, no semaphore orders two uses of memory, one of them a write.
    EVAL_MESH_RACE = 521, Race;
    /// A DMA or a signal goes to a device that may not have entered the kernel.
    EVAL_PEER_NOT_ENTERED = 522, Race;
    /// A TPU's semaphore doesn't end at 0.
    EVAL_SEMAPHORE_LEFT = 523, BarrierMisuse;
    /// Not all of a mesh's devices make a call.
    EVAL_DEVICE_MISSING = 524, Deadlock;
}
