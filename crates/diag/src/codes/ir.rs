//! E03xx: the verifier and the builder.

codes! {
    /// Two shapes that must agree don't.
    SHAPE_MISMATCH = 301, Refused;
}
