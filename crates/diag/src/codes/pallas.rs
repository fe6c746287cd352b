//! E09xx: translating Pallas.

codes! {
    /// A Pallas kernel uses something that has no translation.
    UNSUPPORTED_PALLAS = 901, Refused;
}
