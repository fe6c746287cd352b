//! Makes a protocol as one order of steps, of which each thread runs its own. So none waits for ever,
//! unless a signal is then spoilt. It has no race, because a thread signals in a phase only once it has
//! heard, through arrivals, that the phase before was waited for.

use fastrand::Rng;
use std::collections::BTreeSet;
use std::ops::Range;

pub const INPUT_BYTES: usize = 1024;
/// The most that one step hands over.
pub const ROW_BYTES: usize = 256;

pub struct Barrier {
    pub arrivals: usize,
    /// The threads that wait for every phase.
    waiters: Vec<usize>,
    /// Each is compiled in its own way.
    signals: Signals,
    phases: usize,
    /// The steps that wait for the latest phase.
    waits: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Signals {
    Arrivals,
    WholeCopies,
    Bytes,
}

/// A part of the input, which is handed over in the shared buffer of this number.
pub type Parcel = usize;

#[derive(Clone, PartialEq)]
pub enum Action {
    Store(Parcel),
    Arrive,
    Expect(usize),
    Complete(usize),
    Copy(Parcel),
    CopyBytes(Parcel),
    /// Then each parcel goes to the next row of the output.
    Wait(Vec<Parcel>),
}

pub struct Step {
    pub thread: usize,
    /// The warp that does it alone.
    pub warp: Option<usize>,
    pub barrier: usize,
    phase: usize,
    pub action: Action,
}

pub struct Protocol {
    pub threads: usize,
    pub barriers: Vec<Barrier>,
    pub parcels: Vec<Range<usize>>,
    pub steps: Vec<Step>,
    /// Whether the compiler is kept from knowing the byte counts.
    pub hides_counts: bool,
    pub deadlocks: bool,
}

/// What is left of a phase, last step first, and the waits that its arrivals have told of.
#[derive(Default)]
struct Phase {
    left: Vec<(usize, Action)>,
    news: BTreeSet<usize>,
}

impl Protocol {
    pub fn random(seed: u64) -> Protocol {
        let random = &mut Rng::with_seed(seed);
        let threads = random.usize(1..=4);
        let barrier = |index| {
            let mut waiters: Vec<_> = (0..threads).collect();
            waiters.rotate_left(index as usize % threads);
            // A lone waiter may always signal, so the first barrier can always have another phase.
            waiters.truncate(if index == 0 { 1 } else { [1, 1, 2, 4][random.usize(..4)] });
            let signals = [Signals::Arrivals, Signals::WholeCopies].get(random.usize(..5));
            let (arrivals, signals) = (random.usize(1..=3), *signals.unwrap_or(&Signals::Bytes));
            Barrier { arrivals, waiters, signals, phases: 0, waits: Vec::new() }
        };
        let mut protocol = Protocol {
            threads,
            barriers: (0..2 + seed % 4).map(barrier).collect(),
            parcels: Vec::new(),
            steps: Vec::new(),
            hides_counts: random.bool(),
            deadlocks: false,
        };
        protocol.interleave(random.usize(3..=16), random);
        if random.u8(..10) < 3 {
            protocol.spoil(random);
        }
        protocol
    }

    fn interleave(&mut self, mut phases: usize, random: &mut Rng) {
        let mut open: Vec<_> = self.barriers.iter().map(|_| Phase::default()).collect();
        let mut heard = vec![BTreeSet::new(); self.threads];
        while phases > 0 || open.iter().any(|phase| !phase.left.is_empty()) {
            let barrier = random.usize(..open.len());
            let Some((thread, action)) = open[barrier].left.pop() else {
                let waits = &self.barriers[barrier].waits;
                let may_signal =
                    |&thread: &usize| waits.iter().all(|it| heard[thread].contains(it));
                let senders: Vec<_> = (0..self.threads).filter(may_signal).collect();
                // A phase that only its own waiter signals proves less, so it seldom gets a turn.
                let is_private = senders == self.barriers[barrier].waiters && senders.len() == 1;
                if phases > 0 && !senders.is_empty() && (!is_private || random.u8(..16) == 0) {
                    open[barrier] = self.phase(barrier, &senders, random);
                    phases -= 1;
                }
                continue;
            };
            match action {
                Action::Arrive | Action::Expect(_) => open[barrier].news.extend(&heard[thread]),
                Action::Wait(_) => {
                    heard[thread].extend(open[barrier].news.iter().chain([&self.steps.len()]));
                    self.barriers[barrier].waits.push(self.steps.len());
                }
                _ => {}
            }
            let by_warp = !matches!(action, Action::Wait(_)) && random.u8(..8) == 0;
            let (warp, phase) = (by_warp.then(|| random.usize(..4)), self.barriers[barrier].phases);
            self.steps.push(Step { thread, warp, barrier, phase, action });
        }
    }

    fn phase(&mut self, barrier: usize, senders: &[usize], random: &mut Rng) -> Phase {
        let (Barrier { arrivals, signals, .. }, first) =
            (&self.barriers[barrier], self.parcels.len());
        let (arrivals, signals) = (*arrivals, *signals);
        // The actions of one signal stay in order, in one thread.
        let mut all: Vec<Vec<Action>> = Vec::new();
        let expects = if signals == Signals::Bytes {
            random.usize(..=arrivals).max(random.usize(..2))
        } else {
            0
        };
        let mut bytes = 0;
        for _ in 0..if expects > 0 { random.usize(..=4) } else { 0 } {
            let (action, size) = if random.bool() {
                let parcel = self.parcel(random);
                (Action::CopyBytes(parcel), self.parcels[parcel].len())
            } else {
                let size =
                    [1, 16, 1000, 100_000].map(|most| random.usize(1..=most))[random.usize(..4)];
                (Action::Complete(size), size)
            };
            all.push(vec![action]);
            bytes += size;
        }
        for arrival in 0..arrivals {
            let action = if arrival < expects {
                let part = if arrival + 1 == expects { bytes } else { random.usize(..=bytes) };
                bytes -= part;
                Action::Expect(part)
            } else if signals >= Signals::WholeCopies && random.bool() {
                Action::Copy(self.parcel(random))
            } else {
                Action::Arrive
            };
            let stores = !matches!(action, Action::Copy(_)) && random.u8(..3) > 0;
            let store = stores.then(|| Action::Store(self.parcel(random)));
            // No bytes hold no phase open, so only an arrival after them keeps them in this one.
            let nothing =
                (signals == Signals::Bytes && random.u8(..4) == 0).then_some(Action::Complete(0));
            all.push(nothing.into_iter().chain(store).chain([action]).collect());
        }
        random.shuffle(&mut all);
        let mut left = Vec::new();
        for actions in all {
            let thread = senders[random.usize(..senders.len())];
            left.extend(actions.into_iter().map(|action| (thread, action)));
        }
        let (barrier, wait) =
            (&mut self.barriers[barrier], Action::Wait((first..self.parcels.len()).collect()));
        left.extend(barrier.waiters.iter().map(|&thread| (thread, wait.clone())));
        left.reverse();
        barrier.phases += 1;
        barrier.waits.clear();
        Phase { left, news: BTreeSet::new() }
    }

    /// Its alignment decides between TMA, each width of `cp.async`, and loads and stores.
    fn parcel(&mut self, random: &mut Rng) -> Parcel {
        let unit = [16, 16, 8, 4, 1][random.usize(..5)];
        let size = unit * random.usize(1..=ROW_BYTES / unit);
        let start = unit * random.usize(..=(INPUT_BYTES - size) / unit);
        self.parcels.push(start..start + size);
        self.parcels.len() - 1
    }

    /// Takes an arrival or some bytes away from one phase.
    fn spoil(&mut self, random: &mut Rng) {
        let counts = |&at: &usize| {
            !matches!(
                self.steps[at].action,
                Action::Store(_) | Action::Wait(_) | Action::Complete(0)
            )
        };
        let signals: Vec<_> = (0..self.steps.len()).filter(counts).collect();
        let at = signals[random.usize(..signals.len())];
        match &mut self.steps[at].action {
            // Without it, the bytes of the copies alone would be a mismatch of constants.
            Action::Expect(bytes) => *bytes += 1,
            Action::Complete(bytes) if *bytes > 1 => *bytes -= 1,
            _ => _ = self.steps.remove(at),
        }
        (self.deadlocks, self.hides_counts) = (true, true);
    }

    /// The parcel in each row of the output.
    pub fn rows(&self) -> impl Iterator<Item = Parcel> {
        self.steps.iter().flat_map(|step| match &step.action {
            Action::Wait(parcels) => parcels.clone(),
            _ => Vec::new(),
        })
    }

    /// It ends with a row of zeros, so that it is never empty.
    pub fn output(&self, input: &[f64]) -> Vec<f64> {
        let rows = self.rows().map(|parcel| &input[self.parcels[parcel].clone()]).chain([&[][..]]);
        rows.flat_map(|row| row.iter().copied().chain([0.0; ROW_BYTES]).take(ROW_BYTES)).collect()
    }

    /// Whether a thread completes bytes before it announces any.
    pub fn completes_early(&self) -> bool {
        let phase = |step: &Step| (step.thread, step.barrier, step.phase);
        self.steps.iter().enumerate().any(|(at, step)| {
            let mut later = self.steps[at..].iter().filter(|it| phase(it) == phase(step));
            matches!(step.action, Action::Complete(1..))
                && later.any(|it| matches!(it.action, Action::Expect(1..)))
        })
    }

    pub fn reuses_a_barrier_between_threads(&self) -> bool {
        let is_outsider = |step: &Step| self.barriers[step.barrier].waiters != [step.thread];
        self.steps.iter().any(|step| step.phase > 1 && is_outsider(step))
    }
}
