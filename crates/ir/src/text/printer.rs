//! Prints a kernel in the text form. `spelling.rs` has each operation's line.

use super::header::access_keyword;
use super::lexer::quote;
use super::names::own_name;
use super::{VERSION, literal};
use crate::{
    Definition, EntitySet, Index, Inst, Kernel, LaunchAxis, Op, Region, SecondaryMap, Value,
    show_shape,
};
use rustc_hash::FxHashMap;
use smalti_diag::Span;

/// A header wider than this gets a line for each parameter.
const WIDTH: usize = 100;

type Notes<'a> = &'a dyn Fn(Inst) -> Vec<String>;

pub(super) fn print(kernel: &Kernel, with_locations: bool, notes: Notes) -> String {
    let mut printer = Printer {
        kernel,
        notes,
        with_locations,
        inlined: inlined_slices(kernel, with_locations),
        names: SecondaryMap::new(),
        suffixes: FxHashMap::default(),
        unnamed: 0,
        text: format!("smalti {VERSION}\n"),
    };
    printer.header();
    printer.region(kernel.body(), 0);
    printer.text += &printer.location(&kernel.span);
    printer.text + "\n"
}

/// The slices that are written inside their user: those with no name and one use, as a reference
/// or a barrier in the same region.
fn inlined_slices(kernel: &Kernel, with_locations: bool) -> EntitySet<Value> {
    let mut uses = SecondaryMap::<Value, u32>::new();
    for operand in kernel.walk().flat_map(|inst| kernel.op(inst).operands()) {
        uses[operand] += 1;
    }
    let mut inlined = EntitySet::new();
    let regions = kernel.walk().flat_map(|inst| kernel.op(inst).regions());
    for region in regions.chain([kernel.body()]) {
        let mut candidates = FxHashMap::<Value, &Span>::default();
        for &inst in kernel.insts(region) {
            let (op, span) = (kernel.op(inst), kernel.span_of(inst));
            let same_line =
                |other: &&Span| (other.file(), other.line()) == (span.file(), span.line());
            inlined.extend(op.operands().into_iter().take(reference_operands(op)).filter(
                |value| {
                    candidates.get(value).is_some_and(|made| !with_locations || same_line(made))
                },
            ));
            if let (Op::Slice { .. }, &[slice]) = (op, kernel.results(inst))
                && uses[slice] == 1
                && own_name(kernel, slice).is_none()
            {
                candidates.insert(slice, span);
            }
        }
    }
    inlined
}

/// How many of the first operands are printed with their slices.
fn reference_operands(op: &Op) -> usize {
    match op {
        Op::CopyIn { .. } | Op::Mma { .. } | Op::Dma { .. } | Op::WaitDma { .. } => 3,
        Op::CopyOut { .. } | Op::CopyToTmem { .. } | Op::TryCancel { .. } => 2,
        Op::ReshapeView { .. }
        | Op::Stride { .. }
        | Op::Swizzle { .. }
        | Op::Peer { .. }
        | Op::Window { .. } => 1,
        Op::Gather { .. } | Op::Scatter { .. } | Op::Atomic { .. } | Op::Prefetch { .. } => 1,
        Op::Signal { .. } | Op::WaitSignal { .. } | Op::CommitMma { .. } | Op::Cancelled { .. } => {
            1
        }
        Op::ReadSemaphore { .. } | Op::FetchAdd { .. } => 1,
        Op::LoadIndexed { .. } | Op::StoreIndexed { .. } => 1,
        Op::IndexedDma(_) | Op::WaitIndexedDma(_) => 3,
        Op::Transpose { .. } | Op::Load { .. } | Op::Store { .. } | Op::Wait { .. } => 1,
        Op::Arrive { .. } | Op::ArriveExpectTx { .. } | Op::CompleteTx { .. } | Op::Poll { .. } => {
            1
        }
        _ => 0,
    }
}

pub(super) struct Printer<'a> {
    pub kernel: &'a Kernel,
    with_locations: bool,
    notes: Notes<'a>,
    inlined: EntitySet<Value>,
    names: SecondaryMap<Value, Option<String>>,
    /// Every name in use, with the last suffix that was tried on it.
    suffixes: FxHashMap<String, u32>,
    unnamed: u32,
    text: String,
}

impl Printer<'_> {
    fn header(&mut self) {
        let kernel = self.kernel;
        let mut params = Vec::new();
        for param in kernel.params() {
            self.names[param.value] = Some(format!("%{}", param.name));
            self.suffixes.insert(param.name.clone(), 0);
            let (access, location) = (access_keyword(param.access), self.location(&param.span));
            let kind = if param.is_workspace { "workspace " } else { "" };
            params.push(format!("{kind}{access} {}: {}{location}", param.name, param.array));
        }
        let mut settings = String::new();
        if kernel.devices != 1 {
            settings += &format!(" devices {}", kernel.devices);
        }
        settings.extend(kernel.collective_id.map(|id| format!(" collective_id {id}")));
        if kernel.no_entry_barrier {
            settings += " no_entry_barrier";
        }
        settings.extend(kernel.core_kind.word().map(|word| format!(" {word}")));
        let rank =
            |blocks: [u32; 3]| blocks.iter().rposition(|&size| size != 1).map(|last| last + 1);
        if let Some(rank) = rank(kernel.grid) {
            settings += &format!(" grid {}", self.sizes(&kernel.grid[..rank], LaunchAxis::Grid));
        }
        if let Some(rank) = rank(kernel.cluster) {
            settings += &format!(" cluster {}", show_shape(&kernel.cluster[..rank]));
        }
        if !kernel.steps.is_empty() {
            settings += &format!(" steps {}", self.sizes(&kernel.steps, LaunchAxis::Steps));
        }
        if kernel.threads != 1 {
            settings += &format!(" threads {}", kernel.threads);
        }
        if kernel.undefined_edges {
            settings += " undefined_edges";
        }
        let header = |params: String| format!("kernel {}({params}){settings}", kernel.name);
        let mut line = header(params.join(", "));
        if line.len() > WIDTH && !params.is_empty() {
            line = header(format!("\n  {},\n", params.join(",\n  ")));
        }
        self.text += &line;
    }

    fn sizes(&mut self, sizes: &[u32], axis: fn(u32) -> LaunchAxis) -> String {
        let show = |(at, size): (u32, &u32)| match self.kernel.run_time_sizes.get(&axis(at)) {
            Some(&param) => self.value(param),
            None => size.to_string(),
        };
        format!("[{}]", (0..).zip(sizes).map(show).collect::<Vec<_>>().join(", "))
    }

    fn location(&self, span: &Span) -> String {
        if !self.with_locations {
            return String::new();
        }
        format!(" @ {}:{}", quote(span.file()), span.line())
    }

    fn region(&mut self, region: Region, depth: usize) {
        self.text += " {\n";
        for &inst in self.kernel.insts(region) {
            if !self.kernel.results(inst).iter().any(|&result| self.inlined.contains(result)) {
                self.statement(inst, depth + 1);
            }
        }
        self.text += &format!("{}}}", "  ".repeat(depth));
    }

    fn statement(&mut self, inst: Inst, depth: usize) {
        let (kernel, op) = (self.kernel, self.kernel.op(inst));
        let indent = "  ".repeat(depth);
        self.text.extend((self.notes)(inst).iter().map(|note| format!("{indent}// {note}\n")));
        self.text += &indent;
        if !kernel.results(inst).is_empty() {
            let results = self.values(kernel.results(inst));
            self.text += &format!("{results} = ");
        }
        let arguments = self.arguments(op);
        self.text += format!("{} {arguments}", op.name()).trim_end();
        match *op {
            Op::If { then, otherwise, .. } => {
                self.region(then, depth);
                if !kernel.insts(otherwise).is_empty() {
                    self.text += " else";
                    self.region(otherwise, depth);
                }
            }
            _ => op.regions().into_iter().for_each(|body| self.region(body, depth)),
        }
        self.text += &self.location(kernel.span_of(inst));
        self.text += "\n";
    }

    pub(super) fn slice(&mut self, source: Value, indices: &[Index]) -> String {
        let (kernel, name) = (self.kernel, self.value(source));
        let shape = kernel.ty(source).shape();
        let show = |(axis, &index): (usize, &Index)| match index {
            Index::At(position) => self.value(position),
            Index::Range { start, size }
                if kernel.literal(start) == Some(0.into()) && shape.get(axis) == Some(&size) =>
            {
                ":".to_owned()
            }
            Index::Range { start, size } => format!("{} +: {size}", self.value(start)),
        };
        let mut parts: Vec<_> = indices.iter().enumerate().map(show).collect();
        parts.truncate(parts.iter().rposition(|part| part != ":").unwrap_or(0) + 1);
        format!("{name}[{}]", parts.join(", "))
    }

    pub(super) fn values(&mut self, values: &[Value]) -> String {
        values.iter().map(|&value| self.value(value)).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn value(&mut self, value: Value) -> String {
        let kernel = self.kernel;
        match (kernel.definition(value), kernel.defining_op(value)) {
            (Definition::Constant(constant), _) => literal::show(constant),
            (_, Some(Op::Slice { source, indices })) if self.inlined.contains(value) => {
                self.slice(*source, indices)
            }
            _ => {
                let name = self.names[value].take().unwrap_or_else(|| self.new_name(value));
                self.names[value].insert(name).clone()
            }
        }
    }

    fn new_name(&mut self, value: Value) -> String {
        let Some(name) = own_name(self.kernel, value) else {
            self.unnamed += 1;
            return format!("%{}", self.unnamed - 1);
        };
        let base = name.replace(|c: char| !c.is_alphanumeric(), "_");
        let mut name = base.clone();
        while self.suffixes.contains_key(&name) {
            let suffix = self.suffixes.entry(base.clone()).or_default();
            *suffix += 1;
            name = format!("{base}_{suffix}");
        }
        self.suffixes.insert(name.clone(), 0);
        format!("%{name}")
    }
}
