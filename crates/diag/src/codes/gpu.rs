//! E04xx: the GPU back end.

codes! {
    /// A block needs more shared memory than the target has.
    TOO_MUCH_SHARED_MEMORY = 401, Refused;
    /// A thread's accumulators don't fit in its registers.
    TOO_MANY_REGISTERS = 402, Refused;
    /// The grid or the parameter list is larger than a launch allows.
    LAUNCH_TOO_LARGE = 403, Refused;
    /// The tensor cores can't multiply matrices of this shape.
    UNSUPPORTED_MMA_SHAPE = 404, Refused;
    /// The tensor cores can't read an operand from where it lies.
    UNSUPPORTED_MMA_OPERAND = 405, Refused;
    /// An operation needs a fallback, and fallbacks are turned off.
    FALLBACK_FORBIDDEN = 406, Refused;
    /// The kernel would be too many instructions.
    KERNEL_TOO_LARGE = 407, Refused;
    /// A view may separate two 4-bit elements that share a byte.
    SPLIT_BYTE = 408, Refused;
    /// The target lacks something for which there is no sound fallback.
    MISSING_FEATURE = 409, Refused;
    /// The bytes that a barrier is told to expect can't equal those that complete.
    BYTE_COUNT_MISMATCH = 410, Refused;
    /// A block needs more tensor memory than there is, or uses it in a way that the hardware can't.
    UNSUPPORTED_TENSOR_MEMORY = 411, Refused;
}
