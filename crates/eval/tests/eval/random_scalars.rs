//! Random integer programs with loops and branches. What the analyses claim must hold of every
//! value that the evaluator sees, and simplifying must not change the results.

use crate::{buffers, options, parse_text, simplified, slices};
use fastrand::Rng;
use smalti_diag::{Result, codes};
use smalti_ir::analysis::{Facts, Reach};
use smalti_ir::text::print;
use smalti_ir::{BinaryOp, CompareOp, Definition, Literal, Verified};
use smalti_tensor::DType::{self, Bool, I8, I16, I32, I64, U8, U32};

const PROGRAMS: u64 = 2000;
const INPUTS: usize = 4;

#[test]
fn facts_hold_and_simplifying_keeps_results() {
    let mut finished = 0;
    for seed in 0..PROGRAMS {
        let mut writer = Writer { random: Rng::with_seed(seed), ..Writer::default() };
        let kernel = parse_text(&writer.kernel()).unwrap();
        let simple = simplified(&kernel);
        let inputs = [(); INPUTS].map(|()| writer.number(I32) as f64);
        match run_checking_facts(&kernel, &inputs) {
            Ok(wanted) => {
                let got = run_checking_facts(&simple, &inputs).ok();
                assert!(got == Some(wanted), "{inputs:?}\n{}\n{}", print(&kernel), print(&simple));
                finished += 1;
            }
            Err(error) => {
                assert!(
                    [codes::EVAL_DIVISION, codes::EVAL_LIMIT].contains(&error.code()),
                    "{error}"
                );
            }
        }
    }
    assert!(finished > PROGRAMS * 3 / 4, "only {finished} programs ran to their end");
}

fn run_checking_facts(kernel: &Verified, inputs: &[f64]) -> Result<Vec<Vec<u8>>> {
    let (facts, reach) = (Facts::of(kernel), Reach::of(kernel));
    let of_thread: Vec<_> = (0..kernel.threads).map(|t| Facts::of_thread(kernel, t)).collect();
    let mut buffers = buffers(kernel, &[inputs]);
    smalti_eval::trace(kernel, &mut slices(&mut buffers), &options(), &mut |seen| {
        let name = kernel.name_of(seen.value);
        // Nothing is claimed of a quotient that doesn't exist.
        let Some(bits) = seen.first else { return };
        let number = Literal::new(kernel.array(seen.value).dtype, bits).as_int().unwrap();
        for facts in [&facts, &of_thread[seen.thread as usize]] {
            let fact = facts.get(kernel, seen.value);
            let holds = (fact.min.into()..=fact.max.into()).contains(&number)
                && number.unsigned_abs().is_multiple_of(fact.divisor.into());
            assert!(holds, "{name:?} is {number}, not {fact:?}, in\n{}", print(kernel));
        }
        if let Definition::Result(inst) = kernel.definition(seen.value) {
            let is_reached = reach.threads(inst).iter().any(|thread| thread == seen.thread);
            assert!(is_reached, "thread {} reaches {name:?} in\n{}", seen.thread, print(kernel));
        }
    })?;
    Ok(buffers)
}

#[derive(Default)]
struct Writer {
    random: Rng,
    text: String,
    visible: Vec<(String, DType)>,
    names: u32,
}

impl Writer {
    fn kernel(&mut self) -> String {
        let (blocks, threads) = (self.random.u32(1..6), self.random.u32(1..4));
        self.text = format!(
            "kernel k(in a: i32[{INPUTS}], inout hash: i64) grid [{blocks}] threads {threads} {{\n"
        );
        self.define(I32, "block_index 0".to_owned());
        self.define(I32, "thread_index".to_owned());
        self.statements(25, 3);
        std::mem::take(&mut self.text) + "}"
    }

    /// Mostly small numbers, powers of two and the type's edges, where ranges go wrong.
    fn number(&mut self, dtype: DType) -> i128 {
        let raw = match self.random.u8(..10) {
            0..5 => self.random.i64(-2..9),
            5 => self.random.i64(-4..12) * 12,
            6 | 7 => 1 << self.random.u32(..dtype.bits()),
            8 => (1i64 << (dtype.bits() - 1)).wrapping_add(self.random.i64(-3..3)),
            _ => self.random.i64(..),
        };
        Literal::new(dtype, raw as u64).as_int().unwrap()
    }

    fn constant(&mut self, dtype: DType) -> String {
        match dtype {
            Bool => self.random.bool().to_string(),
            _ => format!("{}:{dtype}", self.number(dtype)),
        }
    }

    fn dtype(&mut self) -> DType {
        self.random.choice([I32, I32, I32, I32, I32, U32, I8, U8, I16, I64, Bool]).unwrap()
    }

    /// A recent value of the type, if there is one.
    fn value(&mut self, dtype: DType) -> String {
        let recent = self.visible.iter().rev().filter(|(_, other)| *other == dtype).take(5);
        let recent: Vec<_> = recent.map(|(name, _)| name.clone()).collect();
        self.random.choice(recent).unwrap_or_else(|| self.constant(dtype))
    }

    fn operand(&mut self, dtype: DType) -> String {
        if self.random.bool() { self.value(dtype) } else { self.constant(dtype) }
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("%v{}", self.names)
    }

    fn define(&mut self, dtype: DType, operation: String) -> String {
        let name = self.name();
        self.text += &format!("{name} = {operation}\n");
        self.visible.push((name.clone(), dtype));
        name
    }

    fn statements(&mut self, count: u32, depth: u32) {
        for _ in 0..count {
            match self.random.u8(..12) {
                0 | 1 if depth > 0 => self.branch(depth - 1),
                2 if depth > 0 => self.repeat(depth - 1),
                _ => self.arithmetic(),
            }
            if self.random.bool() {
                self.record();
            }
        }
    }

    /// Mixes the latest value into the output.
    fn record(&mut self) {
        let ((value, _), name) = (self.visible.last().unwrap().clone(), self.name());
        self.text += &format!(
            "{name}a = load %hash\n{name}b = mul {name}a, 1000003\n{name}c = cast {value} to i64
             {name}d = add {name}b, {name}c\nstore %hash, {name}d\n"
        );
    }

    fn arithmetic(&mut self) {
        let dtype = self.dtype();
        let (x, y) = (self.value(dtype), self.operand(dtype));
        let operation = match self.random.u8(..12) {
            0 if dtype == I32 => format!("load %a[{}]", self.random.usize(..INPUTS)),
            0 | 1 => {
                let from = self.dtype();
                format!("cast {} to {dtype}", self.value(from))
            }
            2 => format!("select {}, {x}, {y}", self.condition(1)),
            _ if dtype == Bool => return drop(self.condition(2)),
            3 => format!(
                "{} {x}",
                self.random.choice(["neg", "abs", "not", "sign", "popcount", "clz"]).unwrap()
            ),
            _ => match self.random.choice(BinaryOp::ALL).unwrap().name() {
                op @ ("div" | "rem") if self.random.u8(..10) > 0 => {
                    format!("{op} {x}, {}", self.define(dtype, format!("max {y}, 1")))
                }
                "copysign" | "pow" | "atan2" => format!("add {x}, {y}"),
                op if self.random.u8(..4) == 0 => format!("{op} {y}, {x}"),
                op => format!("{op} {x}, {y}"),
            },
        };
        self.define(dtype, operation);
    }

    fn condition(&mut self, depth: u32) -> String {
        let operation = match (self.random.u8(..6), self.dtype()) {
            (0, _) if depth > 0 => format!("not {}", self.condition(depth - 1)),
            (1 | 2, _) if depth > 0 => {
                let op = self.random.choice(["and", "or", "xor"]).unwrap();
                format!("{op} {}, {}", self.condition(depth - 1), self.condition(depth - 1))
            }
            (_, Bool) => {
                let op = self.random.choice(["eq", "ne", "and"]).unwrap();
                format!("{op} {}, {}", self.value(Bool), self.operand(Bool))
            }
            (_, dtype) => {
                let op = self.random.choice(CompareOp::ALL).unwrap().name();
                format!("{op} {}, {}", self.value(dtype), self.operand(dtype))
            }
        };
        self.define(Bool, operation)
    }

    fn branch(&mut self, depth: u32) {
        let (condition, dtype, result) = (self.condition(2), self.dtype(), self.name());
        for header in [format!("{result} = if {condition}"), "else".to_owned()] {
            let outer = self.visible.len();
            self.text += &format!("{header} {{\n");
            self.statements(4, depth);
            let yielded = self.value(dtype);
            self.text += &format!("yield {yielded}\n}}\n");
            self.visible.truncate(outer);
        }
        self.visible.push((result, dtype));
    }

    fn repeat(&mut self, depth: u32) {
        let (start, length) = (self.operand(I32), self.operand(I32));
        let length = self.define(I32, format!("rem {length}, 9"));
        let end = self.define(I32, format!("add {start}, {length}"));
        let (step, dtype) = (self.random.u32(1..5), self.dtype());
        let (first, outer) = (self.operand(dtype), self.visible.len());
        let [result, index, carried] = [(); 3].map(|()| self.name());
        self.text += &format!(
            "{result} = for {index} = {start} to {end} step {step} carry({carried} = {first}) {{\n"
        );
        self.visible.extend([(index, I32), (carried.clone(), dtype)]);
        self.statements(4, depth);
        let next = match self.random.choice(["add", "sub", ""]).unwrap() {
            op if op.is_empty() || dtype == Bool => self.value(dtype),
            op => {
                let by = self.operand(dtype);
                self.define(dtype, format!("{op} {carried}, {by}"))
            }
        };
        self.text += &format!("yield {next}\n}}\n");
        self.visible.truncate(outer);
        self.visible.push((result, dtype));
    }
}
