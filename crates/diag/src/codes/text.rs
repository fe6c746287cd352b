//! E02xx: the text form.

codes! {
    /// The text doesn't follow the grammar.
    SYNTAX = 201, Refused;
    /// No operation has this name.
    UNKNOWN_OPERATION = 202, Refused;
    /// No value has this name.
    UNKNOWN_VALUE = 203, Refused;
    /// No element type has this name.
    UNKNOWN_ELEMENT_TYPE = 204, Refused;
    /// A name is given to a second value while the first can still be used.
    VALUE_REDEFINED = 205, Refused;
    /// A number is malformed, or doesn't fit its type.
    BAD_LITERAL = 206, Refused;
    /// An operation has more or fewer results than it is given names.
    RESULT_COUNT = 207, Refused;
    /// The text is in a version of the format that this release doesn't read.
    TEXT_VERSION = 208, Refused;
    /// The text is too long, or its regions are nested too deeply.
    TEXT_LIMIT = 209, Refused;
}
