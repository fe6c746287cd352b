//! E00xx: requests from the command line and the host API.

codes! {
    /// A result differs from the expected one.
    WRONG_RESULT = 1, WrongResult;
    /// The command line doesn't follow the usage.
    BAD_ARGUMENTS = 2, Usage;
    /// A name is neither a library kernel nor a file.
    UNKNOWN_KERNEL = 3, Usage;
    /// smalti has no back end for a target.
    UNKNOWN_TARGET = 4, Usage;
    /// A kernel has no input or output of this name.
    UNKNOWN_PARAMETER = 5, Usage;
    /// A library kernel has no such setting, or can't take this value for it.
    BAD_SETTING = 6, Usage;
    /// The inputs don't have the number, types or shapes that the kernel takes.
    INPUT_MISMATCH = 7, Usage;
    /// The GPU is of a generation that smalti has no back end for.
    UNSUPPORTED_GPU = 8, Device;
    /// Only a GPU can do what was asked of the simulator.
    NEEDS_GPU = 9, Usage;
    /// A simulation was stopped before its end, as by Ctrl-C.
    INTERRUPTED = 10, Usage;
}
