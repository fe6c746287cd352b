//! The operations that apply to each element on its own.
//!
//! Floating-point results are rounded once, to nearest even, unless they are called approximate.
//! Subnormals are kept. Integer arithmetic wraps.

use smalti_tensor::DType;

/// The element types that an operation takes.
#[derive(Clone, Copy)]
pub(crate) enum Domain {
    Any,
    Numbers,
    Floats,
    Integers,
    Bits,
}

impl Domain {
    pub(crate) fn contains(self, dtype: DType) -> bool {
        match self {
            Domain::Any => true,
            Domain::Numbers => dtype != DType::Bool,
            Domain::Floats => dtype.is_float(),
            Domain::Integers => dtype.is_int(),
            Domain::Bits => !dtype.is_float(),
        }
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Domain::Any => "any type",
            Domain::Numbers => "integers or floats",
            Domain::Floats => "floats",
            Domain::Integers => "integers",
            Domain::Bits => "integers or bools",
        }
    }
}

macro_rules! operations {
    ($(#[$doc:meta])* $family:ident { $($(#[$about:meta])* $variant:ident $name:literal $domain:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
        pub enum $family { $($(#[$about])* $variant,)* }

        impl $family {
            pub const ALL: &[$family] = &[$($family::$variant),*];

            /// The spelling in the text form.
            pub fn name(self) -> &'static str {
                match self { $($family::$variant => $name,)* }
            }

            pub(crate) fn domain(self) -> Domain {
                match self { $($family::$variant => Domain::$domain,)* }
            }
        }
    };
}

operations! {
    /// An operation on one element.
    UnaryOp {
        Neg "neg" Numbers,
        Abs "abs" Numbers,
        Not "not" Bits,
        Floor "floor" Floats,
        Ceil "ceil" Floats,
        /// To the nearest integer, with ties to even.
        Round "round" Floats,
        Sqrt "sqrt" Floats,
        /// Approximate.
        Rsqrt "rsqrt" Floats,
        /// Approximate.
        Exp "exp" Floats,
        /// Approximate.
        Exp2 "exp2" Floats,
        /// Approximate.
        Log "log" Floats,
        /// Approximate.
        Log2 "log2" Floats,
        /// Approximate.
        Tanh "tanh" Floats,
    }
}

operations! {
    /// An operation on two elements of one type.
    BinaryOp {
        Add "add" Numbers,
        Sub "sub" Numbers,
        Mul "mul" Numbers,
        /// Integers round towards zero. Dividing one by zero, or the least by -1, is a fault.
        Div "div" Numbers,
        /// What [`BinaryOp::Div`] leaves, with the sign of the dividend and the same faults.
        Rem "rem" Integers,
        /// NaN if either is NaN. -0 is less than +0.
        Min "min" Numbers,
        /// NaN if either is NaN. -0 is less than +0.
        Max "max" Numbers,
        And "and" Bits,
        Or "or" Bits,
        Xor "xor" Bits,
        /// The amount is read as unsigned, and one of the width or more shifts every bit out.
        Shl "shl" Integers,
        /// Arithmetic for signed types, logical for unsigned. Amounts are as for [`BinaryOp::Shl`].
        Shr "shr" Integers,
    }
}

impl BinaryOp {
    /// Whether its operands may come in any order, so that it can reduce a tile.
    pub fn commutes(self) -> bool {
        use BinaryOp::{Add, And, Max, Min, Mul, Or, Xor};
        matches!(self, Add | Mul | Min | Max | And | Or | Xor)
    }
}

operations! {
    /// A comparison. With a NaN, only [`CompareOp::Ne`] holds.
    CompareOp {
        Eq "eq" Any,
        Ne "ne" Any,
        Lt "lt" Numbers,
        Le "le" Numbers,
        Gt "gt" Numbers,
        Ge "ge" Numbers,
    }
}
