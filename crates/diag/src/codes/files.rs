//! E01xx: arrays, launch files and their storage.

codes! {
    /// A file can't be opened or read.
    UNREADABLE_FILE = 101, File;
    /// A file can't be written.
    UNWRITABLE_FILE = 102, File;
    /// A file that should hold text doesn't.
    NOT_TEXT = 103, File;
    /// A file, or what it asks for, is over a documented limit.
    FILE_TOO_LARGE = 104, File;
    /// A file is neither `.npy` nor `.safetensors`.
    NOT_AN_ARRAY_FILE = 105, File;
    /// An array file is cut short, or its header is invalid.
    DAMAGED_ARRAY_FILE = 106, File;
    /// An array file's element type is unsupported or ambiguous, or its format lacks the type.
    UNSUPPORTED_ARRAY_TYPE = 107, File;
    /// A `.safetensors` file has no array of the wanted name.
    ARRAY_NOT_IN_FILE = 108, File;
    /// An array is too large to address, or the host has run out of memory.
    ARRAY_TOO_LARGE = 109, Usage;
    /// Data doesn't have the size or element type of the array that it is for.
    ARRAY_DATA_MISMATCH = 110, Usage;
    /// A type and shape such as `f16:512x256` is misspelt.
    BAD_ARRAY_SPEC = 111, Usage;
    /// A launch file isn't JSON, or doesn't follow the format.
    BAD_LAUNCH_FILE = 120, File;
    /// A launch file is in a newer format than this release reads.
    LAUNCH_FILE_TOO_NEW = 121, File;
    /// A launch's grid, block, cluster or parameters are outside CUDA's limits.
    INVALID_LAUNCH = 122, Refused;
    /// A tensor map breaks one of TMA's rules.
    INVALID_TENSOR_MAP = 123, Refused;
    /// Compiling would discard the edits of a launch file.
    EDITED_LAUNCH_FILE = 124, File;
}
