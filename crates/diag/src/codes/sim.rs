//! E06xx: PTX that the simulator refuses. E07xx: faults that it finds.

codes! {
    /// The PTX doesn't follow the grammar.
    PTX_SYNTAX = 601, Refused;
}
