//! E11xx: importing Mosaic GPU's MLIR.

codes! {
    /// A file isn't a well-formed Mosaic GPU module, in MLIR's generic form or its bytecode.
    BAD_MLIR = 1101, Refused;
    /// A module is too long, or is nested too deeply.
    MLIR_LIMIT = 1102, Refused;
    /// A module has an operation or a type that has no translation.
    UNSUPPORTED_MLIR = 1103, Refused;
}
