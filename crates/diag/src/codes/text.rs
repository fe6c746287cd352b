//! E02xx: the text form.

codes! {
    /// The text doesn't follow the grammar.
    SYNTAX = 201, Refused;
}
