//! Random chains of views, against a model that moves the elements themselves.

use crate::{evaluate, parse_text, simplified};
use fastrand::Rng;
use smalti_diag::codes;
use smalti_ir::analysis::View;
use smalti_ir::{Op, show_shape};

const CHAINS: u64 = 5000;
/// Run-time starts are loaded from an array that holds these.
const STARTS: std::ops::Range<i64> = -2..14;

/// A view, as the position in the root of each of its elements.
struct Model {
    shape: Vec<u32>,
    /// For each axis, whether a slice may leave it.
    masked: Vec<bool>,
    /// Which axis each is of the root, or of the last reshape, and how many that has.
    axes: (Vec<usize>, usize),
    elements: Vec<Option<usize>>,
    has_faulted: bool,
}

impl Model {
    /// Moves to `shape`, in which the element at some coordinates was at `source` of them.
    fn rearrange(&mut self, shape: Vec<u32>, source: impl Fn(&[i64]) -> Vec<i64>) {
        let mut all = vec![vec![]];
        for &size in &shape {
            let longer =
                |outer: Vec<i64>| (0..size.into()).map(move |i| [&outer[..], &[i]].concat());
            all = all.into_iter().flat_map(longer).collect();
        }
        let fetch = |at: &Vec<i64>| {
            let position = source(at).into_iter().zip(&self.shape).try_fold(0, |at, (i, &size)| {
                (0..size.into()).contains(&i).then(|| at * size as usize + i as usize)
            });
            self.elements[position?]
        };
        (self.elements, self.shape) = (all.iter().map(fetch).collect(), shape);
    }

    fn transpose(&mut self, random: &mut Rng) -> String {
        let mut order: Vec<_> = (0..self.shape.len()).collect();
        random.shuffle(&mut order);
        self.masked = order.iter().map(|&axis| self.masked[axis]).collect();
        self.axes.0 = order.iter().map(|&axis| self.axes.0[axis]).collect();
        self.rearrange(order.iter().map(|&axis| self.shape[axis]).collect(), |at| {
            (0..at.len()).map(|axis| at[order.iter().position(|&a| a == axis).unwrap()]).collect()
        });
        format!("{order:?}")
    }

    fn stride(&mut self, random: &mut Rng) -> String {
        let steps: Vec<_> = self.shape.iter().map(|_| random.u32(1..4)).collect();
        self.masked.fill(false);
        let shape = self.shape.iter().zip(&steps).map(|(size, &step)| size.div_ceil(step));
        self.rearrange(shape.collect(), |at| {
            at.iter().zip(&steps).map(|(i, &step)| i * i64::from(step)).collect()
        });
        format!("{steps:?}")
    }

    fn reshape(&mut self, random: &mut Rng) -> String {
        let is_whole = self.masked.iter().all(|&masked| masked)
            && self.axes.0.iter().copied().eq(0..self.axes.1);
        let (mut left, rank) = (self.elements.len() as u32, random.usize(1..4));
        self.shape.clear();
        for _ in 1..rank {
            let divisors: Vec<_> = (1..=left).filter(|size| left % size == 0).collect();
            let size = random.choice(divisors).unwrap();
            self.shape.push(size);
            left /= size;
        }
        self.shape.push(left);
        (self.masked, self.axes) = (vec![is_whole; rank], ((0..rank).collect(), rank));
        show_shape(&self.shape)
    }

    fn slice(&mut self, random: &mut Rng) -> String {
        let (mut cuts, mut masked, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        for (&extent, &is_masked) in self.shape.iter().zip(&self.masked) {
            let slack = if is_masked || random.u8(..12) == 0 { 2 } else { 0 };
            let (is_kept, is_whole) = (random.u8(..5) > 0, random.u8(..3) == 0);
            let size = if is_whole { extent } else { random.u32(1..=extent + slack) };
            let size = if is_kept { size.min(9) } else { 1 };
            let (last_fit, slack) = (i64::from(extent) - i64::from(size), i64::from(slack));
            let start = if is_whole { 0 } else { random.i64(-slack..=last_fit + slack) };
            self.has_faulted |= !is_masked && !(0..=last_fit).contains(&start);

            // The verifier takes a run-time start to narrow its axis, whatever it turns out to be.
            let is_whole = start == 0 && size == extent;
            let is_constant = is_whole || !STARTS.contains(&start) || random.bool();
            let text =
                if is_constant { start.to_string() } else { format!("%s{}", start - STARTS.start) };
            parts.push(if is_kept { format!("{text} +: {size}") } else { text });
            masked.extend(is_kept.then_some(is_masked && is_whole));
            cuts.push((start, is_kept.then_some(size)));
        }
        self.masked = masked;
        let kept = self.axes.0.iter().zip(&cuts).filter(|(_, (_, size))| size.is_some());
        self.axes.0 = kept.map(|(&axis, _)| axis).collect();
        self.rearrange(cuts.iter().filter_map(|&(_, size)| size).collect(), |at| {
            let mut at = at.iter();
            cuts.iter()
                .map(|(start, size)| start + size.map_or(0, |_| *at.next().unwrap()))
                .collect()
        });
        format!("[{}]", parts.join(", "))
    }
}

/// A kernel that reads a view into `seen` and then fills it with -1, and the view's model.
fn chain(random: &mut Rng) -> (String, usize, Model) {
    let shape: Vec<_> = (0..random.u8(1..5)).map(|_| random.u32(1..6)).collect();
    let (root, count) = (show_shape(&shape), shape.iter().product::<u32>() as usize);
    let is_param = random.bool();
    let (masked, elements) = (vec![is_param; shape.len()], (0..count).map(Some).collect());
    let axes = ((0..shape.len()).collect(), shape.len());
    let mut model = Model { shape, masked, axes, elements, has_faulted: false };

    let starts = STARTS.count();
    let mut body: String = (0..starts).map(|n| format!("%s{n} = load %starts[{n}]\n")).collect();
    body += &format!("%shared = smem i32{root}\n%all = load %a\nstore %shared, %all\n");
    let first = if is_param { "%a" } else { "%shared" };
    let mut view = first.to_owned();
    for link in 0..random.u8(1..6) {
        body += &match random.u8(..6) {
            1 => format!("%v{link} = stride {view} {}\n", model.stride(random)),
            2 => format!("%v{link} = reshape {view} to {}\n", model.reshape(random)),
            0 => format!("%v{link} = transpose {view} {}\n", model.transpose(random)),
            _ => format!("%v{link} = slice {view}{}\n", model.slice(random)),
        };
        view = format!("%v{link}");
    }
    let seen = show_shape(&model.shape);
    let text = format!(
        "kernel k(in starts: i32[{starts}], inout a: i32{root}, out seen: i32{seen}) {{
         {body}%x = load {view}\nstore %seen, %x\nstore {view}, -1
         %after = load {first}\nstore %a, %after\n}}"
    );
    (text, count, model)
}

#[test]
fn views_follow_the_model_before_and_after_simplifying() {
    let starts: Vec<_> = STARTS.map(|start| start as f64).collect();
    let (mut faults, mut refused) = (0, 0);
    for seed in 0..CHAINS {
        let (text, count, model) = chain(&mut Rng::with_seed(seed));
        let mut root: Vec<_> = (1..=count).map(|n| n as f64).collect();
        let outcome = parse_text(&text).and_then(|kernel| evaluate(&kernel, &[&starts, &root]));
        if outcome.as_ref().is_err_and(|error| error.code() == codes::UNSUPPORTED_VIEW) {
            refused += 1;
            continue;
        }
        if model.has_faulted {
            let code = outcome.expect_err(&text).code();
            assert!([codes::SLICE_OUT_OF_BOUNDS, codes::EVAL_OUT_OF_BOUNDS].contains(&code));
            faults += 1;
            continue;
        }
        let simple = simplified(&parse_text(&text).unwrap());
        let simple_outcome = evaluate(&simple, &[&starts, &root]);
        let seen = model.elements.iter().map(|at| at.map_or(0.0, |at| root[at])).collect();
        model.elements.iter().flatten().for_each(|&at| root[at] = -1.0);
        let wanted = [starts.clone(), root, seen];
        assert_eq!(outcome.unwrap(), wanted, "{text}");
        assert_eq!(simple_outcome.unwrap(), wanted, "{text}");

        for inst in simple.walk() {
            let Op::Load { source } = *simple.op(inst) else { continue };
            let view = View::of(&simple, source);
            let shape: Vec<_> = view.axes.iter().map(|axis| axis.size).collect();
            assert_eq!(shape, simple.ty(source).shape(), "{text}");
        }
    }
    assert!(refused < CHAINS / 4, "{refused} chains can't be reshaped");
    assert!((CHAINS / 50..CHAINS / 2).contains(&faults), "{faults} chains left their source");
}
