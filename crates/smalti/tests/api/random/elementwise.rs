//! Every exact operation on every type, through loops and branches.

use super::program::{DTYPES, Program};
use smalti::DType;

#[derive(Clone)]
struct Value {
    name: String,
    dtype: DType,
    is_tile: bool,
}

pub fn generate(p: &mut Program) {
    let shape = p.shape(700);
    let mut values = Vec::new();
    for is_tile in [true, true, false] {
        let dtype = p.pick(DTYPES);
        let view = p.global("in", dtype, if is_tile { &shape } else { &[] });
        values.push(Value { name: p.value(format!("load {view}")), dtype, is_tile });
    }
    if !shape.is_empty() {
        let axis = p.rng.usize(..shape.len());
        values.push(Value {
            name: p.value(format!("iota {shape:?} axis {axis}")),
            dtype: DType::I32,
            is_tile: true,
        });
    }
    let first = values.len();
    extend(p, &mut values, 8, 2);
    for value in &values[first..] {
        let view = p.global("inout", value.dtype, if value.is_tile { &shape } else { &[] });
        p.line(format!("store {view}, {}", value.name));
    }
}

fn extend(p: &mut Program, values: &mut Vec<Value>, count: usize, depth: u32) {
    for _ in 0..count {
        let value = if depth > 0 && p.one_in(6) {
            region(p, values, depth - 1)
        } else {
            operation(p, values)
        };
        values.push(value);
    }
}

/// One of `values`, cast to `dtype`.
fn typed(p: &mut Program, values: &[Value], dtype: DType) -> Value {
    let value = p.pick(values);
    Value { name: p.value(format!("cast {} to {dtype}", value.name)), dtype, ..value }
}

fn operation(p: &mut Program, values: &[Value]) -> Value {
    let x = p.pick(values);
    let dtype = x.dtype;
    let mut y = typed(p, values, dtype);
    if dtype != DType::Bool && p.one_in(3) {
        y = Value { name: p.pick(&[0, 1, 2, 3, 7, 8, 33, 100]).to_string(), is_tile: false, ..y };
    }
    let (unary, binary, compare): (&[&str], &[&str], &[&str]) = match dtype {
        DType::Bool => (&["not"], &["and", "or", "xor"], &["eq", "ne"]),
        _ if dtype.is_float() => (
            &["neg", "abs", "floor", "ceil", "round", "sqrt"],
            &["add", "sub", "mul", "div", "min", "max"],
            COMPARISONS,
        ),
        _ => (
            &["neg", "abs", "not"],
            &["add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor", "shl", "shr"],
            COMPARISONS,
        ),
    };
    let is_tile = x.is_tile || y.is_tile;
    let (text, dtype, is_tile) = match p.rng.u32(..8) {
        0 => (format!("{} {}", p.pick(unary), x.name), dtype, x.is_tile),
        1 => (format!("{} {}, {}", p.pick(compare), x.name, y.name), DType::Bool, is_tile),
        2 => {
            let condition = typed(p, values, DType::Bool);
            (
                format!("select {}, {}, {}", condition.name, x.name, y.name),
                dtype,
                is_tile || condition.is_tile,
            )
        }
        3 | 4 => {
            let to = p.pick(DTYPES);
            (format!("cast {} to {to}", x.name), to, x.is_tile)
        }
        _ => {
            let name = p.pick(binary);
            if dtype.is_int() && matches!(name, "div" | "rem") {
                // Neither 0 nor -1.
                let low = if y.name.starts_with('%') {
                    p.value(format!("and {}, 63", y.name))
                } else {
                    format!("{}:{dtype}", y.name)
                };
                y.name = p.value(format!("add {low}, 1"));
            }
            (format!("{name} {}, {}", x.name, y.name), dtype, is_tile)
        }
    };
    Value { name: p.value(text), dtype, is_tile }
}

const COMPARISONS: &[&str] = &["eq", "ne", "lt", "le", "gt", "ge"];

fn region(p: &mut Program, values: &[Value], depth: u32) -> Value {
    let model = p.pick(values);
    let result = Value { name: p.name(), ..model.clone() };
    let body = |p: &mut Program, mut inner: Vec<Value>| {
        extend(p, &mut inner, 2, depth);
        inner.retain(|value| value.is_tile == model.is_tile);
        let yielded = typed(p, &inner[inner.len().saturating_sub(2)..], model.dtype);
        p.line(format!("yield {}", yielded.name));
    };
    if p.rng.bool() {
        let (rounds, index, carried) = (p.rng.i32(0..4), p.name(), p.name());
        let end = p.offset(rounds, 1);
        p.line(format!(
            "{} = for {index} = 0 to {end} carry({carried} = {}) {{",
            result.name, model.name
        ));
        let index = Value { name: index, dtype: DType::I32, is_tile: false };
        body(p, [values, &[index, Value { name: carried, ..model.clone() }]].concat());
    } else {
        let flag = p.rng.i32(0..2);
        let flag = p.offset(flag, 1);
        let condition = p.value(format!("ne {flag}, 0:i32"));
        p.line(format!("{} = if {condition} {{", result.name));
        body(p, values.to_vec());
        p.line("} else {");
        body(p, values.to_vec());
    }
    p.line("}");
    result
}
