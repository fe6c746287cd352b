//! The tracing builder. Each call appends an operation, and remembers the line that made it.

mod atomic;
mod barrier;
mod cluster;
mod control;
mod copy;
mod custom;
mod debug;
mod devices;
mod dma;
mod extent;
mod gather;
mod layout;
mod memory;
mod mma;
mod operand;
mod rearrange;
mod tile;
mod tmem;
mod view;

pub use atomic::Combine;
pub use barrier::{Barrier, Barriers};
pub use cluster::Cluster;
pub use control::{Carry, WarpMapOptions};
pub use copy::{CopyInOptions, CopyOutOptions};
pub use custom::{Arguments, Declared, Lane, Part, Returns};
pub use devices::{Destination, RemoteDma, Semaphores};
pub use dma::{Dma, DmaSemaphores};
pub use extent::Extent;
pub use gather::OutOfRange;
pub use layout::Layout;
pub use memory::Ref;
pub use mma::{Accumulator, Factor, Multiplies};
pub use operand::Indices;
pub use tile::{Operand, Scalar, Tile};
pub use tmem::{MmaOptions, Tmem};

use crate::sizes::{saturate, shape_of};
use smalti_diag::{Diagnostic, Error, Result, Source, Span, codes};
use smalti_ir::{Array, Inst, Op, Region, Type, Value, Verified};
use smalti_tensor::Element;
use std::cell::RefCell;
use std::panic::Location;

/// Records a kernel while a closure runs. `Kernel::build` makes one.
///
/// All of Rust is available while tracing: a Rust `for` unrolls, and a Rust `if` chooses what to
/// compile. [`for_each`](Builder::for_each) and [`when`](Builder::when) loop and branch on the GPU.
/// Mistakes are collected, and reported together when the closure returns.
///
/// A *thread* is a warpgroup of 128 lanes, and its values are whole tiles. Every thread of every
/// block runs the kernel.
pub struct Builder {
    state: RefCell<State>,
}

struct State {
    kernel: smalti_ir::Kernel,
    /// Where operations go.
    region: Region,
    /// The line that operations are attributed to, if not their own.
    site: Option<&'static Location<'static>>,
    sources: Sources,
    errors: Vec<Diagnostic>,
    has_grid: bool,
    has_cluster: bool,
    /// How many threads have been given a role.
    roles: u32,
    in_role: bool,
}

/// A value, and the builder that it belongs to.
#[derive(Clone, Copy)]
pub struct Handle<'k> {
    k: &'k Builder,
    value: Value,
}

/// Gives the text of a Rust file that may not be on disk, by the name that rustc gave it.
pub type FindSource = fn(&str) -> Option<Source>;

/// Runs `body` with a new builder, and verifies what it recorded.
#[track_caller]
pub fn trace(name: &str, find: FindSource, body: impl FnOnce(&Builder)) -> Result<Verified> {
    let mut sources = Sources { known: Vec::new(), find };
    let kernel = smalti_ir::Kernel::new(name, sources.span_of(Location::caller()));
    let region = kernel.body();
    let state = State {
        kernel,
        region,
        site: None,
        sources,
        errors: vec![],
        has_grid: false,
        has_cluster: false,
        roles: 0,
        in_role: false,
    };
    let builder = Builder { state: RefCell::new(state) };
    body(&builder);
    let State { kernel, errors, .. } = builder.state.into_inner();
    Error::if_any(errors)?;
    smalti_ir::verify(kernel)
}

impl Builder {
    /// Sets the number of blocks along each of up to three axes, and returns this block's position.
    /// Without it there is one block.
    #[track_caller]
    pub fn grid<const N: usize>(&self, blocks: [usize; N]) -> [Scalar<'_>; N] {
        const { assert!(N <= 3, "a grid has at most three axes") };
        let span = self.span();
        if std::mem::replace(&mut self.state.borrow_mut().has_grid, true) {
            self.misuse(
                "the grid is set twice",
                "call `grid` once, with every axis: `let [i, j] = k.grid([rows, columns])`",
            );
        }
        self.state.borrow_mut().kernel.grid[..N].copy_from_slice(&shape_of(&blocks));
        self.state.borrow_mut().kernel.span = span;
        let index = |axis| Tile::new(self.value(Op::BlockIndex { axis: axis as u32 }));
        self.at(Location::caller(), || std::array::from_fn(index))
    }

    /// Makes each block run the kernel once for each position in `shape`, in row-major order, and
    /// returns this step's. Only TPUs have steps. Shared memory that is made outside any loop or
    /// branch lasts for all of them, and so does a [window](Ref::window) that stays in one place.
    #[track_caller]
    pub fn steps<const N: usize>(&self, shape: [usize; N]) -> [Scalar<'_>; N] {
        let old = std::mem::replace(&mut self.state.borrow_mut().kernel.steps, shape_of(&shape));
        if !old.is_empty() {
            self.misuse("the steps are set twice", "call `steps` once, and keep what it returns");
        }
        let index = |axis| Tile::new(self.value(Op::StepIndex { axis: axis as u32 }));
        self.at(Location::caller(), || std::array::from_fn(index))
    }

    /// Makes what a load, a gather or a window finds past a parameter's edges undefined, as in Pallas,
    /// so that computing a result from it is a fault. Otherwise it is zero.
    pub fn undefined_edges(&self) {
        self.state.borrow_mut().kernel.undefined_edges = true;
    }

    /// Gives each block at least `count` threads, and returns this thread's index.
    /// [`warpgroup`](Builder::warpgroup) is the easier way when threads have different roles.
    #[track_caller]
    pub fn threads(&self, count: usize) -> Scalar<'_> {
        let threads = self.state.borrow().kernel.threads;
        self.state.borrow_mut().kernel.threads = threads.max(saturate(count));
        Tile::new(self.value(Op::ThreadIndex))
    }

    /// Runs `body` in the next thread that has no role yet, which is added to the block.
    #[track_caller]
    pub fn warpgroup(&self, name: &str, body: impl FnOnce()) {
        self.warpgroups(name, 1, |_| body());
    }

    /// Runs `body` in the next `count` threads that have no role yet, with their index from 0.
    #[track_caller]
    pub fn warpgroups<'k>(&'k self, name: &str, count: usize, body: impl FnOnce(Scalar<'k>)) {
        if std::mem::replace(&mut self.state.borrow_mut().in_role, true) {
            self.misuse(
                format!("the role `{name}` is inside another, so no thread would run it"),
                "declare roles side by side",
            );
        }
        let first = self.state.borrow().roles as usize;
        let end = first.saturating_add(count).min(i32::MAX as usize);
        self.state.borrow_mut().roles = end as u32;
        let thread = self.threads(end);
        let has_role = thread.ge(first) & thread.lt(end);
        self.state.borrow_mut().kernel.set_name(has_role.handle().value, name);
        let site = Location::caller();
        self.when(has_role, || body(self.at(site, || thread - first)));
        self.state.borrow_mut().in_role = false;
    }

    /// Changes how many registers each lane of this thread owns, to a multiple of 8 from 24 to 256.
    /// The threads of a block share about 512, so a loader can give its share to the others.
    #[track_caller]
    pub fn set_registers(&self, count: usize) {
        self.push(Op::SetRegisters { count: saturate(count) });
    }

    /// Attributes the operations of `body` to `site`, so that a helper's errors and faults show
    /// its caller's line. Get the site with `Location::caller()` in a `#[track_caller]` function.
    pub fn at<R>(&self, site: &'static Location<'static>, body: impl FnOnce() -> R) -> R {
        let outer = self.state.borrow().site;
        self.state.borrow_mut().site = outer.or(Some(site));
        let result = body();
        self.state.borrow_mut().site = outer;
        result
    }

    #[track_caller]
    fn span(&self) -> Span {
        let state = &mut *self.state.borrow_mut();
        state.sources.span_of(state.site.unwrap_or(Location::caller()))
    }

    #[track_caller]
    fn push(&self, op: Op) -> Inst {
        let span = self.span();
        let state = &mut *self.state.borrow_mut();
        state.kernel.push(state.region, op, span)
    }

    #[track_caller]
    fn value(&self, op: Op) -> Handle<'_> {
        let inst = self.push(op);
        Handle { k: self, value: self.state.borrow().kernel.result(inst) }
    }

    /// The handle's value, if it is of this kernel.
    #[track_caller]
    fn own(&self, handle: Handle) -> Value {
        if std::ptr::eq(self, handle.k) {
            return handle.value;
        }
        self.misuse("a value of another kernel is used", "make it with this kernel's builder").value
    }

    #[track_caller]
    pub(crate) fn misuse(&self, message: impl Into<String>, help: &str) -> Handle<'_> {
        self.refuse(Diagnostic::error(codes::BUILDER_MISUSE, message).with_help(help).into())
    }

    /// Reports `error` at the caller's line, and gives a stand-in for what couldn't be made.
    #[track_caller]
    fn refuse(&self, error: Error) -> Handle<'_> {
        let span = self.span();
        let state = &mut *self.state.borrow_mut();
        state.errors.extend(error.diagnostics().iter().map(|error| error.clone().at(span.clone())));
        Handle { k: self, value: state.kernel.invalid_value() }
    }
}

impl Handle<'_> {
    fn ty(self) -> Type {
        self.k.state.borrow().kernel.ty(self.value).clone()
    }

    fn shape(self) -> Vec<usize> {
        self.ty().shape().iter().map(|&size| size as usize).collect()
    }
}

/// The files that operations have come from so far.
struct Sources {
    known: Vec<Source>,
    find: FindSource,
}

impl Sources {
    fn span_of(&mut self, location: &Location) -> Span {
        let file = location.file();
        let index = self.known.iter().position(|source| source.name() == file);
        let index = index.unwrap_or_else(|| {
            self.known.push((self.find)(file).unwrap_or_else(|| Source::on_disk(file)));
            self.known.len() - 1
        });
        self.known[index].span(location.line(), location.column(), 0)
    }
}

fn array_of<T: Element>(shape: &[usize]) -> Array {
    Array { dtype: T::DTYPE, shape: shape_of(shape) }
}
