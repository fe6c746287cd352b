//! The type rule of each operation. Front ends infer with it, and the verifier checks with it.

mod access;
mod custom;
mod infer;
mod mma;
mod rearrange;
mod semaphores;
mod sparse_core;
mod tensor_memory;
mod views;

pub(crate) use custom::lane_type;

use crate::scalar_op::Domain;
use crate::{Array, Kernel, Op, Region, Shape, Space, Type, Value, limits, show_shape};
use smallvec::{SmallVec, smallvec};
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::DType;
use std::ops::RangeInclusive;

pub(crate) type Types = SmallVec<[Type; 1]>;
type Checked<T = ()> = Result<T, Diagnostic>;

/// How many results `op` has, even if it is ill-typed.
pub(crate) fn result_count(kernel: &Kernel, op: &Op) -> usize {
    match op {
        Op::For { init, .. } | Op::While { init, .. } => init.len(),
        Op::If { then: body, .. } | Op::Scope { body } => yielded(kernel, *body).len(),
        Op::Custom { results, .. } => results.len(),
        Op::Ptx { results, .. } => results.len(),
        Op::Cancelled { .. } => 4,
        Op::Smem { .. }
        | Op::Tmem { .. }
        | Op::Window { .. }
        | Op::Barriers { .. }
        | Op::DmaSemaphores { .. }
        | Op::Semaphores { .. }
        | Op::ReadSemaphore { .. }
        | Op::PassedSemaphores { .. }
        | Op::CoreSmem { .. }
        | Op::LoadIndexed { .. }
        | Op::FetchAdd { .. }
        | Op::Accumulator { .. }
        | Op::Load { .. }
        | Op::LoadOverlapped { .. }
        | Op::LoadMasked { .. }
        | Op::Gather { .. }
        | Op::Dot { .. }
        | Op::Poll { .. }
        | Op::Atomic { fetch: true, .. } => 1,
        op => usize::from(op.is_pure()),
    }
}

/// What a loop, a branch or a scope yields. A `return` there is a mistake with its own report.
fn yielded(kernel: &Kernel, region: Region) -> &[Value] {
    match kernel.insts(region).last().map(|&inst| kernel.op(inst)) {
        Some(Op::Yield { values }) => values,
        _ => &[],
    }
}

/// The diagnostic has no main place: the caller knows it.
pub(crate) fn result_types(kernel: &Kernel, op: &Op) -> Checked<Types> {
    let rule = Rule { kernel, name: op.name() };
    let one = |ty: Checked<Type>| ty.map(|ty| smallvec![ty]);
    let none = |checked: Checked| checked.map(|()| smallvec![]);
    match op {
        Op::BlockIndex { axis } => {
            one(rule.in_range("the axis", *axis, 0..=2).map(|()| Type::scalar(DType::I32)))
        }
        Op::StepIndex { axis } => one(rule.step_index(*axis)),
        Op::DeviceIndex | Op::ThreadIndex | Op::LaneIndex => one(Ok(Type::scalar(DType::I32))),
        Op::Unary { op, x } => one(rule.elementwise(op.domain(), &[*x]).map(Type::Tile)),
        Op::Binary { op, x, y } => one(rule.elementwise(op.domain(), &[*x, *y]).map(Type::Tile)),
        Op::Compare { op, x, y } => {
            let shape = rule.elementwise(op.domain(), &[*x, *y])?.shape;
            one(Ok(Type::Tile(Array { dtype: DType::Bool, shape })))
        }
        Op::Select { condition, x, y } => one(rule.select(*condition, *x, *y)),
        Op::Cast { x, dtype } => one(rule.new_tile(*dtype, &rule.tile(*x)?.shape)),
        Op::CastOverflowing { x, dtype } => one(rule.cast_overflowing(*x, *dtype)),
        Op::Fma { x, y, z } => one(rule.elementwise(Domain::Single, &[*x, *y, *z]).map(Type::Tile)),
        Op::Bitcast { x, dtype } => one(rule.bitcast(*x, *dtype)),
        Op::Splat { x, shape } => one(rule.splat(*x, shape)),
        Op::Iota { shape, axis } => {
            rule.in_range("the rank", shape.len() as u32, 1..=limits::RANK)?;
            rule.in_range("the axis", *axis, 0..=shape.len() as u32 - 1)?;
            one(rule.new_tile(DType::I32, shape))
        }
        Op::Broadcast { x, shape, axes } => one(rule.broadcast(*x, shape, axes)),
        Op::TileTranspose { x, permutation } => {
            let array = rule.tile(*x)?;
            one(rule.permuted(array, permutation).map(Type::Tile))
        }
        Op::TileSlice { x, indices } => {
            let dtype = rule.tile(*x)?.dtype;
            one(rule.new_tile(dtype, &rule.sliced(*x, indices)?))
        }
        Op::Reshape { x, shape } => one(rule.reshape(*x, shape)),
        Op::Concat { parts, axis } => one(rule.concat(parts, *axis)),
        Op::Reduce { op, x, axes } => one(rule.reduce(*op, *x, axes)),
        Op::Relayout { x, layout } => {
            rule.register_layout(rule.tile(*x)?, layout)?;
            one(Ok(kernel.ty(*x).clone()))
        }
        Op::TileGather { x, indices, axis, out_of_range } => {
            rule.tile(*x)?;
            one(rule.gather(*x, *indices, *axis, *out_of_range))
        }
        Op::Dot { a, b, tf32, full } => one(rule.dot(*a, *b, *tf32, *full)),
        Op::Alias { source, offset, array, .. } => one(rule.alias(*source, *offset, array)),
        Op::Tmem { array, layout } => one(rule.tmem(array, *layout)),
        Op::TmemAlias { source, column, array, layout } => {
            one(rule.tmem_alias(*source, *column, array, *layout))
        }
        Op::CopyToTmem { source, target, paired } => {
            none(rule.paired(*paired).and_then(|()| rule.copy_to_tmem(*source, *target)))
        }
        Op::Window { source } => {
            let array = rule.reference(*source, "the source", &[Space::Global])?;
            one(rule.sized(array).map(|()| Type::Ref(Space::Shared, array.clone())))
        }
        Op::Smem { array, .. } => {
            one(rule.sized(array).map(|()| Type::Ref(Space::Shared, array.clone())))
        }
        Op::Barriers { count, arrivals } => {
            rule.in_range("the count", count.unwrap_or(1), 1..=limits::BARRIERS_IN_AN_ARRAY)?;
            rule.in_range("the number of arrivals", *arrivals, 1..=limits::BARRIER_COUNT)?;
            one(Ok(Type::Barrier(count.iter().copied().collect())))
        }
        Op::DmaSemaphores { shape } => one(rule.semaphores(Space::Semaphore, shape)),
        Op::Semaphores { shape } => one(rule.semaphores(Space::RegularSemaphore, shape)),
        Op::BarrierSemaphore => one(rule.barrier_semaphore()),
        Op::PassedSemaphores { source, counts_bytes } => {
            one(rule.passed_semaphores(*source, *counts_bytes))
        }
        Op::CoreSmem { array } => {
            one(rule.sized(array).map(|()| Type::Ref(Space::Core, array.clone())))
        }
        Op::LoadIndexed { source, indices, mask } => one(rule.indexed(*source, indices, *mask)),
        Op::StoreIndexed { target, indices, value, mask, adds } => {
            rule.indexed(*target, indices, *mask)?;
            none(rule.stores_indexed(*target, indices[0], *value, *adds))
        }
        Op::FetchAdd { target, value, subcore } => one(rule.fetch_add(*target, *value, *subcore)),
        Op::IndexedDma(dma) | Op::WaitIndexedDma(dma) => none(rule.indexed_dma(dma)),
        Op::Dma { source, target, semaphore, ranges, remote } => {
            rule.dma(*source, *target, ranges)?;
            none(rule.counts_dma(*semaphore, *remote))
        }
        Op::WaitDma { source, target, semaphore, ranges, side } => {
            rule.dma(*source, *target, ranges)?;
            none(rule.awaits_dma(*semaphore, *side))
        }
        Op::Accumulator { array } => one(rule.accumulator(array)),
        Op::Slice { source, indices } => one(rule.slice(*source, indices)),
        Op::Transpose { source, permutation } => one(rule.transpose(*source, permutation)),
        Op::ReshapeView { source, shape } => one(rule.reshape_view(*source, shape)),
        Op::Stride { source, steps } => one(rule.stride(*source, steps)),
        Op::Swizzle { source, bytes } => one(rule.swizzle(*source, *bytes)),
        Op::Peer { source, block } => one(rule.peer(*source, *block)),
        Op::Load { source } => {
            let array = rule.reference(*source, "the source", ANY_SPACE)?;
            one(rule.new_tile(array.dtype, &array.shape))
        }
        Op::LoadOverlapped { accumulator } => {
            let array = rule.reference(*accumulator, "the source", &[Space::Accumulator])?;
            one(rule.new_tile(array.dtype, &array.shape))
        }
        Op::Store { target, value } => none(rule.store(*target, *value)),
        Op::LoadMasked { source, mask } => one(rule.masked(*source, "the source", *mask)),
        Op::StoreMasked { target, value, mask } => {
            rule.masked(*target, "the target", *mask)?;
            none(rule.store(*target, *value))
        }
        Op::Gather { source, indices, axis, out_of_range } => {
            rule.reference(*source, "the source", MEMORY)?;
            one(rule.gather(*source, *indices, *axis, *out_of_range))
        }
        Op::Scatter { target, indices, value, axis } => {
            none(rule.scatter(*target, *indices, *value, *axis))
        }
        Op::Atomic { op, target, value, fetch } => {
            let old = rule.atomic(*op, *target, *value)?;
            Ok(fetch.then_some(old).into_iter().collect())
        }
        Op::CopyIn { barrier, .. } => none(rule.copy(op).and_then(|()| rule.barrier(*barrier))),
        Op::CopyOut { .. } => none(rule.copy(op)),
        Op::Prefetch { source } => {
            none(rule.reference(*source, "the source", &[Space::Global]).map(drop))
        }
        Op::WaitCopyOut { pending, .. } | Op::WaitMma { pending } => {
            none(rule.in_range("the number left pending", *pending, 0..=limits::PENDING))
        }
        Op::CommitCopies | Op::CommitSmem | Op::SubcoreBarrier => none(Ok(())),
        Op::Arrive { barrier, block } => {
            block.map_or(Ok(()), |block| rule.rank_in_cluster(block))?;
            none(rule.barrier(*barrier))
        }
        Op::Wait { barrier } => none(rule.barrier(*barrier)),
        Op::Poll { barrier } => one(rule.barrier(*barrier).map(|()| Type::scalar(DType::Bool))),
        Op::Signal { semaphore, amount, to } => none(rule.signal(*semaphore, *amount, *to)),
        Op::WaitSignal { semaphore, amount, .. } => none(rule.signal(*semaphore, *amount, None)),
        Op::ReadSemaphore { semaphore } => {
            one(rule.regular_semaphore(*semaphore).map(|()| Type::scalar(DType::I32)))
        }
        Op::ArriveExpectTx { barrier, bytes } | Op::CompleteTx { barrier, bytes } => {
            rule.barrier(*barrier)?;
            rule.scalar(*bytes, "the byte count", DType::I32)?;
            let bytes = kernel.int_constant(*bytes).unwrap_or(0);
            none(rule.in_range("the byte count", bytes, 0..=limits::BARRIER_COUNT))
        }
        Op::Mma { .. } => none(rule.mma(op)),
        Op::CommitMma { barrier, paired } => {
            none(rule.paired(*paired).and_then(|()| rule.barrier(*barrier)))
        }
        Op::TryCancel { response, barrier } => {
            none(rule.response(*response).and_then(|()| rule.barrier(*barrier)))
        }
        Op::Cancelled { response } => {
            rule.response(*response)?;
            Ok([DType::Bool, DType::I32, DType::I32, DType::I32]
                .map(Type::scalar)
                .into_iter()
                .collect())
        }
        Op::Print { format, values } => none(rule.print(format, values)),
        Op::Assert { condition, message, shown } => {
            rule.condition(*condition)?;
            if let Some(x) = *shown {
                rule.promise(x, message)?;
                rule.same_shape(*condition, x)?;
            }
            none(rule.message(message))
        }
        Op::Promise { x, message, .. } => none(rule.promise(*x, message)),
        Op::Forget { target } => none(rule.forget(*target)),
        Op::Discard { target } => none(rule.discard(*target)),
        Op::SetRegisters { count } => none(rule.set_registers(*count)),
        Op::For { start, end, step, init, body } => {
            rule.scalar(*start, "the start", DType::I32)?;
            rule.scalar(*end, "the end", DType::I32)?;
            rule.in_range("the step", *step, 1..=limits::DIMENSION)?;
            rule.yields(*body, rule.carried(init)?, "the loop carries")
        }
        Op::While { condition, init, body } => {
            rule.scalar(*condition, "the condition", DType::Bool)?;
            let mut carried = rule.carried(init)?;
            carried.insert(0, Type::scalar(DType::Bool));
            Ok(rule.yields(*body, carried, "the next condition and the carried values are")?[1..]
                .into())
        }
        Op::WarpMap { body, .. } => rule.yields(*body, Types::new(), "each warp must yield"),
        Op::Custom { arguments, results, .. } => rule.custom(arguments, results),
        Op::Ptx { template, operands, results, .. } => rule.ptx(template, operands, results),
        Op::If { condition, then, otherwise } => {
            rule.scalar(*condition, "the condition", DType::Bool)?;
            rule.yields(
                *otherwise,
                rule.carried(yielded(kernel, *then))?,
                "the first branch yields",
            )
        }
        Op::Scope { body } => rule.carried(yielded(kernel, *body)),
        // The operation that owns the region checks what is yielded.
        Op::Yield { .. } | Op::Return { .. } => none(Ok(())),
    }
}

pub(crate) fn check_dtype(dtype: DType) -> Checked {
    if dtype != DType::F64 {
        return Ok(());
    }
    Err(Diagnostic::error(codes::UNSUPPORTED_TYPE, format!("kernels can't use {dtype}"))
        .with_help("use f32, f16 or bf16"))
}

/// Types as a message lists them.
pub(crate) fn list(types: &[Type]) -> String {
    match types {
        [] => "nothing".to_owned(),
        _ => types.iter().map(Type::to_string).collect::<Vec<_>>().join(", "),
    }
}

const ANY_SPACE: &[Space] =
    &[Space::Global, Space::Shared, Space::Peer, Space::Tensor, Space::Accumulator];
const MEMORY: &[Space] = &[Space::Global, Space::Shared, Space::Peer];

struct Rule<'a> {
    kernel: &'a Kernel,
    name: &'static str,
}

/// Operands.
impl<'a> Rule<'a> {
    fn wrong_operand(&self, value: Value, role: &str, wanted: &str, help: &str) -> Diagnostic {
        let found = match self.kernel.ty(value) {
            Type::Tile(array) if array.shape.is_empty() => format!("a scalar {array}"),
            Type::Tile(array) => format!("a tile {array}"),
            ty @ Type::Ref(..) => format!("a reference to {ty}"),
            ty => format!("`{ty}`"),
        };
        let message = format!("{role} of `{}` must be {wanted}, but it is {found}", self.name);
        self.made_at(Diagnostic::error(codes::WRONG_OPERAND, message), value).with_help(help)
    }

    fn made_at(&self, diagnostic: Diagnostic, value: Value) -> Diagnostic {
        match self.kernel.defining_span(value) {
            Some(span) => {
                diagnostic.with_label(span.clone(), format!("this is {}", self.kernel.ty(value)))
            }
            None => diagnostic,
        }
    }

    fn mismatch(&self, code: smalti_diag::Code, message: String, pair: [Value; 2]) -> Diagnostic {
        let distinct = if pair[0] == pair[1] { &pair[..1] } else { &pair[..] };
        distinct
            .iter()
            .copied()
            .fold(Diagnostic::error(code, message), |d, value| self.made_at(d, value))
    }

    fn tile(&self, value: Value) -> Checked<&'a Array> {
        match self.kernel.ty(value) {
            Type::Tile(array) => check_dtype(array.dtype).map(|()| array),
            _ => Err(self.wrong_operand(
                value,
                "an operand",
                "a tile or a scalar",
                "`load` reads a reference into a tile",
            )),
        }
    }

    fn scalar(&self, value: Value, role: &str, dtype: DType) -> Checked {
        let help = match self.kernel.ty(value) {
            ty if *ty == Type::scalar(dtype) => return Ok(()),
            ty if ty.is_scalar() && dtype == DType::Bool => {
                "compare it with `ne`, `lt` or the like"
            }
            ty if ty.is_scalar() => "convert it with `cast`",
            Type::Tile(_) if dtype == DType::Bool => "use `select` to choose element by element",
            _ => "use a scalar: a constant, an index, or a `load` of one element",
        };
        Err(self.wrong_operand(value, role, &format!("a scalar {dtype}"), help))
    }

    fn reference(&self, value: Value, role: &str, spaces: &[Space]) -> Checked<&'a Array> {
        let help = match self.kernel.ty(value) {
            Type::Ref(space, array) if spaces.contains(space) => return Ok(array),
            _ if spaces == [Space::Tensor] => "make it with `tmem`",
            Type::Ref(..) if spaces == [Space::Accumulator] => "use `load` for other memory",
            Type::Ref(Space::Semaphore, _) => "only `dma` and `wait_dma` take it, and last",
            Type::Ref(Space::RegularSemaphore, _) => {
                "use `signal`, `wait_signal` or `read_semaphore`"
            }
            Type::Ref(Space::Core, _) => "`dma` it to or from the block's own `smem`",
            Type::Ref(Space::Accumulator, _) => {
                "`load` the whole accumulator, and `store` the tile"
            }
            Type::Ref(Space::Peer | Space::Tensor, _) => {
                "`load` it, and `store` the tile in this block's `smem`"
            }
            Type::Tile(_) if self.name == "store" => {
                "the reference comes first, and then what is written: `store %ref, %x`"
            }
            Type::Tile(_) if spaces == [Space::Shared] => {
                "`store` the tile into `smem`, then `commit_smem`, and pass that reference"
            }
            Type::Ref(..) if self.name.starts_with("copy") => {
                "the source comes first: `copy_async` goes from global to shared memory, and \
                 `copy_out` from shared to global"
            }
            Type::Ref(..) if spaces == [Space::Global] => "pass a view of a parameter",
            Type::Ref(..) if self.name == "peer" => {
                "every block sees a parameter already, so use it as it is"
            }
            Type::Ref(..) if spaces == [Space::Shared] => "`copy_async` it into `smem` first",
            _ if spaces[0] == Space::Accumulator => "make one with `accumulator`",
            _ => "pass a parameter, an `smem` allocation, or a view of one",
        };
        // The rarer spaces would only lengthen the message.
        let is_named = |space: &&Space| {
            spaces.len() == 1 || !matches!(space, Space::Peer | Space::Tensor | Space::Core)
        };
        let names: Vec<_> = spaces.iter().filter(is_named).map(|space| space.name()).collect();
        let wanted = format!("a reference to {} memory", names.join(" or "));
        Err(self.wrong_operand(value, role, &wanted, help))
    }

    fn barrier(&self, value: Value) -> Checked {
        let help = match self.kernel.ty(value) {
            Type::Barrier(shape) if shape.is_empty() => return Ok(()),
            Type::Barrier(_) => "pick one barrier of the array by its index",
            _ => "make one with `barrier`",
        };
        Err(self.wrong_operand(value, "the barrier", "a single barrier", help))
    }

    fn in_range(&self, what: &str, value: impl Into<i128>, range: RangeInclusive<u32>) -> Checked {
        let (value, (low, high)) = (value.into(), range.into_inner());
        if (low.into()..=high.into()).contains(&value) {
            return Ok(());
        }
        let help = match low == high {
            true => format!("make it {low}"),
            false => format!("use a value from {low} to {high}"),
        };
        Err(Diagnostic::error(codes::OUT_OF_RANGE, format!("{what} of `{}` is {value}", self.name))
            .with_help(help))
    }

    fn sized(&self, array: &Array) -> Checked {
        check_dtype(array.dtype)?;
        self.in_range("the rank", array.shape.len() as u32, 0..=limits::RANK)?;
        array
            .shape
            .iter()
            .try_for_each(|&size| self.in_range("a size", size, 1..=limits::DIMENSION))
    }

    fn same_dtype(&self, x: Value, y: Value) -> Checked {
        let (first, second) = (self.kernel.array(x).dtype, self.kernel.array(y).dtype);
        if first == second {
            return Ok(());
        }
        let message =
            format!("`{}` needs one element type, but has {first} and {second}", self.name);
        let help = match (self.kernel.ty(x), self.kernel.ty(y)) {
            (Type::Tile(_), Type::Tile(_)) if first.bits() < second.bits() => {
                format!("`cast` the {first} value to {second}")
            }
            (_, Type::Tile(_)) => format!("`cast` the {second} value to {first}"),
            _ => "declare both with the same type, or `load`, `cast` and `store`".to_owned(),
        };
        Err(self.mismatch(codes::TYPE_MISMATCH, message, [x, y]).with_help(help))
    }

    fn same_shape(&self, x: Value, y: Value) -> Checked {
        let (first, second) = (self.kernel.ty(x).shape(), self.kernel.ty(y).shape());
        if first == second {
            return Ok(());
        }
        let (first, second) = (show_shape(first), show_shape(second));
        let message = format!("`{}` needs one shape, but has {first} and {second}", self.name);
        let help = self.broadcast_help(x, y).or_else(|| self.broadcast_help(y, x));
        Err(self.mismatch(codes::SHAPE_MISMATCH, message, [x, y]).with_help(
            help.as_deref().unwrap_or(
                "give both the same shape, by slicing a reference or changing a declared size",
            ),
        ))
    }
}

/// Tiles.
impl Rule<'_> {
    fn new_tile(&self, dtype: DType, shape: &[u32]) -> Checked<Type> {
        let array = Array::new(dtype, shape);
        self.sized(&array)?;
        if array.elements() > limits::ANY_TILE_ELEMENTS.into() {
            let message = format!("a tile of {array} is too large for any target");
            return Err(Diagnostic::error(codes::OUT_OF_RANGE, message).with_help(format!(
                "work on slices of at most {} elements, in a loop or across the grid",
                limits::ANY_TILE_ELEMENTS
            )));
        }
        Ok(Type::Tile(array))
    }

    fn step_index(&self, axis: u32) -> Checked<Type> {
        let Some(last) = self.kernel.steps.len().checked_sub(1) else {
            return Err(Diagnostic::error(
                codes::OUT_OF_RANGE,
                "`step_index` is in a kernel without steps",
            )
            .with_help("give the kernel `steps [N]`, or use `block_index`"));
        };
        self.in_range("the axis", axis, 0..=last as u32).map(|()| Type::scalar(DType::I32))
    }

    fn common_shape(&self, operands: &[Value]) -> Checked<Shape> {
        let mut tiles = operands.iter().copied().filter(|&v| !self.kernel.ty(v).is_scalar());
        let Some(first) = tiles.next() else { return Ok(Shape::new()) };
        tiles.try_for_each(|other| self.same_shape(first, other))?;
        Ok(self.kernel.ty(first).shape().into())
    }

    fn elementwise(&self, domain: Domain, operands: &[Value]) -> Checked<Array> {
        let dtype = self.tile(operands[0])?.dtype;
        for &other in &operands[1..] {
            self.tile(other)?;
            self.same_dtype(operands[0], other)?;
        }
        if !domain.contains(dtype) {
            let message = match dtype.is_microscaling() {
                true => {
                    format!("`{}` can't compute with {dtype}, which has no arithmetic", self.name)
                }
                false => format!("`{}` takes {}, not {dtype}", self.name, domain.describe()),
            };
            return Err(self
                .made_at(Diagnostic::error(codes::TYPE_MISMATCH, message), operands[0])
                .with_help("convert the operands with `cast`"));
        }
        Ok(Array { dtype, shape: self.common_shape(operands)? })
    }

    fn condition(&self, condition: Value) -> Checked {
        if self.tile(condition)?.dtype == DType::Bool {
            return Ok(());
        }
        let help = "compare it with `ne`, `lt` or the like";
        Err(self.wrong_operand(condition, "the condition", "of type bool", help))
    }

    fn select(&self, condition: Value, x: Value, y: Value) -> Checked<Type> {
        self.condition(condition)?;
        let dtype = self.elementwise(Domain::Any, &[x, y])?.dtype;
        Ok(Type::Tile(Array { dtype, shape: self.common_shape(&[condition, x, y])? }))
    }

    fn splat(&self, x: Value, shape: &[u32]) -> Checked<Type> {
        let dtype = self.tile(x)?.dtype;
        self.scalar(x, "the value", dtype)?;
        self.new_tile(dtype, shape)
    }
}

/// Regions.
impl Rule<'_> {
    fn carried(&self, values: &[Value]) -> Checked<Types> {
        let help = "yield the index instead, and slice the reference with it afterwards";
        let tile = |&value: &Value| match self.kernel.ty(value) {
            ty @ Type::Tile(array) => check_dtype(array.dtype).map(|()| ty.clone()),
            _ => Err(self.wrong_operand(value, "a result", "a tile or a scalar", help)),
        };
        values.iter().map(tile).collect()
    }

    fn yields(&self, region: Region, wanted: Types, source: &str) -> Checked<Types> {
        let found = self.carried(yielded(self.kernel, region))?;
        if found == wanted {
            return Ok(wanted);
        }
        let (wanted, found) = (list(&wanted), list(&found));
        let message = format!("{source} {wanted}, but a region of `{}` yields {found}", self.name);
        Err(Diagnostic::error(codes::BAD_YIELD, message)
            .with_help(format!("make that region yield {wanted}")))
    }
}
