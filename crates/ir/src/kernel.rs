//! A kernel: its parameters, and the arenas of its values, operations and regions.

use crate::{Array, CoreKind, Inst, LaunchAxis, Literal, Op, Region, Shape, Type, Value, limits};
use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use smalti_diag::Span;
use smalti_tensor::DType;
use std::collections::BTreeMap;

/// Where a value comes from.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Definition {
    /// A scalar constant, which every region may use.
    Constant(Literal),
    /// The kernel's parameter at this position.
    Param(usize),
    RegionParam(Region),
    Result(Inst),
    /// A stand-in for something that was refused.
    Invalid,
}

/// What a kernel may do with a parameter.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Access {
    /// The caller supplies it, and the kernel only reads it.
    In,
    /// The kernel fills it. It holds nothing at the start.
    Out,
    /// The caller supplies it, and the kernel updates it.
    InOut,
    /// The kernel updates it. It is full of zeros at the start.
    Zeroed,
}

/// A row-major array in global memory. No two parameters overlap.
#[derive(Clone, Debug)]
pub struct Param {
    pub name: String,
    pub access: Access,
    pub array: Array,
    /// Whether the runtime provides it, and callers never see it. It is `Out` or `Zeroed`, comes after
    /// the callers' parameters, and may hold anything at the end.
    pub is_workspace: bool,
    pub value: Value,
    pub span: Span,
}

/// A kernel, which may be invalid until it is [verified](crate::verify).
#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: String,
    /// How many devices run the whole grid, each on arrays of its own.
    pub devices: u32,
    /// Which of a device's [barrier semaphores](Op::BarrierSemaphore) the kernel has. With one, devices enter
    /// without meeting first.
    pub collective_id: Option<u32>,
    /// Whether they do so even with none.
    pub no_entry_barrier: bool,
    pub core_kind: CoreKind,
    /// Blocks along each axis.
    pub grid: [u32; 3],
    /// Blocks of a cluster along each axis. They run at the same time, and can reach one another.
    pub cluster: [u32; 3],
    /// Each block runs the body once for each position in this shape, in row-major order.
    pub steps: Shape,
    /// The axes whose sizes are known only at run time, each with the `in` parameter of one `i32` that
    /// holds it. `grid` and `steps` have the most that it may be. A size of 0 runs nothing, and a
    /// negative one is a fault.
    pub run_time_sizes: BTreeMap<LaunchAxis, Value>,
    /// Warpgroups in a block.
    pub threads: u32,
    /// Whether a load, a gather or a window gives undefined elements past a parameter's edges, as in
    /// Pallas. Copies give zeros there either way.
    pub undefined_edges: bool,
    /// Where the kernel, or its grid, is declared.
    pub span: Span,
    params: Vec<Param>,
    body: Region,
    values: PrimaryMap<Value, ValueData>,
    insts: PrimaryMap<Inst, InstData>,
    regions: PrimaryMap<Region, RegionData>,
    constants: FxHashMap<Literal, Value>,
}

#[derive(Clone, Debug)]
struct ValueData {
    ty: Type,
    definition: Definition,
    name: Option<Box<str>>,
}

#[derive(Clone, Debug)]
struct InstData {
    op: Op,
    results: SmallVec<[Value; 1]>,
    span: Span,
}

#[derive(Clone, Debug, Default)]
struct RegionData {
    params: Vec<Value>,
    insts: Vec<Inst>,
}

/// Building. What infers types, such as [`Kernel::push`], is in `typing/infer.rs`.
impl Kernel {
    /// An empty kernel of one block and one thread.
    pub fn new(name: impl Into<String>, span: Span) -> Kernel {
        let mut regions = PrimaryMap::new();
        let body = regions.push(RegionData::default());
        Kernel {
            name: name.into(),
            devices: 1,
            collective_id: None,
            no_entry_barrier: false,
            core_kind: CoreKind::Tensor,
            grid: [1; 3],
            cluster: [1; 3],
            steps: Shape::new(),
            run_time_sizes: BTreeMap::new(),
            threads: 1,
            undefined_edges: false,
            span,
            params: Vec::new(),
            body,
            values: PrimaryMap::new(),
            insts: PrimaryMap::new(),
            regions,
            constants: FxHashMap::default(),
        }
    }

    pub(crate) fn add_param_of_type(
        &mut self,
        ty: Type,
        name: &str,
        access: Access,
        array: Array,
        span: Span,
    ) -> Value {
        let value = self.add_value(ty, Definition::Param(self.params.len()));
        self.set_name(value, name);
        let name = name.to_owned();
        self.params.push(Param { name, access, array, is_workspace: false, value, span });
        value
    }

    /// As [`Kernel::add_param`], for an array that [the runtime provides](Param::is_workspace).
    pub fn add_workspace(&mut self, name: &str, access: Access, array: Array, span: Span) -> Value {
        let value = self.add_param(name, access, array, span);
        self.params.last_mut().expect("it was just added").is_workspace = true;
        value
    }

    /// The parameters that callers see.
    pub fn visible_params(&self) -> &[Param] {
        &self.params[..self.params.iter().take_while(|param| !param.is_workspace).count()]
    }

    /// Gives an axis that the kernel already has a size.
    pub fn set_size(&mut self, axis: LaunchAxis, size: u32) {
        self.run_time_sizes.remove(&axis);
        match axis {
            LaunchAxis::Grid(axis) => self.grid[axis as usize] = size,
            LaunchAxis::Steps(axis) => self.steps[axis as usize] = size,
        }
    }

    /// Makes the size of an axis that the kernel already has whatever `param` holds.
    pub fn set_run_time_size(&mut self, axis: LaunchAxis, param: Value) {
        self.set_size(axis, limits::DIMENSION);
        self.run_time_sizes.insert(axis, param);
    }

    pub fn constant(&mut self, literal: impl Into<Literal>) -> Value {
        let literal = literal.into();
        if let Some(&value) = self.constants.get(&literal) {
            return value;
        }
        let value = self.add_value(Type::scalar(literal.dtype()), Definition::Constant(literal));
        self.constants.insert(literal, value);
        value
    }

    /// A value to go on with after an error that the front end has reported.
    pub fn invalid_value(&mut self) -> Value {
        self.add_value(Type::Invalid, Definition::Invalid)
    }

    /// An empty region, to be filled and then handed to one operation.
    pub fn add_region(&mut self) -> Region {
        self.regions.push(RegionData::default())
    }

    /// An empty body for an [`Op::For`] that carries `init`.
    pub fn add_loop_body(&mut self, init: &[Value]) -> Region {
        let carried: Vec<_> = init.iter().map(|&value| self.ty(value).clone()).collect();
        self.add_region_with(std::iter::once(Type::scalar(DType::I32)).chain(carried))
    }

    /// An empty body for an [`Op::While`] that carries `init`.
    pub fn add_while_body(&mut self, init: &[Value]) -> Region {
        let carried: Vec<_> = init.iter().map(|&value| self.ty(value).clone()).collect();
        self.add_region_with(carried)
    }

    /// An empty body for an [`Op::WarpMap`].
    pub fn add_warp_body(&mut self) -> Region {
        self.add_region_with([Type::scalar(DType::I32)])
    }

    pub(crate) fn add_region_with(&mut self, params: impl IntoIterator<Item = Type>) -> Region {
        let body = self.add_region();
        for ty in params {
            let param = self.add_value(ty, Definition::RegionParam(body));
            self.regions[body].params.push(param);
        }
        body
    }

    /// An operation that is in no region yet.
    pub(crate) fn add_inst(
        &mut self,
        op: Op,
        types: impl IntoIterator<Item = Type>,
        span: Span,
    ) -> Inst {
        let inst = self.insts.next_key();
        let results =
            types.into_iter().map(|ty| self.add_value(ty, Definition::Result(inst))).collect();
        self.insts.push(InstData { op, results, span })
    }

    /// Names a value for the text form and for messages. Names need not be unique.
    pub fn set_name(&mut self, value: Value, name: &str) {
        self.values[value].name = Some(name.into());
    }

    /// Moves the place that messages about an operation point at.
    pub fn set_span(&mut self, inst: Inst, span: Span) {
        self.insts[inst].span = span;
    }

    /// An operation, for rewriting. Its result types must stay the same.
    pub fn op_mut(&mut self, inst: Inst) -> &mut Op {
        &mut self.insts[inst].op
    }

    /// Changes a value's type, for a pass that rewrites all that it reaches.
    pub fn set_type(&mut self, value: Value, ty: Type) {
        self.values[value].ty = ty;
    }

    /// The parameters, for a front end that learns how each is used only from the body.
    pub fn params_mut(&mut self) -> &mut [Param] {
        &mut self.params
    }

    /// A region's operations, for rewriting.
    pub fn insts_mut(&mut self, region: Region) -> &mut Vec<Inst> {
        &mut self.regions[region].insts
    }

    fn add_value(&mut self, ty: Type, definition: Definition) -> Value {
        self.values.push(ValueData { ty, definition, name: None })
    }
}

/// Reading.
impl Kernel {
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// How many blocks differ only along these axes of the cluster.
    pub fn group_size(&self, axes: &[u32]) -> u32 {
        axes.iter().fold(1, |size, &axis| size.saturating_mul(self.cluster[axis as usize]))
    }

    /// The evaluator can't run such a kernel.
    pub fn has_inline_ptx(&self) -> bool {
        self.walk().any(|inst| matches!(self.op(inst), Op::Ptx { .. }))
    }

    /// The first operation that has a [`Destination`](crate::Destination), if any does. The blocks of such
    /// a kernel are a device's cores: they lie along the grid's first axis, and all run at once.
    pub fn first_remote(&self) -> Option<Inst> {
        self.walk().find(|&inst| self.op(inst).destination().is_some())
    }

    /// Whether it is for a SparseCore.
    pub fn is_sparse(&self) -> bool {
        self.core_kind != CoreKind::Tensor
    }

    /// Whether its blocks are cores that all run at once, and whose order only semaphores give.
    pub fn is_mesh(&self) -> bool {
        let reaches_out =
            |op: &Op| op.destination().is_some() || matches!(op, Op::PassedSemaphores { .. });
        self.is_sparse() || self.walk().any(|inst| reaches_out(self.op(inst)))
    }

    /// The first operation that gives the barrier semaphore.
    pub fn first_barrier_semaphore(&self) -> Option<Inst> {
        self.walk().find(|&inst| matches!(self.op(inst), Op::BarrierSemaphore))
    }

    /// Whether every device has entered the kernel before any runs its first operation.
    pub fn has_entry_barrier(&self) -> bool {
        !self.no_entry_barrier && self.collective_id.is_none()
    }

    /// How many blocks a cluster has.
    pub fn cluster_size(&self) -> u32 {
        self.group_size(&[0, 1, 2])
    }

    /// Whether the axis's size is known only at run time.
    pub fn is_run_time(&self, axis: LaunchAxis) -> bool {
        self.run_time_sizes.contains_key(&axis)
    }

    /// The most times that each block runs the body. It saturates.
    pub fn step_count(&self) -> u64 {
        self.steps.iter().fold(1, |count, &size| count.saturating_mul(size.into()))
    }

    pub fn body(&self) -> Region {
        self.body
    }

    pub fn insts(&self, region: Region) -> &[Inst] {
        &self.regions[region].insts
    }

    pub fn region_params(&self, region: Region) -> &[Value] {
        &self.regions[region].params
    }

    /// What the region's final [`Op::Yield`] or [`Op::Return`] gives, or nothing.
    pub fn yields(&self, region: Region) -> &[Value] {
        match self.insts(region).last().map(|&inst| self.op(inst)) {
            Some(Op::Yield { values } | Op::Return { values }) => values,
            _ => &[],
        }
    }

    pub fn op(&self, inst: Inst) -> &Op {
        &self.insts[inst].op
    }

    pub fn results(&self, inst: Inst) -> &[Value] {
        &self.insts[inst].results
    }

    /// The result of an operation that has one.
    pub fn result(&self, inst: Inst) -> Value {
        self.results(inst)[0]
    }

    pub fn span_of(&self, inst: Inst) -> &Span {
        &self.insts[inst].span
    }

    /// One more than the highest value's index.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value].ty
    }

    /// The elements of a value that is known to be a tile or a reference.
    pub fn array(&self, value: Value) -> &Array {
        self.ty(value).array().expect("a tile or a reference")
    }

    pub fn definition(&self, value: Value) -> Definition {
        self.values[value].definition
    }

    /// Whether `root` is a parameter that nothing can write.
    pub fn is_input(&self, root: Value) -> bool {
        matches!(self.definition(root), Definition::Param(at) if self.params()[at].access == Access::In)
    }

    /// The operation whose result `value` is.
    pub fn defining_op(&self, value: Value) -> Option<&Op> {
        match self.definition(value) {
            Definition::Result(inst) => Some(self.op(inst)),
            _ => None,
        }
    }

    /// Where a parameter or a result is made.
    pub fn defining_span(&self, value: Value) -> Option<&Span> {
        match self.definition(value) {
            Definition::Param(index) => Some(&self.params[index].span),
            Definition::Result(inst) => Some(self.span_of(inst)),
            _ => None,
        }
    }

    pub fn name_of(&self, value: Value) -> Option<&str> {
        self.values[value].name.as_deref()
    }

    pub fn literal(&self, value: Value) -> Option<Literal> {
        match self.definition(value) {
            Definition::Constant(literal) => Some(literal),
            _ => None,
        }
    }

    /// The value of an integer or bool constant.
    pub fn int_constant(&self, value: Value) -> Option<i128> {
        self.literal(value)?.as_int()
    }

    /// Every operation of the kernel in program order, each before those in its regions.
    pub fn walk(&self) -> impl Iterator<Item = Inst> {
        self.walk_region(self.body)
    }

    /// As [`Kernel::walk`], for one region.
    pub fn walk_region(&self, region: Region) -> impl Iterator<Item = Inst> {
        let (mut current, mut later) = (self.insts(region).iter(), SmallVec::<[_; 16]>::new());
        std::iter::from_fn(move || {
            loop {
                let Some(&inst) = current.next() else {
                    current = later.pop()?;
                    continue;
                };
                for &inner in self.op(inst).regions().iter().rev() {
                    later.push(std::mem::replace(&mut current, self.insts(inner).iter()));
                }
                return Some(inst);
            }
        })
    }
}
