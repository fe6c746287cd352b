//! A floor on a kernel's time and an estimate of it, with no GPU and without running the kernel.
//!
//! A *walk* takes one cluster through the PTX, and computes only the values that decide a branch or an
//! address. It shares the decoder with a simulation, and none of the machine's state. It checks nothing.
//!
//! | Module | Its job |
//! |---|---|
//! | `gpu`, `work` | Each card's rates, and what each instruction asks of a scheduler |
//! | `flow`, `slice`, `plan` | Cut the program down to the steps of a walk |
//! | `values`, `signals`, `tally`, `walk` | A walk, which gives `counts`, and `event`s for the replay |
//! | `sample`, `dram` | Which clusters are walked, and the counts of the others |
//! | `schedule`, `floor` | The bound |
//! | `replay`, `estimate` | The prediction |

mod counts;
mod dram;
mod estimate;
mod event;
mod floor;
mod flow;
mod gpu;
mod model;
mod plan;
mod replay;
mod results;
mod sample;
mod schedule;
mod signals;
mod slice;
mod tally;
mod values;
mod walk;
mod work;

pub use results::{Estimate, Floor, Load, Resource, Seconds};

use crate::setup::Setup;
use crate::{Module, Options, limits};
use gpu::Gpu;
use model::Model;
use plan::Plan;
use sample::Sample;
use slice::Goal;
use smalti_diag::{Diagnostic, Error, codes};
use smalti_launch::Launch;
use walk::Stop;

/// What a buffer holds when the kernel starts.
#[derive(Clone, Copy)]
pub enum Contents<'a> {
    /// An input, with its bytes.
    Given(&'a [u8]),
    /// An input whose values aren't given.
    Withheld,
    /// Nothing that the kernel needs from DRAM.
    Output,
    /// Likewise, and nothing is wanted of it afterwards, so it may stay in L2.
    Scratch,
}

/// A launch to count.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The PTX.
    pub module: &'a Module,
    /// Its launch.
    pub launch: &'a Launch,
    /// For each of the launch's buffers.
    pub contents: &'a [Contents<'a>],
    /// Whether L2 starts full of the kernel's data, as when it is run again on the same arrays.
    pub is_warm: bool,
    /// Only the multiprocessors, the step limit, the sources and cancellation matter.
    pub options: &'a Options,
}

/// Why there is no count.
#[derive(Debug)]
pub struct Refusal {
    /// What to tell the user.
    pub error: Error,
    /// The withheld buffer whose values would let it go on, if that is the cause.
    pub needs: Option<usize>,
}

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Refusal {
        Refusal { error: error.into(), needs: None }
    }
}

impl Request<'_> {
    /// A lower bound on the kernel's time.
    pub fn floor(&self) -> Result<Floor, Refusal> {
        self.count(false, |_, _, _, floor| floor)
    }

    /// A predicted time, with the floor.
    pub fn estimate(&self) -> Result<Estimate, Refusal> {
        self.count(true, estimate::find)
    }

    fn count<T>(
        &self,
        is_traced: bool,
        finish: fn(&Model, &Plan, &Sample, Floor) -> T,
    ) -> Result<T, Refusal> {
        let Request { module, launch, contents, is_warm, options } = *self;
        let gpu = Gpu::of(module.target.number).ok_or_else(|| {
            let message =
                format!("there are no rates for {}, so it has no floor on time", module.target());
            Diagnostic::error(codes::BAD_ARGUMENTS, message)
                .with_help("compile for sm_80, sm_90a or sm_100a")
        })?;
        let setup = &Setup::new(module, launch, options)?;
        if setup.clusters > limits::COUNTED_CLUSTERS {
            let message = format!(
                "a floor takes a grid of at most {} blocks or clusters",
                limits::COUNTED_CLUSTERS
            );
            let error = Diagnostic::error(codes::SIMULATOR_LIMIT, message);
            return Err(error.with_help("count a smaller problem, and scale the result").into());
        }
        let variables = setup.own_arrays().map(|(_, bytes)| Contents::Given(bytes));
        let buffers = (0..launch.buffers.len())
            .map(|at| contents.get(at).copied().unwrap_or(Contents::Withheld));
        let model = Model {
            setup,
            gpu,
            flow: flow::Flow::new(setup.program),
            contents: variables.chain(buffers).collect(),
            is_warm,
        };
        let plans = [Goal::Paths, Goal::Counts]
            .map(|goal| Plan::new(setup.program, &model.flow, gpu, goal));
        let counted = Sample::new(&model, &plans, is_traced).and_then(|mut sample| {
            let floor = floor::find(&model, &mut sample)?;
            Ok(finish(&model, &plans[1], &sample, floor))
        });
        counted.map_err(|stop| match stop {
            Stop::Failed(error) => error.into(),
            Stop::Needs { buffer, pc } => {
                let name = &launch.buffers[buffer].name;
                let message = format!(
                    "the kernel's work depends on the values of `{name}`, which weren't given"
                );
                let error = Diagnostic::error(codes::INPUT_MISMATCH, message).at(setup.line(pc));
                let help =
                    format!("pass an array for `{name}`; the other inputs can stay without values");
                Refusal { error: error.with_help(help).into(), needs: Some(buffer) }
            }
        })
    }
}
