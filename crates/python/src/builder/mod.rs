//! The builder through which the Pallas translator makes IR.
//!
//! [`Builder`] has a method for each operation that the translator uses, named as in the text form.
//! None checks types: as with any front end, that is left to the verifier, in [`Builder::finish`].

mod arguments;
mod draft;
mod elementwise;
mod value;

use crate::error::OrRaise;
use crate::kernel::Kernel;
use arguments::{
    Combiner, Count, Counts, ElementType, LayoutStep, ParameterAccess, array, integer, unknown,
};
use draft::Draft;
use elementwise::Operation;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use smallvec::SmallVec;
use smalti::internal::ir::{
    self, Access, AtomicOp, Completion, CoreKind, Definition, Destination, DmaRange, DmaSide,
    IndexedDma, LaunchAxis, Op, OutOfRange, Remote, Sharing, Space, TmemLayout, Type,
};
use smalti_runtime::kernel_of;
use smalti_tensor::DType;
use value::Operand;
pub use value::{Handle, Value};

#[pyclass(module = "smalti._native")]
pub struct Builder(Draft);

impl Builder {
    fn act(&mut self, op: impl FnOnce(&mut Draft) -> PyResult<Op>) -> PyResult<()> {
        let op = op(&mut self.0)?;
        self.0.push(op);
        Ok(())
    }

    fn make(&mut self, op: impl FnOnce(&mut Draft) -> PyResult<Op>) -> PyResult<Handle> {
        let op = op(&mut self.0)?;
        Ok(self.0.push_value(op).into())
    }
}

fn handles(values: &[ir::Value]) -> Vec<Handle> {
    values.iter().map(|&value| value.into()).collect()
}

/// The fields of a [`DmaRange`].
type Range = (Count, Operand, Operand, Operand, bool);

/// A device and a core of it.
type Core = (Option<Operand>, Option<Operand>);

fn destination(d: &mut Draft, (device, core): Core) -> PyResult<Destination> {
    let device = device.map(|it| d.value(it)).transpose()?;
    Ok(Destination { device, core: core.map(|it| d.value(it)).transpose()? })
}

fn dma_ranges(d: &mut Draft, ranges: Vec<Range>) -> PyResult<Vec<DmaRange>> {
    let range = |(axis, from, to, count, is_padded): Range| {
        let (from, to, count) = (d.value(from)?, d.value(to)?, d.value(count)?);
        Ok(DmaRange { axis: axis.0, from, to, count, is_padded })
    };
    ranges.into_iter().map(range).collect()
}

#[pymethods]
impl Builder {
    #[new]
    fn new() -> Builder {
        Builder(Draft::new())
    }

    // The kernel as a whole.

    fn set_place(&mut self, place: Option<(Bound<PyString>, u32)>) {
        self.0.set_place(place);
    }

    fn parameter(&mut self, name: &str, dtype: ElementType, shape: Counts) -> Handle {
        let span = self.0.span.clone();
        self.0.kernel.add_param(name, Access::In, array(dtype, shape), span).into()
    }

    fn set_grid(&mut self, blocks: [Count; 3], cluster: [Count; 3], threads: Count, steps: Counts) {
        let kernel = &mut self.0.kernel;
        (kernel.grid, kernel.cluster) = (blocks.map(|it| it.0), cluster.map(|it| it.0));
        (kernel.threads, kernel.steps) = (threads.0, steps.0);
    }

    fn set_devices(&mut self, count: Count, collective_id: Option<Count>, no_entry_barrier: bool) {
        let kernel = &mut self.0.kernel;
        (kernel.devices, kernel.collective_id) = (count.0, collective_id.map(|it| it.0));
        kernel.no_entry_barrier = no_entry_barrier;
    }

    /// Makes the kernel one for a SparseCore.
    fn set_subcores(&mut self, have_vectors: bool) {
        self.0.kernel.core_kind =
            if have_vectors { CoreKind::VectorSubcore } else { CoreKind::ScalarSubcore };
    }

    /// Makes a parameter the size of an axis that `set_grid` has given the grid, or else the steps.
    fn set_run_time_size(&mut self, axis: Count, is_parallel: bool, size: Operand) -> PyResult<()> {
        let size = self.0.value(size)?;
        let axis = if is_parallel { LaunchAxis::Grid(axis.0) } else { LaunchAxis::Steps(axis.0) };
        self.0.kernel.set_run_time_size(axis, size);
        Ok(())
    }

    /// Verifies the kernel, which is declared at the current place. It leaves the builder empty.
    fn finish(
        &mut self,
        py: Python<'_>,
        name: String,
        accesses: Vec<ParameterAccess>,
    ) -> PyResult<Kernel> {
        let Draft { mut kernel, span, .. } = std::mem::replace(&mut self.0, Draft::new());
        for (param, access) in kernel.params_mut().iter_mut().zip(accesses) {
            (param.access, param.span) = (access.0, span.clone());
        }
        (kernel.name, kernel.span, kernel.undefined_edges) = (name, span, true);
        ir::passes::wait_for_earlier_mmas(&mut kernel);
        py.detach(|| ir::verify(kernel)).map(kernel_of).map(Kernel).or_raise()
    }

    // Changes to what is already declared.

    fn set_name(&mut self, value: Operand, name: &str) -> PyResult<()> {
        let value = self.0.value(value)?;
        self.0.kernel.set_name(value, name);
        Ok(())
    }

    fn move_to_place(&mut self, allocation: Operand) -> PyResult<()> {
        let allocation = self.0.value(allocation)?;
        if let Definition::Result(inst) = self.0.kernel.definition(allocation) {
            self.0.kernel.set_span(inst, self.0.span.clone());
        }
        Ok(())
    }

    /// Gives a parameter or shared memory another type. False if it has been used with the old one.
    fn redeclare(&mut self, memory: Operand, dtype: ElementType, shape: Counts) -> PyResult<bool> {
        let (memory, new) = (self.0.value(memory)?, array(dtype, shape));
        if self.0.kernel.ty(memory).array() == Some(&new) {
            return Ok(true);
        }
        if self.0.is_used(memory) {
            return Ok(false);
        }
        let kernel = &mut self.0.kernel;
        let (declared, space) = match kernel.definition(memory) {
            Definition::Param(index) => (&mut kernel.params_mut()[index].array, Space::Global),
            Definition::Result(inst) => match kernel.op_mut(inst) {
                Op::Smem { array, .. } => (array, Space::Shared),
                _ => return Ok(false),
            },
            _ => return Ok(false),
        };
        *declared = new.clone();
        kernel.set_type(memory, Type::Ref(space, new));
        Ok(true)
    }

    /// Lets the compiler choose the layout of an alias that was declared with no steps.
    fn free_layout(&mut self, alias: Operand) -> PyResult<()> {
        let alias = self.0.value(alias)?;
        if let Definition::Result(inst) = self.0.kernel.definition(alias)
            && let Op::Alias { layout, .. } = self.0.kernel.op_mut(inst)
        {
            layout.take_if(|steps| steps.is_empty());
        }
        Ok(())
    }

    // Regions. Each `begin_` gives its region's parameters, if it has any.

    fn begin_if(&mut self, condition: Operand) -> PyResult<()> {
        let condition = self.0.value(condition)?;
        let (then, otherwise) = (self.0.kernel.add_region(), self.0.kernel.add_region());
        self.0.begin(Op::If { condition, then, otherwise });
        Ok(())
    }

    fn otherwise(&mut self) -> PyResult<()> {
        self.0.otherwise()
    }

    fn begin_for(
        &mut self,
        start: Operand,
        end: Operand,
        init: Vec<Operand>,
    ) -> PyResult<Vec<Handle>> {
        let (start, end, init) = (self.0.value(start)?, self.0.value(end)?, self.0.values(init)?);
        let body = self.0.kernel.add_loop_body(&init);
        Ok(handles(self.0.begin(Op::For { start, end, step: 1, init, body })))
    }

    fn begin_while(&mut self, condition: Operand, init: Vec<Operand>) -> PyResult<Vec<Handle>> {
        let (condition, init) = (self.0.value(condition)?, self.0.values(init)?);
        let body = self.0.kernel.add_while_body(&init);
        Ok(handles(self.0.begin(Op::While { condition, init, body })))
    }

    fn begin_scope(&mut self) {
        let body = self.0.kernel.add_region();
        self.0.begin(Op::Scope { body });
    }

    fn begin_warp_map(&mut self, auto_barriers: bool) -> Handle {
        let body = self.0.kernel.add_warp_body();
        self.0.begin(Op::WarpMap { body, auto_barriers })[0].into()
    }

    fn yield_(&mut self, values: Vec<Operand>) -> PyResult<()> {
        self.act(|d| Ok(Op::Yield { values: d.values(values)? }))
    }

    fn end(&mut self) -> PyResult<Vec<Handle>> {
        self.0.end().map(handles)
    }

    #[getter]
    fn depth(&self) -> usize {
        self.0.depth()
    }

    // Elementwise operations, which take and give a `Value`.

    #[pyo3(signature = (operation, *operands))]
    fn apply(&mut self, operation: &str, operands: &Bound<PyTuple>) -> PyResult<Value> {
        let operands: SmallVec<[_; 3]> = operands.iter().collect();
        elementwise::apply_to_objects(&mut self.0, Operation::named(operation)?, &operands)
    }

    #[pyo3(signature = (x, dtype, operation = "cast"))]
    fn convert(
        &mut self,
        x: &Bound<Value>,
        dtype: ElementType,
        operation: &str,
    ) -> PyResult<Value> {
        let (py, x, draft) = (x.py(), x.get(), &mut self.0);
        match operation {
            "cast" => elementwise::cast(py, draft, x, dtype.0),
            "bitcast" => elementwise::bitcast(py, draft, x, dtype.0),
            other => Err(unknown("conversion", other)),
        }
    }

    fn rounded(&mut self, x: &Bound<Value>, dtype: ElementType) -> PyResult<Value> {
        elementwise::rounded(x.py(), &mut self.0, x.get(), dtype.0)
    }

    fn index(&mut self, x: &Bound<PyAny>) -> PyResult<Value> {
        match x.cast_exact::<Value>() {
            Ok(value) => elementwise::cast(x.py(), &mut self.0, value.get(), DType::I32),
            Err(_) => Ok(Value::index(x.py(), integer(x)?)),
        }
    }

    #[pyo3(signature = (base, steps, stride = 1))]
    fn offset(
        &mut self,
        base: &Bound<Value>,
        steps: &Bound<Value>,
        stride: i64,
    ) -> PyResult<Value> {
        elementwise::offset(base.py(), &mut self.0, base.get(), steps.get(), stride)
    }

    // Tiles and views.

    fn slice(&mut self, source: Operand, ranges: &Bound<PyAny>) -> PyResult<Handle> {
        let source = self.0.value(source)?;
        self.0.slice(source, ranges).map(Handle::from)
    }

    fn transpose(&mut self, source: Operand, axes: Counts) -> PyResult<Handle> {
        let (source, permutation) = (self.0.value(source)?, axes.0);
        self.make(|d| match d.is_tile(source) {
            true => Ok(Op::TileTranspose { x: source, permutation }),
            false => Ok(Op::Transpose { source, permutation }),
        })
    }

    fn reshape(&mut self, source: Operand, shape: Counts) -> PyResult<Handle> {
        let (source, shape) = (self.0.value(source)?, shape.0);
        self.make(|d| match d.is_tile(source) {
            true => Ok(Op::Reshape { x: source, shape }),
            false => Ok(Op::ReshapeView { source, shape }),
        })
    }

    /// `out_of_range` is `"clip"`, `"promised"`, or the value to fill with.
    fn gather(
        &mut self,
        x: Operand,
        indices: Operand,
        axis: Count,
        out_of_range: &Bound<PyAny>,
    ) -> PyResult<Handle> {
        let out_of_range = match out_of_range.extract() {
            Ok("clip") => OutOfRange::Clip,
            Ok("promised") => OutOfRange::Promised,
            _ => OutOfRange::Fill(self.0.value(out_of_range.extract()?)?),
        };
        let (x, indices) = (self.0.value(x)?, self.0.value(indices)?);
        self.make(|d| match d.is_tile(x) {
            true => Ok(Op::TileGather { x, indices, axis: axis.0, out_of_range }),
            false => Ok(Op::Gather { source: x, indices, axis: axis.0, out_of_range }),
        })
    }

    fn scatter(
        &mut self,
        target: Operand,
        indices: Operand,
        x: Operand,
        axis: Count,
    ) -> PyResult<()> {
        let (target, indices) = (self.0.value(target)?, self.0.value(indices)?);
        self.act(|d| Ok(Op::Scatter { target, indices, value: d.value(x)?, axis: axis.0 }))
    }

    /// `precision` is `"tf32"` or `"f32"` for factors of `f32`.
    fn dot(&mut self, a: Operand, b: Operand, precision: Option<&str>) -> PyResult<Handle> {
        let (tf32, full) = (precision == Some("tf32"), precision == Some("f32"));
        self.make(|d| Ok(Op::Dot { a: d.value(a)?, b: d.value(b)?, tf32, full }))
    }

    fn block_index(&mut self, axis: Count) -> PyResult<Handle> {
        self.make(|_| Ok(Op::BlockIndex { axis: axis.0 }))
    }

    fn step_index(&mut self, axis: Count) -> PyResult<Handle> {
        self.make(|_| Ok(Op::StepIndex { axis: axis.0 }))
    }

    fn thread_index(&mut self) -> PyResult<Handle> {
        self.make(|_| Ok(Op::ThreadIndex))
    }

    fn splat(&mut self, x: Operand, shape: Counts) -> PyResult<Handle> {
        self.make(|d| Ok(Op::Splat { x: d.value(x)?, shape: shape.0 }))
    }

    fn iota(&mut self, shape: Counts, axis: Count) -> PyResult<Handle> {
        self.make(|_| Ok(Op::Iota { shape: shape.0, axis: axis.0 }))
    }

    fn broadcast(&mut self, x: Operand, shape: Counts, axes: Counts) -> PyResult<Handle> {
        self.make(|d| Ok(Op::Broadcast { x: d.value(x)?, shape: shape.0, axes: axes.0 }))
    }

    fn bitcast(&mut self, x: Operand, dtype: ElementType) -> PyResult<Handle> {
        self.make(|d| Ok(Op::Bitcast { x: d.value(x)?, dtype: dtype.0 }))
    }

    fn concat(&mut self, parts: Vec<Operand>, axis: Count) -> PyResult<Handle> {
        self.make(|d| Ok(Op::Concat { parts: d.values(parts)?, axis: axis.0 }))
    }

    fn reduce(&mut self, op: Combiner, x: Operand, axes: Counts) -> PyResult<Handle> {
        self.make(|d| Ok(Op::Reduce { op: op.0, x: d.value(x)?, axes: axes.0 }))
    }

    fn swizzle(&mut self, source: Operand, bytes: Count) -> PyResult<Handle> {
        self.make(|d| Ok(Op::Swizzle { source: d.value(source)?, bytes: bytes.0 }))
    }

    fn peer(&mut self, source: Operand, block: Operand) -> PyResult<Handle> {
        self.make(|d| Ok(Op::Peer { source: d.value(source)?, block: d.value(block)? }))
    }

    fn load(&mut self, source: Operand) -> PyResult<Handle> {
        self.make(|d| Ok(Op::Load { source: d.value(source)? }))
    }

    fn load_masked(&mut self, source: Operand, mask: Operand) -> PyResult<Handle> {
        self.make(|d| Ok(Op::LoadMasked { source: d.value(source)?, mask: d.value(mask)? }))
    }

    fn fetch(&mut self, op: Combiner, target: Operand, value: Operand) -> PyResult<Handle> {
        self.make(|d| {
            Ok(Op::Atomic {
                op: AtomicOp::Combine(op.0),
                target: d.value(target)?,
                value: d.value(value)?,
                fetch: true,
            })
        })
    }

    fn smem(&mut self, dtype: ElementType, shape: Counts) -> PyResult<Handle> {
        self.make(|_| Ok(Op::Smem { array: array(dtype, shape), layout: None }))
    }

    /// With `within`, an alias of that allocation from that column.
    #[pyo3(signature = (dtype, shape, layout = None, within = None))]
    fn tmem(
        &mut self,
        dtype: ElementType,
        shape: Counts,
        layout: Option<&str>,
        within: Option<(Operand, Count)>,
    ) -> PyResult<Handle> {
        let all = [TmemLayout::Matrix, TmemLayout::Scales, TmemLayout::SplitScales];
        let named = all.into_iter().find(|it| it.word() == layout);
        let layout = named.ok_or_else(|| unknown("layout", layout.unwrap_or_default()))?;
        let array = array(dtype, shape);
        self.make(|d| {
            Ok(match within {
                Some((source, column)) => {
                    Op::TmemAlias { source: d.value(source)?, column: column.0, array, layout }
                }
                None => Op::Tmem { array, layout },
            })
        })
    }

    fn accumulator(&mut self, dtype: ElementType, shape: Counts) -> PyResult<Handle> {
        self.make(|_| Ok(Op::Accumulator { array: array(dtype, shape) }))
    }

    fn window(&mut self, source: Operand) -> PyResult<Handle> {
        self.make(|d| Ok(Op::Window { source: d.value(source)? }))
    }

    fn barriers(&mut self, count: Option<Count>, arrivals: Count) -> PyResult<Handle> {
        self.make(|_| Ok(Op::Barriers { count: count.map(|it| it.0), arrivals: arrivals.0 }))
    }

    fn device_index(&mut self) -> PyResult<Handle> {
        self.make(|_| Ok(Op::DeviceIndex))
    }

    fn semaphores(&mut self, shape: Counts) -> PyResult<Handle> {
        self.make(|_| Ok(Op::Semaphores { shape: shape.0 }))
    }

    fn passed_semaphores(&mut self, source: Operand, counts_bytes: bool) -> PyResult<Handle> {
        self.make(|d| Ok(Op::PassedSemaphores { source: d.value(source)?, counts_bytes }))
    }

    fn core_smem(&mut self, dtype: ElementType, shape: Counts) -> PyResult<Handle> {
        self.make(|_| Ok(Op::CoreSmem { array: array(dtype, shape) }))
    }

    fn subcore_barrier(&mut self) -> PyResult<()> {
        self.act(|_| Ok(Op::SubcoreBarrier))
    }

    fn load_indexed(
        &mut self,
        source: Operand,
        indices: Vec<Operand>,
        mask: Option<Operand>,
    ) -> PyResult<Handle> {
        self.make(|d| {
            Ok(Op::LoadIndexed {
                source: d.value(source)?,
                indices: indices.into_iter().map(|it| d.value(it)).collect::<PyResult<_>>()?,
                mask: mask.map(|it| d.value(it)).transpose()?,
            })
        })
    }

    fn store_indexed(
        &mut self,
        target: Operand,
        indices: Vec<Operand>,
        value: Operand,
        mask: Option<Operand>,
        adds: bool,
    ) -> PyResult<()> {
        self.act(|d| {
            Ok(Op::StoreIndexed {
                target: d.value(target)?,
                indices: indices.into_iter().map(|it| d.value(it)).collect::<PyResult<_>>()?,
                value: d.value(value)?,
                mask: mask.map(|it| d.value(it)).transpose()?,
                adds,
            })
        })
    }

    fn fetch_add(&mut self, target: Operand, value: Operand, subcore: Operand) -> PyResult<Handle> {
        self.make(|d| {
            Ok(Op::FetchAdd {
                target: d.value(target)?,
                value: d.value(value)?,
                subcore: d.value(subcore)?,
            })
        })
    }

    /// `operands` are the source, the target, the semaphore and the indices.
    #[pyo3(signature = (operands, ranges, *, scatters, ignored, adds, waits))]
    fn indexed_dma(
        &mut self,
        operands: (Operand, Operand, Operand, Operand),
        ranges: Vec<Range>,
        scatters: bool,
        ignored: Option<Operand>,
        adds: bool,
        waits: bool,
    ) -> PyResult<()> {
        self.act(|d| {
            let dma = IndexedDma {
                source: d.value(operands.0)?,
                target: d.value(operands.1)?,
                semaphore: d.value(operands.2)?,
                indices: d.value(operands.3)?,
                scatters,
                range: dma_ranges(d, ranges)?.pop(),
                ignored: ignored.map(|it| d.value(it)).transpose()?,
                adds,
            };
            Ok(if waits { Op::WaitIndexedDma(dma) } else { Op::IndexedDma(dma) })
        })
    }

    fn barrier_semaphore(&mut self) -> PyResult<Handle> {
        self.make(|_| Ok(Op::BarrierSemaphore))
    }

    fn read_semaphore(&mut self, semaphore: Operand) -> PyResult<Handle> {
        self.make(|d| Ok(Op::ReadSemaphore { semaphore: d.value(semaphore)? }))
    }

    fn dma_semaphores(&mut self, shape: Counts) -> PyResult<Handle> {
        self.make(|_| Ok(Op::DmaSemaphores { shape: shape.0 }))
    }

    fn alias(
        &mut self,
        source: Operand,
        offset: Count,
        dtype: ElementType,
        shape: Counts,
        layout: Vec<LayoutStep>,
    ) -> PyResult<Handle> {
        let (array, layout) = (array(dtype, shape), layout.into_iter().map(|it| it.0).collect());
        let (source, offset) = (self.0.value(source)?, offset.0);
        self.make(|_| Ok(Op::Alias { source, offset, array, layout: Some(layout) }))
    }

    fn cancelled(&mut self, response: Operand) -> PyResult<Vec<Handle>> {
        let response = self.0.value(response)?;
        let inst = self.0.push(Op::Cancelled { response });
        Ok(handles(self.0.kernel.results(inst)))
    }

    // Operations with no result.

    /// Blocks that differ `across` these axes of the cluster share it, whole or by a `partition`.
    #[pyo3(signature = (source, target, barrier, *, rows = None, across = None, partition = None, is_cut = false, predicate = None))]
    #[expect(clippy::too_many_arguments, reason = "Python passes most by keyword")]
    fn copy_async(
        &mut self,
        source: Operand,
        target: Operand,
        barrier: Operand,
        rows: Option<Operand>,
        across: Option<Counts>,
        partition: Option<Count>,
        is_cut: bool,
        predicate: Option<Operand>,
    ) -> PyResult<()> {
        let partition = partition.map(|axis| axis.0);
        self.act(|d| {
            Ok(Op::CopyIn {
                source: d.value(source)?,
                target: d.value(target)?,
                barrier: d.value(barrier)?,
                completion: Completion::Arrival,
                rows: d.optional(rows)?,
                sharing: across.map(|axes| Sharing { axes: axes.0, partition, is_cut }),
                predicate: d.optional(predicate)?,
            })
        })
    }

    #[pyo3(signature = (source, target, *, rows = None, reduce = None, predicate = None, deferred = false))]
    fn copy_out(
        &mut self,
        source: Operand,
        target: Operand,
        rows: Option<Operand>,
        reduce: Option<Combiner>,
        predicate: Option<Operand>,
        deferred: bool,
    ) -> PyResult<()> {
        self.act(|d| {
            Ok(Op::CopyOut {
                source: d.value(source)?,
                target: d.value(target)?,
                rows: d.optional(rows)?,
                reduce: reduce.map(|it| it.0),
                predicate: d.optional(predicate)?,
                deferred,
            })
        })
    }

    fn commit_copies(&mut self) -> PyResult<()> {
        self.act(|_| Ok(Op::CommitCopies))
    }

    #[pyo3(signature = (pending, *, reads_only = false))]
    fn wait_copy_out(&mut self, pending: Count, reads_only: bool) -> PyResult<()> {
        self.act(|_| Ok(Op::WaitCopyOut { pending: pending.0, reads_only }))
    }

    fn commit_smem(&mut self) -> PyResult<()> {
        self.act(|_| Ok(Op::CommitSmem))
    }

    fn prefetch(&mut self, source: Operand) -> PyResult<()> {
        self.act(|d| Ok(Op::Prefetch { source: d.value(source)? }))
    }

    /// `remote` has its destination, and the sender's semaphore.
    #[pyo3(signature = (source, target, semaphore, ranges, *, remote = None))]
    fn dma(
        &mut self,
        source: Operand,
        target: Operand,
        semaphore: Operand,
        ranges: Vec<Range>,
        remote: Option<(Core, Operand)>,
    ) -> PyResult<()> {
        self.act(|d| {
            let remote = remote.map(|(to, sent)| {
                PyResult::Ok(Remote { to: destination(d, to)?, sent: d.value(sent)? })
            });
            Ok(Op::Dma {
                remote: remote.transpose()?,
                source: d.value(source)?,
                target: d.value(target)?,
                semaphore: d.value(semaphore)?,
                ranges: dma_ranges(d, ranges)?,
            })
        })
    }

    #[pyo3(signature = (source, target, semaphore, ranges, *, on = None, sent = false))]
    fn wait_dma(
        &mut self,
        source: Operand,
        target: Operand,
        semaphore: Operand,
        ranges: Vec<Range>,
        on: Option<Core>,
        sent: bool,
    ) -> PyResult<()> {
        self.act(|d| {
            let side = match on {
                _ if sent => DmaSide::Sender,
                Some(to) => DmaSide::Receiver(destination(d, to)?),
                None => DmaSide::Local,
            };
            Ok(Op::WaitDma {
                side,
                source: d.value(source)?,
                target: d.value(target)?,
                semaphore: d.value(semaphore)?,
                ranges: dma_ranges(d, ranges)?,
            })
        })
    }

    fn store(&mut self, target: Operand, value: Operand) -> PyResult<()> {
        self.act(|d| Ok(Op::Store { target: d.value(target)?, value: d.value(value)? }))
    }

    fn store_masked(&mut self, target: Operand, value: Operand, mask: Operand) -> PyResult<()> {
        self.act(|d| {
            Ok(Op::StoreMasked {
                target: d.value(target)?,
                value: d.value(value)?,
                mask: d.value(mask)?,
            })
        })
    }

    fn atomic(&mut self, op: Combiner, target: Operand, value: Operand) -> PyResult<()> {
        self.act(|d| {
            Ok(Op::Atomic {
                op: AtomicOp::Combine(op.0),
                target: d.value(target)?,
                value: d.value(value)?,
                fetch: false,
            })
        })
    }

    #[pyo3(signature = (barrier, *, block = None))]
    fn arrive(&mut self, barrier: Operand, block: Option<Operand>) -> PyResult<()> {
        self.act(|d| Ok(Op::Arrive { barrier: d.value(barrier)?, block: d.optional(block)? }))
    }

    fn wait(&mut self, barrier: Operand) -> PyResult<()> {
        self.act(|d| Ok(Op::Wait { barrier: d.value(barrier)? }))
    }

    fn poll(&mut self, barrier: Operand) -> PyResult<Handle> {
        self.make(|d| Ok(Op::Poll { barrier: d.value(barrier)? }))
    }

    #[pyo3(signature = (semaphore, amount, *, on = None))]
    fn signal(&mut self, semaphore: Operand, amount: Operand, on: Option<Core>) -> PyResult<()> {
        self.act(|d| {
            let to = on.map(|to| destination(d, to)).transpose()?;
            Ok(Op::Signal { semaphore: d.value(semaphore)?, amount: d.value(amount)?, to })
        })
    }

    #[pyo3(signature = (semaphore, amount, *, keep = false))]
    fn wait_signal(&mut self, semaphore: Operand, amount: Operand, keep: bool) -> PyResult<()> {
        self.act(|d| {
            Ok(Op::WaitSignal { semaphore: d.value(semaphore)?, amount: d.value(amount)?, keep })
        })
    }

    #[pyo3(signature = (accumulator, a, b, *, tf32 = false, accumulate = None, paired = false, scales = None, metadata = None))]
    #[expect(clippy::too_many_arguments, reason = "Python passes most by keyword")]
    fn mma(
        &mut self,
        accumulator: Operand,
        a: Operand,
        b: Operand,
        tf32: bool,
        accumulate: Option<Operand>,
        paired: bool,
        scales: Option<(Operand, Operand)>,
        metadata: Option<Operand>,
    ) -> PyResult<()> {
        self.act(|d| {
            let (of_a, of_b) = scales.unzip();
            Ok(Op::Mma {
                accumulator: d.value(accumulator)?,
                a: d.value(a)?,
                b: d.value(b)?,
                tf32,
                accumulate: d.optional(accumulate)?,
                paired,
                scales: d.optional(of_a)?.zip(d.optional(of_b)?).map(<[_; 2]>::from),
                metadata: d.optional(metadata)?,
            })
        })
    }

    #[pyo3(signature = (source, target, *, paired = false))]
    fn copy_to_tmem(&mut self, source: Operand, target: Operand, paired: bool) -> PyResult<()> {
        self.act(|d| {
            Ok(Op::CopyToTmem { source: d.value(source)?, target: d.value(target)?, paired })
        })
    }

    #[pyo3(signature = (barrier, *, paired = false))]
    fn commit_mma(&mut self, barrier: Operand, paired: bool) -> PyResult<()> {
        self.act(|d| Ok(Op::CommitMma { barrier: d.value(barrier)?, paired }))
    }

    /// Says that the current region is a step of a grid, and is done with its inputs' buffers.
    fn release_buffers(&mut self) {
        self.0.release_buffers();
    }

    fn wait_mma(&mut self, pending: Count) -> PyResult<()> {
        self.act(|_| Ok(Op::WaitMma { pending: pending.0 }))
    }

    fn set_registers(&mut self, count: Count) -> PyResult<()> {
        self.act(|_| Ok(Op::SetRegisters { count: count.0 }))
    }

    fn try_cancel(&mut self, response: Operand, barrier: Operand) -> PyResult<()> {
        self.act(|d| Ok(Op::TryCancel { response: d.value(response)?, barrier: d.value(barrier)? }))
    }

    fn print(&mut self, format: String, values: Vec<Operand>) -> PyResult<()> {
        self.act(|d| Ok(Op::Print { format, values: d.values(values)? }))
    }

    fn assert_(&mut self, condition: Operand, message: String) -> PyResult<()> {
        self.act(|d| Ok(Op::Assert { condition: d.value(condition)?, message, shown: None }))
    }

    fn promise(&mut self, x: Operand, limit: Count, message: String) -> PyResult<()> {
        self.act(|d| Ok(Op::Promise { x: d.value(x)?, limit: limit.0, message, is_fault: true }))
    }

    fn forget(&mut self, target: Operand) -> PyResult<()> {
        self.act(|d| Ok(Op::Forget { target: d.value(target)? }))
    }

    fn discard(&mut self, target: Operand) -> PyResult<()> {
        self.act(|d| Ok(Op::Discard { target: d.value(target)? }))
    }
}
