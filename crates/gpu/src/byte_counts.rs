//! Finds barriers whose bytes can't add up, where all the counts are constants.
//!
//! Over a whole run, what a barrier is told to expect must equal what completes. Code under a loop
//! or a condition that isn't known here may run any number of times, so each such place is summed
//! on its own, and there is an error only if no mix of them can cancel out. A last phase that
//! nothing follows may expect bytes that never come.

use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::{Facts, View};
use smalti_ir::{Completion, EntitySet, Inst, Kernel, Op, Region, Value};

/// One operation in one thread.
struct Signal {
    inst: Inst,
    root: Value,
    index: Option<i64>,
    /// Positive to expect, and negative to complete.
    bytes: i64,
    /// How many times it runs for each time that `place` does.
    times: i128,
    /// The innermost region that may run any number of times, and the thread.
    place: Option<(Region, u32)>,
    barrier: Value,
    /// Whether the thread goes on to wait for the barrier, or to complete bytes on it.
    is_followed: bool,
}

impl Signal {
    /// The most bytes that it may leave expected in last phases.
    fn left_over(&self, kernel: &Kernel) -> i128 {
        match kernel.defining_op(self.root) {
            Some(&Op::Barriers { count, arrivals }) if self.bytes > 0 && !self.is_followed => {
                let barriers = count.filter(|_| self.index.is_none()).unwrap_or(1);
                i128::from(self.bytes) * i128::from(arrivals) * i128::from(barriers)
            }
            _ => 0,
        }
    }
}

pub(crate) fn check(kernel: &Kernel) -> Result<(), Diagnostic> {
    let counts_bytes = |inst| {
        matches!(
            kernel.op(inst),
            Op::ArriveExpectTx { .. }
                | Op::CompleteTx { .. }
                | Op::CopyIn { completion: Completion::Bytes, .. }
        )
    };
    if !kernel.walk().any(counts_bytes) {
        return Ok(());
    }
    let (mut signals, mut unknown) = (Vec::new(), EntitySet::new());
    for thread in 0..kernel.threads {
        let facts = Facts::of_thread(kernel, thread);
        Walk {
            kernel,
            facts,
            thread,
            signals: &mut signals,
            open: Vec::new(),
            unknown: &mut unknown,
        }
        .region(kernel.body(), 1, None);
    }
    signals.retain(|signal| !unknown.contains(signal.root));
    let mut indexed_at_run_time = EntitySet::new();
    indexed_at_run_time.extend(signals.iter().filter(|s| s.index.is_none()).map(|s| s.root));
    let barrier = |s: &Signal| (s.root, s.index.filter(|_| !indexed_at_run_time.contains(s.root)));
    signals.sort_by_key(barrier);
    signals
        .chunk_by(|a, b| barrier(a) == barrier(b))
        .try_for_each(|signals| balance(kernel, signals))
}

fn balance(kernel: &Kernel, signals: &[Signal]) -> Result<(), Diagnostic> {
    let mut sums: FxHashMap<_, [i128; 2]> = FxHashMap::default();
    for signal in signals {
        let sum = &mut sums.entry(signal.place).or_default()[usize::from(signal.bytes < 0)];
        *sum += signal.times * i128::from(signal.bytes.abs());
    }
    let has = |order| sums.values().any(|[expected, completed]| expected.cmp(completed) == order);
    if has(std::cmp::Ordering::Less) == has(std::cmp::Ordering::Greater) {
        return Ok(());
    }
    let surplus: i128 = sums.values().map(|[expected, completed]| expected - completed).sum();
    if (0..=signals.iter().map(|signal| signal.left_over(kernel)).sum()).contains(&surplus) {
        return Ok(());
    }
    let first = signals.iter().find(|signal| sums[&signal.place][0] != sums[&signal.place][1]);
    let first = first.expect("some sum is unbalanced");
    let [expected, completed] = sums[&first.place];
    let message = format!("a barrier is told to expect {expected} bytes, and {completed} complete");
    let mut error = Diagnostic::error(codes::BYTE_COUNT_MISMATCH, message);
    let mut shown = EntitySet::new();
    let here =
        signals.iter().filter(|signal| signal.place == first.place && shown.insert(signal.inst));
    for Signal { inst, bytes, times, .. } in here.take(8) {
        let verb = if *bytes < 0 { "completes" } else { "expects" };
        let repeats = if *times > 1 { format!(", {times} times") } else { String::new() };
        error = error.with_label(
            kernel.span_of(*inst).clone(),
            format!("this {verb} {}{repeats}", bytes.abs()),
        );
    }
    Err(error.with_help("announce the full size of each `copy_async_tx`, masked elements included, or use `copy_async`, which counts for itself"))
}

struct Walk<'a> {
    kernel: &'a Kernel,
    facts: Facts,
    thread: u32,
    signals: &'a mut Vec<Signal>,
    /// The positions of this thread's signals that nothing has followed yet.
    open: Vec<usize>,
    /// Arrays of barriers with a count that isn't known.
    unknown: &'a mut EntitySet<Value>,
}

impl Walk<'_> {
    /// More repeats than this are as good as unknown, and can't overflow a sum.
    const MOST_TIMES: i128 = 1 << 40;

    fn region(&mut self, region: Region, times: i128, place: Option<(Region, u32)>) {
        let kernel = self.kernel;
        for &inst in kernel.insts(region) {
            let constant = |value| self.facts.get(kernel, value).constant();
            let (barrier, bytes) = match *kernel.op(inst) {
                Op::ArriveExpectTx { barrier, bytes } => (barrier, constant(bytes)),
                Op::Wait { barrier } => (barrier, Some(0)),
                Op::CompleteTx { barrier, bytes } => (barrier, constant(bytes).map(|bytes| -bytes)),
                Op::CopyIn {
                    barrier,
                    target,
                    completion: Completion::Bytes,
                    ref sharing,
                    predicate,
                    ..
                } => {
                    let is_plain = predicate.is_none()
                        && sharing.as_ref().is_none_or(|it| it.partition.is_none());
                    (barrier, is_plain.then(|| -(kernel.array(target).bytes().min(1 << 40) as i64)))
                }
                Op::Ptx { ref operands, .. } => {
                    self.unknown.extend(
                        operands.iter().map(|&it| smalti_ir::analysis::root_of(kernel, it)),
                    );
                    continue;
                }
                ref op => {
                    for (position, inner) in op.regions().into_iter().enumerate() {
                        match self.rounds(op, position).map(|rounds| times * i128::from(rounds)) {
                            Some(0) => {}
                            Some(times @ ..Walk::MOST_TIMES) => self.region(inner, times, place),
                            _ => self.region(inner, 1, Some((inner, self.thread))),
                        }
                    }
                    continue;
                }
            };
            let view = View::of(kernel, barrier);
            let index = if view.origin.is_empty() {
                Some(0)
            } else {
                view.start(kernel, &self.facts, 0).constant()
            };
            if !matches!(kernel.op(inst), Op::ArriveExpectTx { .. }) {
                self.follow(barrier, view.root, index);
            }
            match bytes {
                Some(0) => {}
                Some(bytes) => {
                    let (root, is_followed) = (view.root, false);
                    self.open.push(self.signals.len());
                    self.signals.push(Signal {
                        inst,
                        root,
                        index,
                        bytes,
                        times,
                        place,
                        barrier,
                        is_followed,
                    })
                }
                None => _ = self.unknown.insert(view.root),
            }
        }
    }

    fn follow(&mut self, barrier: Value, root: Value, index: Option<i64>) {
        self.open.retain(|&at| {
            let signal = &mut self.signals[at];
            signal.is_followed = signal.barrier == barrier
                || index.is_some() && (signal.root, signal.index) == (root, index);
            !signal.is_followed
        });
    }

    /// How many times the operation runs its region at this position.
    fn rounds(&self, op: &Op, position: usize) -> Option<u64> {
        let constant = |value| self.facts.get(self.kernel, value).constant();
        match *op {
            Op::For { start, end, step, .. } => {
                Some(((constant(end)? - constant(start)?).max(0) as u64).div_ceil(step.into()))
            }
            Op::If { condition, .. } => {
                Some(u64::from((constant(condition)? == 0) == (position == 1)))
            }
            Op::Scope { .. } => Some(1),
            Op::WarpMap { .. } => Some(4),
            _ => None,
        }
    }
}
