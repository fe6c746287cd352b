//! One approximate instruction, on an element for each lane.

use super::random_bits;
use crate::case::Case;
use smalti::{DType, Result, Tensor};
use smalti_launch::{Buffer, Launch, Param};
use smalti_tensor::{parse_dtype, poisoned};

pub const INSTRUCTIONS: &[&str] = &[
    "ex2.approx.f32",
    "ex2.approx.ftz.f32",
    "lg2.approx.f32",
    "rsqrt.approx.f32",
    "tanh.approx.f32",
    "sin.approx.f32",
    "cos.approx.f32",
    "rcp.approx.f32",
    "sqrt.approx.f32",
    "div.approx.f32",
    "div.full.f32",
    "ex2.approx.f16",
    "tanh.approx.f16",
    "ex2.approx.ftz.bf16",
    "tanh.approx.bf16",
];

const F32_OPERANDS: usize = 16384;
const LANES: usize = 256;

/// Every 16-bit value. Of `f32`: the edges, a quarter of random bits, and then ordinary numbers.
fn operands(dtype: DType, is_positive: bool, seed: u64) -> Result<Tensor> {
    if dtype.bits() == 16 {
        return Tensor::from_bytes(
            dtype,
            &[1 << 16],
            (0..=u16::MAX).flat_map(u16::to_le_bytes).collect(),
        );
    }
    let edges = [0.0, f32::from_bits(1), f32::MIN_POSITIVE, 1.0, f32::MAX, f32::INFINITY, f32::NAN];
    let raw =
        Tensor::from_bytes(dtype, &[F32_OPERANDS / 4], random_bits(dtype, F32_OPERANDS / 4, seed))?;
    let ordinary = Tensor::random(dtype, &[F32_OPERANDS], seed)?.to_vec::<f32>()?;
    let ordinary = ordinary.into_iter().map(|it| 3.0 * if is_positive { it.abs() } else { it });
    let values = edges.into_iter().flat_map(|it| [it, -it]).chain(raw.to_vec()?).chain(ordinary);
    Tensor::from_slice(&[F32_OPERANDS], &Vec::from_iter(values.take(F32_OPERANDS)))
}

pub fn case(instruction: &str) -> Result<Case> {
    let parts: Vec<_> = instruction.split('.').collect();
    let dtype = parse_dtype(parts[parts.len() - 1])?;
    let names: &[_] = if parts[0] == "div" { &["x", "divisor", "y"] } else { &["x", "y"] };
    let is_positive = ["lg2", "rsqrt", "sqrt"].contains(&parts[0]);
    let inputs = (1..names.len() as u64).map(|seed| operands(dtype, is_positive, seed));
    let mut buffers = inputs.collect::<Result<Vec<_>>>()?;
    let count = buffers[0].len();
    buffers.push(poisoned(dtype, &[count])?);

    let launch = Launch {
        buffers: names
            .iter()
            .map(|&it| Buffer { name: it.into(), dtype, shape: vec![count] })
            .collect(),
        params: (0..names.len()).map(|buffer| Param::Buffer { buffer, offset: 0 }).collect(),
        ..Launch::new("approximate", [(count / LANES) as u32, 1, 1], [LANES as u32, 1, 1])
    };
    Ok(Case { ptx: ptx(instruction, dtype, &names[..names.len() - 1]), launch, buffers })
}

fn ptx(instruction: &str, dtype: DType, inputs: &[&str]) -> String {
    let (bits, bytes) = (dtype.bits(), dtype.bytes());
    let target = if dtype == DType::BF16 { "sm_90" } else { "sm_80" };
    let each = |text: &dyn Fn(&str) -> String| inputs.iter().map(|it| text(it)).collect::<String>();
    let address = |name: &str| {
        format!(
            "ld.param.u64 %address, [{name}];\nmad.wide.u32 %address, %index, {bytes}, %address;\n"
        )
    };
    let params = each(&|name| format!(".param .u64 {name}, "));
    let loads = each(&|name| format!("{}ld.b{bits} %{name}, [%address];\n", address(name)));
    let sources = each(&|name| format!(", %{name}"));
    format!(
        ".version 7.8\n.target {target}\n.address_size 64\n\
         .visible .entry approximate({params}.param .u64 y)\n{{\n\
         .reg .u32 %block, %lane, %index;\n.reg .u64 %address;\n.reg .b{bits} %y{sources};\n\
         mov.u32 %block, %ctaid.x;\nmov.u32 %lane, %tid.x;\nmad.lo.u32 %index, %block, {LANES}, %lane;\n\
         {loads}{instruction} %y{sources};\n{}st.b{bits} [%address], %y;\nret;\n}}\n",
        address("y")
    )
}
