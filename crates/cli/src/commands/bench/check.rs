//! Checks a kernel's outputs, since nothing is timed until it has given the right result.

use crate::report::Report;
use crate::request::{Request, check_outputs};
use smalti::internal::Expected;
use smalti::{Compiled, Device, Kernel, Result, Tensor};
use smalti_diag::codes;
use std::time::Instant;

pub struct Checker<'a> {
    kernel: &'a Kernel,
    inputs: &'a [&'a Tensor],
    /// Or why there is no reference.
    expected: Result<Vec<Expected>, &'static str>,
    /// The last outputs that were right, and their largest error. A comparison at a large size takes
    /// seconds, and most configurations give the same bits.
    accepted: Option<(Vec<Tensor>, f64)>,
}

impl<'a> Checker<'a> {
    pub fn new(
        request: &'a Request,
        inputs: &'a [&'a Tensor],
        no_reference: bool,
        report: &mut Report,
    ) -> Result<Checker<'a>> {
        let expected = match (!no_reference).then(|| request.reference(inputs, report)) {
            None => Err("`--no-reference` was given"),
            Some(Err(error)) if error.code() == codes::EVAL_INLINE_PTX => {
                Err("the evaluator can't run inline PTX")
            }
            Some(expected) => Ok(expected?),
        };
        Ok(Checker { kernel: &request.kernel, inputs, expected, accepted: None })
    }

    /// The largest error of right outputs, if there is a reference.
    pub fn check(&mut self, outputs: Vec<Tensor>) -> Result<Option<f64>> {
        let Ok(expected) = &self.expected else { return Ok(None) };
        let is_same =
            |old: &[Tensor]| old.iter().map(Tensor::bytes).eq(outputs.iter().map(Tensor::bytes));
        let error = match &self.accepted {
            Some((old, error)) if is_same(old) => *error,
            _ => check_outputs(self.kernel, expected, &outputs)?,
        };
        self.accepted = Some((outputs, error));
        Ok(Some(error))
    }

    /// Runs a kernel once, on outputs that start as NaNs, and checks them.
    pub fn run(&mut self, device: &Device, compiled: &Compiled) -> Result<Option<f64>> {
        self.check(device.run(compiled, self.inputs)?.outputs)
    }

    pub fn report_on(
        &mut self,
        device: &Device,
        compiled: &Compiled,
        report: &mut Report,
    ) -> Result<()> {
        let start = Instant::now();
        if let Some(error) = self.run(device, compiled)? {
            let detail = format!("largest error {error:.1e}");
            report.step("reference", "matches the reference", start.elapsed(), &detail);
            report.field("max_abs_error", error);
        }
        if let Err(why) = self.expected {
            report.line(format!("  not compared: {why}"));
        }
        Ok(())
    }
}
