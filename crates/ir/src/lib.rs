//! The tile IR: SSA with regions, one closed enum of operations, and handles into arenas.
//!
//! The doc comments of [`Op`] are the specification. A front end makes a [`Kernel`] with
//! [`Kernel::push`], which infers result types, and [`verify`] turns it into the [`Verified`]
//! kernel that back ends and the evaluator demand.
//!
//! A *thread* here is a warpgroup of 128 lanes, as in Pallas, and a *tile* is an array in its
//! registers.
//!
//! A new operation is a variant in `op.rs`. Then, in this crate and those beside it:
//!
//! | It needs | Where |
//! |---|---|
//! | Its operands, name and effects | `operands.rs`, `effects.rs` |
//! | A type rule, and a text form | `typing/`, `text/` |
//! | A meaning | `eval/src/interpreter.rs` |
//! | Code for a GPU | `gpu/src/select`, or a rewrite in `gpu/src/legalize` |
//! | Code for a TPU | `tpu/src/mlir`, a rewrite, or a refusal in `tpu/src/support.rs` |
//! | A method for Rust | `builder/src/builder` |
//! | A method for the Pallas translator | `python/src/builder` |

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

pub use attributes::{
    Argument, AtomicOp, Completion, CoreKind, Destination, DmaRange, DmaSide, Form, Index,
    IndexedDma, LaunchAxis, Level, OutOfRange, Remote, Sharing, TmemLayout,
};
pub use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
pub use fallback::Fallback;
pub use handle::{Inst, Region, Value};
pub use kernel::{Access, Definition, Kernel, Param};
pub use op::Op;
pub use scalar_op::{BinaryOp, CompareOp, UnaryOp};
pub use smalti_layout::{NamedLayout, Step};
pub use types::{Array, Literal, Shape, Space, Type, show_shape};
pub use verify::{RegisterPlan, Verified, check_register_use, verify, verify_rewritten};
