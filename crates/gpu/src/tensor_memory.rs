//! Places arrays in tensor memory, and checks what tcgen05 asks of their uses.
//!
//! A block takes all its columns at entry and gives them back at exit, so none is reused.

use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::{Facts, View};
use smalti_ir::{Inst, Kernel, Op, Space, Value};
use smalti_tensor::DType;

const COLUMNS: u32 = 512;
/// The hardware hands out a power of two of these.
const UNIT: u32 = 32;
/// The most columns of one instruction.
pub(crate) const WIDEST_MMA: u32 = 256;

#[derive(Default)]
pub(crate) struct TensorMemory {
    offsets: FxHashMap<Value, u32>,
    /// What the block takes, or 0.
    pub columns: u32,
    /// Whether the MMAs are for pairs of blocks. The hardware needs them all to be, or none.
    pub is_paired: bool,
}

fn unsupported(message: String, help: &str) -> Diagnostic {
    Diagnostic::error(codes::UNSUPPORTED_TENSOR_MEMORY, message).with_help(help)
}

impl TensorMemory {
    pub fn plan(kernel: &Kernel, facts: &Facts) -> Result<TensorMemory, Diagnostic> {
        let (mut plan, mut first) = (TensorMemory::default(), None);
        for inst in kernel.walk() {
            plan.add(kernel, facts, inst, &mut first)
                .map_err(|error| error.at(kernel.span_of(inst).clone()))?;
        }
        if plan.columns > 0 {
            plan.columns = plan.columns.next_power_of_two();
        }
        Ok(plan)
    }

    /// The first column of an array.
    pub fn offset(&self, root: Value) -> u32 {
        self.offsets[&root]
    }

    fn add(
        &mut self,
        kernel: &Kernel,
        facts: &Facts,
        inst: Inst,
        first: &mut Option<Inst>,
    ) -> Result<(), Diagnostic> {
        let op = kernel.op(inst);
        if let Op::Tmem { array } = op {
            self.offsets.insert(kernel.result(inst), self.columns);
            self.columns +=
                (array.shape[1] * array.dtype.bits()).div_ceil(32).next_multiple_of(UNIT);
            if self.columns > COLUMNS {
                let message = format!(
                    "a block needs {} columns of tensor memory, and has {COLUMNS}",
                    self.columns
                );
                return Err(unsupported(
                    message,
                    "a column holds 32 bits of each row: use narrower arrays, or slices of one",
                ));
            }
        }
        let is_tensor = |value: Value| kernel.ty(value).space() == Some(Space::Tensor);
        for view in op.operands().into_iter().filter(|&it| is_tensor(it) && op.viewed().is_none()) {
            let (array, start) =
                (kernel.array(view), View::of(kernel, view).start(kernel, facts, 1));
            let unit = per_column(array.dtype);
            if !start.is_multiple_of(unit) || !array.shape[1].is_multiple_of(unit) {
                let message =
                    format!("a view of {array} in tensor memory may split a column of 32 bits");
                return Err(unsupported(
                    message,
                    &format!("make its start and its width multiples of {unit}"),
                ));
            }
        }
        let paired = match *op {
            Op::Mma { accumulator, paired, .. } if is_tensor(accumulator) => {
                check_columns(
                    kernel.array(accumulator).shape[1],
                    kernel.array(accumulator).dtype,
                    paired,
                )?;
                paired
            }
            Op::CommitMma { paired, .. } => paired,
            _ => return Ok(()),
        };
        match first.replace(inst) {
            Some(other) if paired != self.is_paired => Err(unsupported(
                "only some of the kernel's MMAs and commits are `paired`".to_owned(),
                "make them all `paired`, or none",
            )
            .with_label(kernel.span_of(other).clone(), "this one differs")),
            _ => {
                self.is_paired = paired;
                Ok(())
            }
        }
    }
}

/// How many elements of a row share one column.
pub(crate) fn per_column(dtype: DType) -> u32 {
    32 / dtype.bits()
}

/// PTX manual, "Various combinations of .kind and shapes".
fn check_columns(columns: u32, dtype: DType, paired: bool) -> Result<(), Diagnostic> {
    let unit = 8 << u32::from(dtype.is_int()) << u32::from(paired);
    if columns.is_multiple_of(unit) && (!paired || columns <= WIDEST_MMA) {
        return Ok(());
    }
    let most = if paired { format!(", up to {WIDEST_MMA}") } else { String::new() };
    Err(Diagnostic::error(
        codes::UNSUPPORTED_MMA_SHAPE,
        format!("the tensor cores can't accumulate into {columns} columns"),
    )
    .with_help(format!("use a multiple of {unit}{most}")))
}
