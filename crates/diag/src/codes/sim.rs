//! E06xx: PTX that the simulator refuses. E07xx: faults that it finds.

codes! {
    /// The PTX doesn't follow the grammar.
    PTX_SYNTAX = 601, Refused;
    /// An undeclared name, or an operand that doesn't fit its instruction.
    INVALID_PTX = 602, Refused;
    /// PTX that the simulator doesn't model.
    UNSUPPORTED_PTX = 603, Refused;
    /// An instruction that the module's `.target` lacks.
    PTX_TARGET_LACKS_INSTRUCTION = 604, Refused;
    /// The PTX or its launch is over one of the simulator's limits.
    SIMULATOR_LIMIT = 605, Refused;
    /// The launch names a kernel that the module doesn't have.
    NO_SUCH_ENTRY = 610, Refused;
    /// The launch's parameters or buffers don't fit the kernel's.
    PARAMETER_MISMATCH = 611, Refused;
    /// The launch's block or cluster shape contradicts the kernel's directives or its target.
    LAUNCH_SHAPE_MISMATCH = 612, Refused;
    /// A block needs more registers or shared memory than a multiprocessor has.
    BLOCK_DOES_NOT_FIT = 613, Refused;

    /// Two accesses to the same bytes, one of them a write, that nothing orders.
    DATA_RACE = 701, Race;
    /// An ordinary write reaches an asynchronous reader with no proxy fence.
    MISSING_PROXY_FENCE = 702, Race;
    /// A register is used while a matrix product that owns it is in flight.
    REGISTER_IN_FLIGHT = 703, Race;
    /// Another block's shared memory is used before that block starts or after it ends.
    PEER_BLOCK_NOT_RUNNING = 704, Race;
    /// Every thread that is left waits for something that can't happen.
    DEADLOCK = 710, Deadlock;
    /// A block ran for more instructions than the step limit.
    STEP_LIMIT = 711, Deadlock;
    /// An access outside its buffer, variable or allocation.
    ACCESS_OUT_OF_BOUNDS = 720, OutOfBounds;
    /// An address or size that isn't a multiple of what the instruction needs.
    MISALIGNED_ACCESS = 721, Misaligned;
    /// A read of shared or tensor memory that nothing wrote.
    UNINITIALIZED_READ = 722, Uninitialized;
    /// A value is outside the range that a `// promise` comment gives it.
    BROKEN_PROMISE = 723, OutOfBounds;
    /// A collective instruction that only some of its threads run.
    DIVERGENT_COLLECTIVE = 730, Divergence;
    /// An mbarrier that is used before `mbarrier.init`, or after it was destroyed.
    BARRIER_NOT_INITIALIZED = 740, BarrierMisuse;
    /// An arrival or a wait that could fall in the wrong phase of its barrier.
    BARRIER_PHASE_OVERRUN = 741, BarrierMisuse;
    /// A barrier's number, arrival count or byte count is out of range.
    BARRIER_COUNT = 742, BarrierMisuse;
    /// The kernel ran `trap` or failed an assertion.
    KERNEL_TRAPPED = 750, Fault;
    /// An operand's value is one that the instruction doesn't allow.
    INVALID_OPERAND_VALUE = 751, Fault;
    /// `setmaxnreg` is used against its rules.
    REGISTER_POOL_MISUSE = 752, Fault;
    /// Tensor memory is allocated or freed against the rules.
    TENSOR_MEMORY_MISUSE = 753, Fault;
    /// `vprintf` is given a format that it can't follow.
    BAD_PRINT_FORMAT = 754, Fault;

    /// A fence or wait that the manual asks for, and working compilers leave out.
    PEDANTIC_MISSING_FENCE = 780, Race;
    /// A copy or a barrier phase that nothing has waited for when its block ends.
    PEDANTIC_UNFINISHED_AT_EXIT = 781, BarrierMisuse;
    /// An mbarrier's memory is reused with no `mbarrier.inval`.
    PEDANTIC_BARRIER_NOT_INVALIDATED = 782, BarrierMisuse;

    /// A run went past faults that were allowed.
    FAULTS_ALLOWED = 790, Fault;
    /// An allowance matched no fault.
    UNUSED_ALLOWANCE = 791, Usage;
}
