//! `c += a × bᵀ`, one instruction deep, in each form of MMA that the compiler emits.

use super::random_bits;
use crate::answer::Outcome;
use crate::case::Case;
use crate::machine::Machine;
use smalti::DType::{self, *};
use smalti::{Feature, Kernel, Result, Target, Tensor};
use smalti_tensor::number::{decode, encode_saturating};

const M: usize = 64;
const N: usize = 32;

const TYPES: [[DType; 2]; 11] = [
    [F16, F16],
    [BF16, BF16],
    [F32, F32],
    [F8E4M3, F8E4M3],
    [F8E4M3, F8E5M2],
    [F8E5M2, F8E4M3],
    [F8E5M2, F8E5M2],
    [I8, I8],
    [I8, U8],
    [U8, I8],
    [U8, U8],
];

#[derive(Clone, Copy)]
enum Unit {
    MmaSync,
    Wgmma,
    WgmmaFromRegisters,
    Tcgen05,
}

#[derive(Clone, Copy)]
enum Data {
    Zero,
    Normal,
    /// Exponents far apart, which shows how terms are aligned and cut.
    Spread,
    /// Around the type's least normal number.
    Tiny,
    /// With infinities and NaNs.
    Bits,
}

/// What `a`, `b` and `c` hold at each position of their first axis.
const BATCH: [[Data; 3]; 5] = {
    use Data::*;
    [[Normal, Normal, Zero], [Normal; 3], [Spread; 3], [Tiny, Normal, Zero], [Bits; 3]]
};

pub struct Form {
    unit: Unit,
    target: Target,
    types: [DType; 2],
}

pub fn forms(machine: &Machine) -> Vec<Form> {
    let own = machine.device.target();
    let mut units = Vec::new();
    if own.has(Feature::Wgmma) {
        units.extend([(Unit::Wgmma, own), (Unit::WgmmaFromRegisters, own)]);
    }
    if own.has(Feature::TensorMemory) {
        units.push((Unit::Tcgen05, own));
    }
    let mut targets = [own].into_iter().chain(machine.older_targets().rev());
    units.extend(targets.find(|it| !it.has(Feature::Wgmma)).map(|it| (Unit::MmaSync, it)));
    let forms = units
        .into_iter()
        .flat_map(|(unit, target)| TYPES.map(|types| Form { unit, target, types }));
    let is_fp8 = |form: &Form| matches!(form.types[0], F8E4M3 | F8E5M2);
    forms.filter(|form| !is_fp8(form) || form.target.has(Feature::Fp8)).collect()
}

impl Form {
    fn opcode(&self) -> &'static str {
        match self.unit {
            Unit::MmaSync => "mma.sync",
            Unit::Wgmma | Unit::WgmmaFromRegisters => "wgmma",
            Unit::Tcgen05 => "tcgen05.mma",
        }
    }

    pub fn name(&self) -> String {
        let source = if matches!(self.unit, Unit::WgmmaFromRegisters) { ".registers" } else { "" };
        let [a, b] = self.types.map(|it| if it == F32 { "tf32" } else { it.name() });
        format!("{}{source}.{a}.{b}", self.opcode())
    }

    pub fn case(&self) -> Outcome<Case> {
        let [a, b] = self.types;
        let (k, sum, batch) = (32 / a.bytes(), if a.is_float() { F32 } else { I32 }, BATCH.len());
        let (memory, left, wait) = match self.unit {
            Unit::MmaSync | Unit::Wgmma => ("accumulator", "slice %sa[:]", ""),
            Unit::WgmmaFromRegisters => ("accumulator", "load %sa", ""),
            Unit::Tcgen05 => {
                ("tmem", "slice %sa[:]", "%done = barrier\n commit_mma %done\n wait %done")
            }
        };
        let flag = if a == F32 { "tf32" } else { "" };
        let text = format!(
            "kernel product(in a: {a}[{batch}, {M}, {k}], in b: {b}[{batch}, {N}, {k}],
                            inout c: {sum}[{batch}, {M}, {N}]) grid [{batch}] {{
               %i = block_index 0
               %sa = smem {a}[{M}, {k}]
               %sb = smem {b}[{N}, {k}]
               %landed = barrier arrivals 2
               copy_async %a[%i], %sa, %landed
               copy_async %b[%i], %sb, %landed
               wait %landed
               %left = {left}
               %right = transpose %sb [1, 0]
               %sum = {memory} {sum}[{M}, {N}]
               %start = load %c[%i]
               store %sum, %start
               mma %sum, %left, %right {flag}
               {wait}
               %result = load %sum
               store %c[%i], %result
             }}"
        );
        let compiled = Kernel::parse("product.smalti", &text)?.compile(self.target)?;
        if !compiled.ptx().contains(self.opcode()) {
            return Err(format!("the kernel has no `{}` to record", self.opcode()).into());
        }
        let inputs = compiled
            .kernel()
            .inputs()
            .enumerate()
            .map(|(which, it)| operand(it.dtype, &it.shape, which));
        Ok(Case::of(&compiled, &inputs.collect::<Result<Vec<_>>>()?)?)
    }
}

fn operand(dtype: DType, shape: &[usize], which: usize) -> Result<Tensor> {
    let mut bytes = Vec::new();
    for (position, kinds) in BATCH.iter().enumerate() {
        bytes.extend(matrix(
            dtype,
            shape[1] * shape[2],
            kinds[which],
            (3 * position + which) as u64,
        )?);
    }
    Tensor::from_bytes(dtype, shape, bytes)
}

fn matrix(dtype: DType, count: usize, data: Data, seed: u64) -> Result<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut scale: Box<dyn FnMut() -> f64> = match data {
        Data::Zero => return Ok(vec![0; count * dtype.bytes()]),
        Data::Bits => return Ok(random_bits(dtype, count, seed)),
        _ if dtype.is_int() => return Ok(random_bits(dtype, count, seed)),
        Data::Normal => Box::new(|| 1.0),
        Data::Spread => Box::new(|| 2_f64.powi(rng.i32(-7..=7))),
        Data::Tiny => Box::new(|| least_normal(dtype)),
    };
    let values = Tensor::random(F64, &[count], seed)?.to_f64();
    let bytes = |value: f64| {
        encode_saturating(dtype, value * scale()).to_le_bytes().into_iter().take(dtype.bytes())
    };
    Ok(values.into_iter().flat_map(bytes).collect())
}

fn least_normal(dtype: DType) -> f64 {
    let fraction_bits = match dtype {
        F8E5M2 => 2,
        F8E4M3 => 3,
        BF16 => 7,
        F16 => 10,
        _ => 23,
    };
    decode(dtype, 1 << fraction_bits)
}
