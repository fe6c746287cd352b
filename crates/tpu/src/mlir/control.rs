//! Regions, and where to find each operation.

use super::writer::{Named, Writer, quote};
use smalti_ir::format::{Piece, pieces};
use smalti_ir::{Inst, Op, Region, Value};
use smalti_tensor::DType;

impl Writer<'_> {
    pub(super) fn operations(&mut self, region: Region) {
        self.kernel.insts(region).iter().for_each(|&inst| self.operation(inst));
    }

    pub(super) fn operation(&mut self, inst: Inst) {
        let (kernel, op) = (self.kernel, self.kernel.op(inst));
        self.span = kernel.span_of(inst);
        let result = match *op {
            Op::BlockIndex { .. } | Op::StepIndex { .. } => {
                match self.grid.iter().find(|(own, _)| own == op) {
                    Some((_, position)) => position.clone(),
                    None => self.integer(0, "i32"),
                }
            }
            Op::Load { source } => self.load(source),
            Op::LoadIndexed { source, ref indices, mask } => {
                self.load_indexed(source, indices, mask, kernel.result(inst))
            }
            Op::StoreIndexed { target, ref indices, value, mask, adds } => {
                return self.store_indexed([target, value], indices, mask, adds);
            }
            Op::FetchAdd { target, value, subcore } => self.fetch_add(target, value, subcore),
            Op::IndexedDma(ref dma) => return self.indexed_dma(dma, true),
            Op::WaitIndexedDma(ref dma) => return self.indexed_dma(dma, false),
            Op::SubcoreBarrier => return self.subcore_barrier(),
            Op::Store { target, value } => return self.store(target, value, None),
            Op::StoreMasked { target, value, mask } => {
                return self.store(target, value, Some(mask));
            }
            Op::Dma { .. } | Op::WaitDma { .. } => return self.dma(op),
            Op::DeviceIndex => self.emit("tpu.device_id", &[], "", "i32"),
            Op::Signal { semaphore, amount, to } => return self.signal(semaphore, amount, to),
            Op::WaitSignal { semaphore, amount, keep } => {
                return self.wait_signal(semaphore, amount, keep);
            }
            Op::ReadSemaphore { semaphore } => self.read_semaphore(semaphore),
            // Memory comes as arguments, and a view is printed where it is used.
            Op::Smem { .. }
            | Op::Window { .. }
            | Op::DmaSemaphores { .. }
            | Op::Semaphores { .. }
            | Op::BarrierSemaphore
            | Op::PassedSemaphores { .. }
            | Op::CoreSmem { .. }
            | Op::Slice { .. }
            | Op::ReshapeView { .. }
            | Op::Yield { .. } => return,
            Op::For { .. } | Op::While { .. } | Op::If { .. } | Op::Scope { .. } => {
                return self.control(inst);
            }
            Op::Assert { condition, ref message, .. } => {
                let condition = self.get(condition);
                return self.statement(
                    "cf.assert",
                    &[condition],
                    &format!("msg = {}", quote(message)),
                );
            }
            Op::Print { ref format, ref values } => return self.log(format, values),
            _ if op.is_elementwise() || matches!(op, Op::Bitcast { .. }) => self.arithmetic(inst),
            _ => match self.tile(inst) {
                Some(result) => result,
                None => return,
            },
        };
        self.bind(kernel.result(inst), result);
    }

    fn control(&mut self, inst: Inst) {
        let kernel = self.kernel;
        if let Op::Scope { body } = *kernel.op(inst) {
            let yielded = self.run(body);
            return kernel
                .results(inst)
                .iter()
                .zip(yielded)
                .for_each(|(&value, named)| self.bind(value, named));
        }
        let mut operands = self.get_all(&kernel.op(inst).operands());
        let results = self.declare_all(kernel.results(inst));
        let body = |writer: &mut Self, region: Region| {
            let yielded = writer.run(region);
            writer.statement("scf.yield", &yielded, "");
        };
        match *kernel.op(inst) {
            Op::For { step, body: region, .. } => {
                operands.insert(2, self.integer(step.into(), "i32"));
                self.open("scf.for", &operands, &results);
                let params = self.declare_all(kernel.region_params(region));
                self.region((0, 1), &params, |writer| body(writer, region));
            }
            Op::While { body: region, .. } => {
                self.open("scf.while", &operands, &results);
                let state: Vec<_> =
                    operands.iter().map(|operand| self.fresh(operand.ty.clone())).collect();
                self.region((0, 2), &state, |writer| writer.statement("scf.condition", &state, ""));
                let params = self.declare_all(kernel.region_params(region));
                self.region((1, 2), &params, |writer| body(writer, region));
            }
            Op::If { then, otherwise, .. } => {
                self.open("scf.if", &operands, &results);
                self.region((0, 2), &[], |writer| body(writer, then));
                self.region((1, 2), &[], |writer| {
                    if !kernel.insts(otherwise).is_empty() {
                        body(writer, otherwise);
                    }
                });
            }
            _ => unreachable!("it has a region"),
        }
        self.close(&operands, "", &results);
    }

    /// Gives what the region yields.
    fn run(&mut self, region: Region) -> Vec<Named> {
        self.operations(region);
        self.get_all(self.kernel.yields(region))
    }

    fn get_all(&mut self, values: &[Value]) -> Vec<Named> {
        let get = |&value: &Value| {
            let own = self.get(value);
            self.recast(own, &self.type_of(self.kernel.array(value)))
        };
        values.iter().map(get).collect()
    }

    fn declare_all(&mut self, values: &[Value]) -> Vec<Named> {
        values.iter().map(|&value| self.declare(value)).collect()
    }

    fn log(&mut self, format: &str, values: &[Value]) {
        // A SparseCore logs its value after the text.
        let is_formatted = !values.is_empty() && !self.kernel.is_sparse();
        let piece = |piece: Piece| match piece {
            Piece::Text(text) if !is_formatted => text.to_owned(),
            _ if self.kernel.is_sparse() => String::new(),
            Piece::Text(text) => text.replace('$', "$$"),
            Piece::Position => "[]".to_owned(),
            Piece::Value { index, .. } => match self.kernel.array(values[index]).dtype {
                DType::F32 => format!("$f{index}"),
                DType::U32 => format!("$u{index}"),
                _ => format!("$s{index}"),
            },
        };
        let tag = quote(&pieces(format, 0).into_iter().map(piece).collect::<String>());
        let operands = self.get_all(values);
        self.statement("tpu.log", &operands, &format!("formatted = {is_formatted}, tag = {tag}"));
    }
}
