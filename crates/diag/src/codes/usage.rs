//! E00xx: requests from the command line and the host API.

codes! {
    /// A result differs from the expected one.
    WRONG_RESULT = 1, WrongResult;
}
