//! What every family of random kernels writes its text with.

use fastrand::Rng;
use smalti::{DType, Tensor};
use smalti_tensor::number::encode;

pub const DTYPES: &[DType] = {
    use DType::*;
    &[Bool, I8, U8, I16, U16, I32, U32, I64, U64, F8E4M3, F8E5M2, F16, BF16, F32]
};

/// A kernel's text while it is being written, and its inputs.
pub struct Program {
    pub rng: Rng,
    /// What follows the parameters in the header.
    pub settings: String,
    /// Whether to leave out what only GPUs have.
    pub is_for_tpu: bool,
    params: Vec<String>,
    inputs: Vec<Tensor>,
    body: String,
    names: u32,
    /// Numbers that the kernel loads, so that the compiler can't know them.
    secrets: Vec<i32>,
}

impl Program {
    pub fn new(seed: u64) -> Program {
        let rng = Rng::with_seed(seed);
        Program {
            rng,
            settings: String::new(),
            is_for_tpu: false,
            params: vec![],
            inputs: vec![],
            body: String::new(),
            names: 0,
            secrets: vec![],
        }
    }

    pub fn finish(mut self) -> (String, Vec<Tensor>) {
        // A TPU takes no empty array.
        self.secrets.extend(self.is_for_tpu.then_some(0));
        self.params.push(format!("in secrets: i32[{}]", self.secrets.len()));
        self.inputs.push(Tensor::from_slice(&[self.secrets.len()], &self.secrets).unwrap());
        (
            format!(
                "kernel random({}) {} {{\n{}}}\n",
                self.params.join(", "),
                self.settings,
                self.body
            ),
            self.inputs,
        )
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// One of `choices` that the hardware has.
    pub fn dtype(&mut self, choices: &[DType]) -> DType {
        let has = |dtype: &DType| !self.is_for_tpu || dtype.bits() <= 32;
        self.pick(&choices.iter().copied().filter(has).collect::<Vec<_>>())
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub fn name(&mut self) -> String {
        self.names += 1;
        format!("%v{}", self.names)
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.body += &format!("  {}\n", text.as_ref());
    }

    pub fn value(&mut self, operation: impl AsRef<str>) -> String {
        let name = self.name();
        self.line(format!("{name} = {}", operation.as_ref()));
        name
    }

    /// Loads one reference, and stores it in another.
    pub fn transfer(&mut self, source: &str, target: &str) {
        let tile = self.value(format!("load {source}"));
        self.line(format!("store {target}, {tile}"));
    }

    /// A scalar `bool`, which the compiler may not know.
    pub fn flag(&mut self, holds: bool) -> String {
        let number = self.offset(holds.into(), 1);
        self.value(format!("ne {number}, 0:i32"))
    }

    /// An `in` or `inout` parameter that holds `data`.
    pub fn param(&mut self, access: &str, data: Tensor) -> String {
        let name = self.name();
        let shape =
            if data.shape().is_empty() { String::new() } else { format!("{:?}", data.shape()) };
        self.params.push(format!("{access} {}: {}{shape}", &name[1..], data.dtype()));
        self.inputs.push(data);
        name
    }

    /// An `out` parameter.
    pub fn output(&mut self, dtype: DType, shape: &[usize]) -> String {
        let name = self.name();
        self.params.push(format!("out {}: {dtype}{shape:?}", &name[1..]));
        name
    }

    /// Ordinary values, edge cases and raw bits, mixed.
    pub fn data(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        if dtype.bits() == 4 {
            let bytes = (0..shape.iter().product::<usize>() / 2).map(|_| self.rng.u8(..));
            return Tensor::from_bytes(dtype, shape, bytes.collect()).unwrap();
        }
        let bytes = (0..shape.iter().product())
            .flat_map(|_: usize| self.raw(dtype).to_le_bytes().into_iter().take(dtype.bytes()));
        Tensor::from_bytes(dtype, shape, bytes.collect()).unwrap()
    }

    fn raw(&mut self, dtype: DType) -> u64 {
        let top_bit = 1 << (dtype.bits() - 1);
        match self.rng.u32(..4) {
            _ if dtype == DType::Bool => self.rng.bool().into(),
            0 => self.rng.u64(..),
            1 => self.pick(&[0, 1, top_bit, top_bit - 1, u64::MAX]),
            _ if dtype.is_float() => encode(dtype, f64::from(self.rng.i32(-600..600)) / 4.0),
            _ => self.rng.i64(-70..70) as u64,
        }
    }

    /// `value` as an operand: a constant, or a multiple of `factor` that is known only at run time.
    pub fn offset(&mut self, value: i32, factor: i32) -> String {
        if self.rng.bool() {
            return value.to_string();
        }
        let factor = [64, 16, 8, 4, 1]
            .map(|more| more * factor)
            .into_iter()
            .find(|&f| value % f == 0 && !self.one_in(3))
            .unwrap_or(factor);
        self.secrets.push(value / factor);
        let secret = self.value(format!("load %secrets[{}]", self.secrets.len() - 1));
        let bounded = if value >= 0 && !self.one_in(4) {
            let low = self.value(format!("max {secret}, 0"));
            self.value(format!("min {low}, 100000"))
        } else {
            secret
        };
        self.value(format!("mul {bounded}, {factor}"))
    }

    /// A view of `shape` in an array of `whole`, which has as many axes or more, and is no smaller
    /// on the last ones. With `overhang`, the view may leave it.
    pub fn view(
        &mut self,
        array: &str,
        whole: &[usize],
        shape: &[usize],
        overhang: bool,
    ) -> String {
        let extra = whole.len() - shape.len();
        let mut indices = Vec::new();
        for (axis, &extent) in whole.iter().enumerate() {
            let size = axis.checked_sub(extra).map(|axis| shape[axis]);
            let (room, unit) =
                (extent as i32 - size.unwrap_or(1) as i32, self.pick(&[1, 8, 16, 64, 64]));
            let start = match overhang && self.one_in(4) {
                true => self.rng.i32(-20..extent as i32 + 4),
                false => self.rng.i32(0..=room.max(0)),
            };
            let start = self.offset(start / unit * unit, 1);
            indices.push(size.map_or(start.clone(), |size| format!("{start} +: {size}")));
        }
        if indices.is_empty() {
            array.to_owned()
        } else {
            self.value(format!("slice {array}[{}]", indices.join(", ")))
        }
    }

    /// A shape that holds `shape`, perhaps with more room and another axis.
    pub fn around(&mut self, shape: &[usize]) -> Vec<usize> {
        let mut whole: Vec<_> =
            shape.iter().map(|&size| size + self.pick(&[0, 0, 0, 3, 8, 64, size])).collect();
        if self.one_in(3) {
            whole.insert(0, self.rng.usize(1..4));
        }
        whole
    }

    pub fn shape(&mut self, most_elements: usize) -> Vec<usize> {
        loop {
            let rank = self.pick(&[0, 1, 1, 2, 2, 2, 2, 3]);
            let sizes =
                [1, 2, 3, 5, 8, 8, 12, 16, 16, 24, 32, 32, 33, 48, 64, 64, 100, 128, 192, 264, 512];
            let shape: Vec<usize> = (0..rank).map(|_| self.pick(&sizes)).collect();
            if shape.iter().product::<usize>() <= most_elements {
                return shape;
            }
        }
    }

    /// A view of `shape` in a new parameter, through a transpose now and then.
    pub fn global(&mut self, access: &str, dtype: DType, shape: &[usize]) -> String {
        let mut permutation: Vec<_> = (0..shape.len()).collect();
        if self.one_in(5) {
            self.rng.shuffle(&mut permutation);
        }
        let mut stored = shape.to_vec();
        permutation.iter().zip(shape).for_each(|(&axis, &size)| stored[axis] = size);
        let whole = self.around(&stored);
        let data = self.data(dtype, &whole);
        let array = self.param(access, data);
        let view = self.view(&array, &whole, &stored, true);
        if permutation.is_sorted() {
            view
        } else {
            self.value(format!("transpose {view} {permutation:?}"))
        }
    }
}
