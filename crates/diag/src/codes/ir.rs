//! E03xx: the verifier and the builder.

codes! {
    /// Two shapes that must agree don't.
    SHAPE_MISMATCH = 301, Refused;
    /// Two element types that must agree don't, or an operation doesn't take this one.
    TYPE_MISMATCH = 302, Refused;
    /// An operand is the wrong sort of thing, or is in the wrong memory.
    WRONG_OPERAND = 303, Refused;
    /// A value is used outside the region that made it.
    VALUE_OUT_OF_SCOPE = 304, Refused;
    /// Kernels can't use this element type.
    UNSUPPORTED_TYPE = 305, Refused;
    /// A size, count or axis is outside what the operation allows.
    OUT_OF_RANGE = 306, Refused;
    /// A slice leaves its source.
    SLICE_OUT_OF_BOUNDS = 307, Refused;
    /// A region doesn't yield what its operation needs.
    BAD_YIELD = 308, Refused;
    /// The kernel writes to an input.
    WRITE_TO_INPUT = 309, Refused;
    /// A name is not an identifier, or two parameters have the same one.
    BAD_NAME = 310, Refused;
    /// The threads ask for more registers than their block has.
    REGISTER_POOL_EXCEEDED = 311, Refused;
    /// `set_registers` might not run exactly once in a thread.
    MISPLACED_SET_REGISTERS = 312, Refused;
    /// The builder's calls don't make one kernel.
    BUILDER_MISUSE = 313, Refused;
    /// A fault in smalti itself, found by its own checks.
    INTERNAL = 399, Refused;
}
