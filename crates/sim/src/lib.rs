//! Runs PTX on a CPU, and explains its races and hangs.
//!
//! ```
//! use smalti_diag::Source;
//! use smalti_launch::{Buffer, Launch, Param};
//! use smalti_sim::{Module, Options};
//! use smalti_tensor::DType;
//!
//! let ptx = ".version 8.0 .target sm_80 .address_size 64
//!     .entry count(.param .u64 total) {
//!         .reg .b64 %address;
//!         ld.param.u64 %address, [total];
//!         red.global.add.u32 [%address], 1;
//!     }";
//! let module = Module::parse(&Source::new("count.ptx", ptx))?;
//! let launch = Launch {
//!     buffers: vec![Buffer { name: "total".into(), dtype: DType::U32, shape: vec![1] }],
//!     params: vec![Param::Buffer { buffer: 0, offset: 0 }],
//!     ..Launch::new("count", [3, 1, 1], [64, 1, 1])
//! };
//! let mut total = [0; 4];
//! smalti_sim::run(&module, &launch, &mut [&mut total], &Options::default())?;
//! assert_eq!(u32::from_le_bytes(total), 192);
//! # Ok::<(), smalti_diag::Error>(())
//! ```
//!
//! It is written from the PTX manual, and shares no code with smalti's compiler.
//!
//! | Module | Its job |
//! |---|---|
//! | `ptx` | Text to a syntax tree |
//! | `decode` | A syntax tree to a `program`, with arithmetic as vector loops over `lanes` |
//! | `placement` | Buffers at their owner's addresses, and strided views of them |
//! | `setup` | Fits a launch to a program, and names its lines, lanes and bytes for reports |
//! | `machine` | Runs one cluster: warps, barriers, copies and matrix products |
//! | `grid` | Runs clusters on all cores, and applies their writes to global memory in a fixed order |
//! | `order`, `shadow` | What happens before what, and who last touched each byte |
//! | `marks`, `rule` | Which bits are undefined, and how arithmetic spreads them |
//! | `printf` | C's format strings |
//! | [`profile`], `recording`, `evidence` | Counts of bank conflicts and sectors, and traces of events: their types, and what makes them |
//! | [`timing`] | A floor on time and an estimate, from a walk of the program that computes only addresses and branches |
//! | `report` | Explains races, and keeps the faults that a run goes past |

// A loop over lane numbers indexes several rows at once, and is the form that vectorises best.
#![allow(clippy::needless_range_loop)]

mod address;
mod allowance;
mod decode;
mod evidence;
mod exactness;
mod grid;
mod lanes;
pub mod limits;
mod machine;
mod marks;
mod math;
mod module;
mod options;
mod order;
mod placement;
mod printf;
pub mod profile;
mod program;
mod ptx;
mod random;
mod recording;
mod report;
mod rule;
mod setup;
mod shadow;
mod simd;
mod target;
mod tensor_map;
pub mod timing;
mod words;

pub use allowance::Allowance;
pub use exactness::Inexact;
pub use grid::run;
pub use module::{Entry, Module, Parameter};
pub use options::{Executed, Mode, Numerics, Options, Progress, Report, Undefined, Unwritten};
pub use placement::{Placement, View};
pub use report::allowed_faults;
pub use target::Capacity;
