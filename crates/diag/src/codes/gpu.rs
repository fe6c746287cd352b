//! E04xx: the GPU back end.

codes! {
    /// A block needs more shared memory than the target has.
    TOO_MUCH_SHARED_MEMORY = 401, Refused;
}
