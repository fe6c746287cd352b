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
    /// `set_registers` is where some threads might run theirs and others not.
    MISPLACED_SET_REGISTERS = 312, Refused;
    /// The builder's calls don't make one kernel.
    BUILDER_MISUSE = 313, Refused;
    /// The body of a custom primitive has no `return`.
    MISSING_RETURN = 314, Refused;
    /// The body of a custom primitive has more than one `return`.
    SECOND_RETURN = 315, Refused;
    /// `return` is not the last operation of a custom primitive's body.
    RETURN_NOT_LAST = 316, Refused;
    /// A custom primitive returns values of other types than it declares.
    RETURN_MISMATCH = 317, Refused;
    /// The body of a custom primitive or a `warp_map` uses a value from outside that it can't.
    CAPTURED_VALUE = 318, Refused;
    /// An operation is in a kind of region that can't run it.
    MISPLACED_OPERATION = 319, Refused;
    /// A view can't be described by strides, or can't be used in this way.
    UNSUPPORTED_VIEW = 320, Refused;
    /// A declared layout doesn't suit its array, or contradicts another.
    BAD_LAYOUT = 321, Refused;
    /// The text of a `print` or of inline PTX doesn't match its operands.
    BAD_TEMPLATE = 322, Refused;
    /// A cluster doesn't divide the grid or is too large, or an operation doesn't suit it.
    BAD_CLUSTER = 323, Refused;
    /// A fault in smalti itself, found by its own checks.
    INTERNAL = 399, Refused;
}
