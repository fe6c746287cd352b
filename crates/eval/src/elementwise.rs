//! Operations that make each element of a tile on its own.

use crate::element::{Element, Undefined, all_bits};
use crate::scalar;
use crate::site::Site;
use crate::thread::Thread;
use crate::tile::{Tile, element};
use crate::undefined::{Cause, Origins};
use smalti_ir::{BinaryOp, Kernel, Op, UnaryOp};

pub(crate) fn compute(kernel: &Kernel, thread: &Thread, site: Site, origins: &mut Origins) -> Tile {
    let (inst, op) = (site.inst, kernel.op(site.inst));
    let (made, operands) = (kernel.array(kernel.result(inst)), thread.tiles(&op.operands()));
    let dtype = |value| kernel.array(value).dtype;
    let computed = |bits, operands: &[Element]| Element::computed(bits, made.dtype, inst, operands);
    // The report gives the first element that failed.
    let mut failed = None;
    let mut no_quotient = |x: Element, y: Element| {
        let cause = Cause::Division { dtype: made.dtype, x: x.bits, y: y.bits };
        let origin = *failed.get_or_insert_with(|| origins.add(site, cause));
        Element {
            bits: 0,
            undefined: Some(Undefined::new(all_bits(made.dtype), origin).through(inst)),
        }
    };
    let result = |at: usize| {
        let operand = |n: usize| element(&operands[n], at);
        let bits = |n: usize| operand(n).bits;
        match *op {
            Op::Unary { op: UnaryOp::Not, .. } => {
                let ones = all_bits(made.dtype).into();
                Element::binary(BinaryOp::Xor, made.dtype, inst, operand(0), ones)
                    .expect("it doesn't divide")
            }
            Op::Unary { op, x } => computed(scalar::unary(op, dtype(x), bits(0)), &[operand(0)]),
            Op::Binary { op, x, .. } => Element::binary(op, dtype(x), inst, operand(0), operand(1))
                .unwrap_or_else(|| no_quotient(operand(0), operand(1))),
            Op::Compare { op, x, .. } => {
                let holds = scalar::compare(op, dtype(x), bits(0), bits(1));
                computed(holds.into(), &[operand(0), operand(1)])
            }
            Op::Select { .. } => Element::select(operand(0), made.dtype, operand(1), operand(2)),
            Op::Fma { .. } => {
                computed(scalar::fma(bits(0), bits(1), bits(2)), &[0, 1, 2].map(operand))
            }
            Op::Cast { x, dtype: to } => operand(0).cast(dtype(x), to),
            Op::CastOverflowing { x, dtype: to } => {
                Element { bits: scalar::overflowing(to, bits(0)), ..operand(0).cast(dtype(x), to) }
            }
            Op::Splat { .. } => operand(0),
            Op::Iota { ref shape, axis } => {
                let stride: u32 = shape[axis as usize + 1..].iter().product();
                u64::from(at as u32 / stride % shape[axis as usize]).into()
            }
            _ => unreachable!("`{}` doesn't make a tile from tiles", op.name()),
        }
    };
    (0..made.elements() as usize).map(result).collect()
}
