//! E05xx: faults that the reference evaluator finds.

codes! {
    /// Every thread of a block is waiting.
    EVAL_DEADLOCK = 501, Deadlock;
    /// A slice leaves its source, where that is not the edge of a whole parameter.
    EVAL_OUT_OF_BOUNDS = 502, OutOfBounds;
    /// An element of shared memory or of an output is read before anything writes it.
    EVAL_UNINITIALIZED = 503, Uninitialized;
    /// An integer is divided by zero, or the least integer by -1.
    EVAL_DIVISION = 504, Fault;
    /// A barrier gets too many arrivals or bytes, or a thread falls two phases behind it.
    EVAL_BARRIER_MISUSE = 505, BarrierMisuse;
    /// Memory is used, or its block ends, while a copy or an MMA is still at work on it.
    EVAL_UNFINISHED = 506, Race;
    /// The kernel needs more steps or more shared memory than the evaluator allows.
    EVAL_LIMIT = 507, Refused;
    /// The buffers don't match the kernel's parameters.
    EVAL_BUFFERS = 508, Usage;
    /// A kernel leaves elements of an output unwritten.
    EVAL_UNWRITTEN_OUTPUT = 509, Uninitialized;
}
