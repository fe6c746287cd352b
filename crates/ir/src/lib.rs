//! The tile IR: SSA with regions, one closed enum of operations, and handles into arenas.
//!
//! The doc comments of [`Op`] are the specification. A front end makes a [`Kernel`] with
//! [`Kernel::push`], which infers result types, and [`verify`] turns it into the [`Verified`]
//! kernel that back ends and the evaluator demand.

pub mod analysis;
mod attributes;
pub mod effects;
mod fallback;
pub mod format;
mod handle;
mod kernel;
pub mod limits;
mod op;
mod operands;
pub mod passes;
mod scalar_op;
pub mod text;
mod types;
mod typing;
mod verify;

pub use attributes::{Argument, AtomicOp, Completion, Form, Index, Level, OutOfRange, Sharing};
pub use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
pub use fallback::Fallback;
pub use handle::{Inst, Region, Value};
pub use kernel::{Access, Definition, Kernel, Param};
pub use op::Op;
pub use scalar_op::{BinaryOp, CompareOp, UnaryOp};
pub use smalti_layout::{NamedLayout, Step};
pub use types::{Array, Literal, Shape, Space, Type, show_shape};
pub use verify::{RegisterPlan, Verified, check_register_use, verify, verify_rewritten};
