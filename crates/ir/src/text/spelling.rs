//! How each operation is printed, between its name and its regions.

use super::lexer::quote;
use super::printer::Printer;
use crate::{
    Argument, Array, AtomicOp, Destination, DmaRange, DmaSide, Form, Op, OutOfRange, Remote,
    Sharing, Step, TmemLayout, Value, show_shape,
};

fn flag(is_set: bool, word: &str) -> String {
    if is_set { format!(" {word}") } else { String::new() }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("({})", items.into_iter().collect::<Vec<_>>().join(", "))
}

fn steps(steps: Option<&Vec<Step>>) -> String {
    steps.map_or(String::new(), |steps| {
        format!(" layout {}", list(steps.iter().map(Step::to_string)))
    })
}

fn in_tensor_memory(array: &Array, layout: TmemLayout) -> String {
    layout.word().map_or_else(|| array.to_string(), |word| format!("{array} {word}"))
}

fn form(form: &Form) -> String {
    match form {
        Form::Plain => String::new(),
        Form::Registers(layout) => format!(" layout {layout}"),
        Form::Memory(declared) => steps(Some(declared)),
    }
}

impl Printer<'_> {
    pub(super) fn arguments(&mut self, op: &Op) -> String {
        match op {
            Op::BlockIndex { axis: count }
            | Op::StepIndex { axis: count }
            | Op::WaitCopyOut { pending: count, .. }
            | Op::WaitMma { pending: count }
            | Op::SetRegisters { count } => count.to_string(),
            Op::CastOverflowing { x, dtype } => {
                format!("{} to {dtype} overflowing", self.value(*x))
            }
            Op::Cast { x, dtype } | Op::Bitcast { x, dtype } => {
                format!("{} to {dtype}", self.value(*x))
            }
            Op::Splat { x, shape: list }
            | Op::Transpose { source: x, permutation: list }
            | Op::Stride { source: x, steps: list }
            | Op::TileTranspose { x, permutation: list } => {
                format!("{} {}", self.value(*x), show_shape(list))
            }
            Op::Dma { ranges, .. } | Op::WaitDma { ranges, .. } => {
                let text = self.values(&op.operands()[..3]) + &self.ranges(ranges);
                text + &match *op {
                    Op::Dma { remote: Some(Remote { to, sent }), .. } => {
                        self.destination(to) + &self.clause("sent", Some(sent))
                    }
                    Op::WaitDma { side: DmaSide::Receiver(to), .. } => self.destination(to),
                    Op::WaitDma { side: DmaSide::Sender, .. } => " sent".to_owned(),
                    _ => String::new(),
                }
            }
            Op::IndexedDma(dma) | Op::WaitIndexedDma(dma) => {
                self.values(&op.operands()[..3])
                    + &self
                        .clause(if dma.scatters { "scatter" } else { "gather" }, Some(dma.indices))
                    + &self.ranges(dma.range.as_slice())
                    + &self.clause("ignoring", dma.ignored)
                    + &flag(dma.adds, "add")
            }
            &Op::LoadIndexed { source, ref indices, mask } => {
                let (source, indices) = (self.value(source), self.values(indices));
                format!("{source} at ({indices}){}", self.clause("if", mask))
            }
            &Op::StoreIndexed { target, ref indices, value, mask, adds } => {
                let (operands, indices) = (self.values(&[target, value]), self.values(indices));
                format!("{operands} at ({indices}){}{}", self.clause("if", mask), flag(adds, "add"))
            }
            &Op::FetchAdd { target, value, subcore } => {
                self.values(&[target, value]) + &self.clause("on subcore", Some(subcore))
            }
            &Op::Signal { semaphore, amount, to } => {
                let operands = self.values(&[semaphore, amount]);
                operands + &to.map_or(String::new(), |to| self.destination(to))
            }
            Op::Iota { shape, axis } => format!("{} axis {axis}", show_shape(shape)),
            Op::Smem { array, layout } => format!("{array}{}", steps(layout.as_ref())),
            Op::Alias { source, offset, array, layout } => {
                format!("{} at {offset} as {array}{}", self.value(*source), steps(layout.as_ref()))
            }
            Op::Accumulator { array } | Op::CoreSmem { array } => array.to_string(),
            Op::Tmem { array, layout } => in_tensor_memory(array, *layout),
            Op::TmemAlias { source, column, array, layout } => {
                format!(
                    "{} at {column} as {}",
                    self.value(*source),
                    in_tensor_memory(array, *layout)
                )
            }
            &Op::CopyToTmem { paired, .. } => self.values(&op.operands()) + &flag(paired, "paired"),
            Op::Barriers { count, arrivals } => {
                let count = count.map(|count| count.to_string());
                let arrivals = (*arrivals != 1).then(|| format!("arrivals {arrivals}"));
                count.into_iter().chain(arrivals).collect::<Vec<_>>().join(" ")
            }
            Op::Slice { source, indices } | Op::TileSlice { x: source, indices } => {
                self.slice(*source, indices)
            }
            Op::Swizzle { source, bytes } => format!("{} {bytes}", self.value(*source)),
            Op::Broadcast { x, shape, axes } => {
                format!("{} to {} axes {}", self.value(*x), show_shape(shape), show_shape(axes))
            }
            Op::Reshape { x, shape } | Op::ReshapeView { source: x, shape } => {
                format!("{} to {}", self.value(*x), show_shape(shape))
            }
            Op::Concat { parts, axis } => format!("{} axis {axis}", self.values(parts)),
            Op::Reduce { op, x, axes } => {
                format!("{} {} axes {}", op.name(), self.value(*x), show_shape(axes))
            }
            Op::Relayout { x, layout } => format!("{} to {layout}", self.value(*x)),
            &Op::Gather { source, indices, axis, out_of_range }
            | &Op::TileGather { x: source, indices, axis, out_of_range } => {
                let operands = self.values(&[source, indices]);
                let mode = match out_of_range {
                    OutOfRange::Fill(fill) => format!("fill {}", self.value(fill)),
                    OutOfRange::Clip => "clip".to_owned(),
                    OutOfRange::Promised => "promised".to_owned(),
                };
                format!("{operands} axis {axis} {mode}")
            }
            Op::Scatter { axis, .. } => format!("{} axis {axis}", self.values(&op.operands())),
            &Op::Atomic { op, target, value, .. } => {
                let (name, expected) = match op {
                    AtomicOp::Combine(op) => (op.name(), None),
                    AtomicOp::Swap => ("swap", None),
                    AtomicOp::CompareSwap(expected) => ("swap", Some(expected)),
                };
                format!(
                    "{name} {}{}",
                    self.values(&[target, value]),
                    self.clause("expecting", expected)
                )
            }
            &Op::CopyIn { source, target, barrier, rows, ref sharing, predicate, .. } => {
                let sharing = match sharing {
                    Some(Sharing { axes, partition: Some(axis), is_cut }) => {
                        format!(
                            " partition {axis} across {axes:?}{}",
                            if *is_cut { " cut" } else { "" }
                        )
                    }
                    Some(Sharing { axes, .. }) => format!(" multicast {axes:?}"),
                    None => String::new(),
                };
                let (operands, rows) =
                    (self.values(&[source, target, barrier]), self.clause("rows", rows));
                format!("{operands}{rows}{sharing}{}", self.clause("if", predicate))
            }
            &Op::CopyOut { source, target, rows, reduce, predicate, deferred } => {
                let reduce = reduce.map_or(String::new(), |op| format!(" reduce {}", op.name()));
                let (operands, rows) = (self.values(&[source, target]), self.clause("rows", rows));
                let (predicate, deferred) =
                    (self.clause("if", predicate), flag(deferred, "deferred"));
                format!("{operands}{rows}{reduce}{predicate}{deferred}")
            }
            &Op::Arrive { barrier, block } => self.value(barrier) + &self.clause("on", block),
            &Op::WaitSignal { keep, .. } => self.values(&op.operands()) + &flag(keep, "keep"),
            &Op::Dot { tf32, full, .. } => {
                self.values(&op.operands()) + &flag(tf32, "tf32") + &flag(full, "f32")
            }
            Op::DmaSemaphores { shape } | Op::Semaphores { shape } => show_shape(shape),
            &Op::Mma { accumulator, a, b, tf32, accumulate, paired, scales, metadata } => {
                let (operands, flags) = (
                    self.values(&[accumulator, a, b]),
                    flag(tf32, "tf32") + &flag(paired, "paired"),
                );
                let scales =
                    scales.map_or(String::new(), |it| format!(" scales {}", self.values(&it)));
                let metadata = self.clause("sparse", metadata);
                format!(
                    "{operands}{flags}{scales}{metadata}{}",
                    self.clause("accumulate", accumulate)
                )
            }
            &Op::CommitMma { barrier, paired } => self.value(barrier) + &flag(paired, "paired"),
            Op::Print { format, values } => values
                .iter()
                .fold(quote(format), |text, &value| format!("{text}, {}", self.value(value))),
            Op::Assert { condition, message, shown } => {
                let shown = shown.map_or(String::new(), |x| format!(", {}", self.value(x)));
                format!("{}, {}{shown}", self.value(*condition), quote(message))
            }
            Op::Promise { x, limit, message, .. } => {
                format!("{} below {limit}, {}", self.value(*x), quote(message))
            }
            Op::For { start, end, step, init, body } => {
                let params = self.kernel.region_params(*body);
                let (index, step) =
                    (self.value(params[0]), flag(*step != 1, &format!("step {step}")));
                let range = format!("{} to {}", self.value(*start), self.value(*end));
                format!("{index} = {range}{step}{}", self.carried(&params[1..], init))
            }
            Op::While { condition, init, body } => {
                self.value(*condition) + &self.carried(self.kernel.region_params(*body), init)
            }
            &Op::WarpMap { body, auto_barriers } => {
                self.values(self.kernel.region_params(body))
                    + &flag(!auto_barriers, "no_auto_barriers")
            }
            Op::Custom { arguments, results, body } => {
                let params = self.kernel.region_params(*body);
                let bind = |(&param, Argument { value, form: declared }): (&Value, &Argument)| {
                    format!("{} = {}{}", self.value(param), self.value(*value), form(declared))
                };
                let gives = list(
                    results.iter().map(|(array, declared)| format!("{array}{}", form(declared))),
                );
                list(params.iter().zip(arguments).map(bind))
                    + &flag(!results.is_empty(), &format!("gives {gives}"))
            }
            Op::Ptx { template, operands, results, version } => {
                let gives =
                    format!("gives {}", list(results.iter().map(|dtype| dtype.to_string())));
                let version = version
                    .map_or(String::new(), |(major, minor)| format!(" version {major}.{minor}"));
                format!(
                    "{} ({}){}{version}",
                    quote(template),
                    self.values(operands),
                    flag(!results.is_empty(), &gives)
                )
            }
            Op::ThreadIndex
            | Op::LaneIndex
            | Op::Unary { .. }
            | Op::Binary { .. }
            | Op::Compare { .. }
            | Op::Select { .. }
            | Op::Fma { .. }
            | Op::Window { .. }
            | Op::Peer { .. }
            | Op::Load { .. }
            | Op::LoadOverlapped { .. }
            | Op::LoadMasked { .. }
            | Op::Store { .. }
            | Op::StoreMasked { .. }
            | Op::Prefetch { .. }
            | Op::Forget { .. }
            | Op::Discard { .. }
            | Op::CommitCopies
            | Op::CommitSmem
            | Op::ArriveExpectTx { .. }
            | Op::CompleteTx { .. }
            | Op::Wait { .. }
            | Op::Poll { .. }
            | Op::DeviceIndex
            | Op::BarrierSemaphore
            | Op::PassedSemaphores { .. }
            | Op::SubcoreBarrier
            | Op::ReadSemaphore { .. }
            | Op::TryCancel { .. }
            | Op::Cancelled { .. }
            | Op::If { .. }
            | Op::Scope { .. }
            | Op::Return { .. }
            | Op::Yield { .. } => self.values(&op.operands()),
        }
    }

    fn ranges(&mut self, ranges: &[DmaRange]) -> String {
        let range = |&DmaRange { axis, from, to, count, is_padded }: &DmaRange| {
            let [from, to, count] = [from, to, count].map(|value| self.value(value));
            format!(" along {axis} from {from} to {to} count {count}{}", flag(is_padded, "padded"))
        };
        ranges.iter().map(range).collect()
    }

    fn destination(&mut self, Destination { device, core }: Destination) -> String {
        format!(" on{}{}", self.clause("device", device), self.clause("core", core))
    }

    fn clause(&mut self, keyword: &str, value: Option<Value>) -> String {
        value.map_or(String::new(), |value| format!(" {keyword} {}", self.value(value)))
    }

    fn carried(&mut self, params: &[Value], init: &[Value]) -> String {
        let carry = |(&param, &first)| format!("{} = {}", self.value(param), self.value(first));
        flag(!init.is_empty(), &format!("carry{}", list(params.iter().zip(init).map(carry))))
    }
}
