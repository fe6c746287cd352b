//! `wmma`, decoded as ptxas compiles it: into each lane's own loads and stores, and `mma.sync`.
//!
//! The manual doesn't say which lane holds which element. These layouts are those of ptxas's SASS for
//! sm_75 to sm_120, where a fragment is the fragments of one or two `mma.sync` in a row. `m8n32k16`
//! computes the transpose, with B in A's place, and an f16 factor repeats itself to fill eight registers.

use super::matrix::shape;
use super::output::Rows;
use super::{Decoded, Decoder};
use crate::lanes::{Reg, map1, map2, map3};
use crate::math::format::{Rounding, from_f16, to_f16};
use crate::program::{Op, Ordering, Product, Space, Special, Transfer, WmmaRows};
use crate::ptx::Ty::{self, *};
use crate::rule::Rule;

#[derive(Clone, Copy, PartialEq)]
enum Matrix {
    A,
    B,
    Accumulator,
}

/// `None` is `.b1`, which nothing else has.
type Element = Option<Ty>;

/// A matrix in a warp's registers. It is cut into tiles of 8 lines, with a line in each four lanes.
/// A line runs along K in a factor, and is a row of the `mma.sync` in an accumulator.
#[derive(Clone, Copy)]
struct Fragment {
    lines: u32,
    line_length: u32,
    bits: u32,
    /// How many neighbours in a line one lane has.
    per_lane: u32,
    lines_are_rows: bool,
    /// Whether it is B to the `mma.sync`, which takes 8 lines at a time and not 16.
    is_narrow: bool,
    /// How many times the registers repeat.
    copies: usize,
}

impl Fragment {
    fn new(matrix: Matrix, [m, n, k]: [u16; 3], element: Element) -> Fragment {
        let (bits, is_transposed) = (element.map_or(1, Ty::bits), n > m);
        let (lines, line_length) = match matrix {
            Matrix::A => (m, k),
            Matrix::B => (n, k),
            Matrix::Accumulator => (m.max(n), m.min(n)),
        };
        let is_factor = matrix != Matrix::Accumulator;
        Fragment {
            lines: lines.into(),
            line_length: line_length.into(),
            bits,
            per_lane: if is_factor { (32 / bits).max(1) } else { 2 },
            lines_are_rows: if is_factor { matrix == Matrix::A } else { !is_transposed },
            is_narrow: matrix == if is_transposed { Matrix::A } else { Matrix::B },
            copies: if is_factor && element == Some(F16) { usize::from(32 / lines) } else { 1 },
        }
    }

    /// Of one copy, in each lane.
    fn bytes(&self) -> u32 {
        self.lines * self.line_length * self.bits / 256
    }

    fn register_type(&self) -> Ty {
        if self.bits == 64 { B64 } else { B32 }
    }

    fn registers(&self) -> usize {
        (self.bytes() / self.register_type().bytes()) as usize * self.copies
    }

    /// Each tile's first line and its start along that, in the order of the registers.
    fn tiles(&self) -> impl Iterator<Item = (u32, u32)> + use<> {
        let width = 4 * self.per_lane;
        let (across, stacked) = (self.line_length / width, if self.is_narrow { 1 } else { 2 });
        (0..self.lines / 8 * across).map(move |tile| {
            let line = tile % stacked + tile / (stacked * across) * stacked;
            (8 * line, tile / stacked % across * width)
        })
    }
}

/// A fragment's place in memory.
struct Storage {
    fragment: Fragment,
    space: Space,
    lines_are_contiguous: bool,
    /// The address's two rows, then the stride.
    operands: [Reg; 3],
}

impl Storage {
    /// What a lane moves at once: its part of a line if that is contiguous, or else one element.
    fn transfer(&self) -> Transfer {
        let Fragment { bits, per_lane, .. } = self.fragment;
        let (ty, count) = match if self.lines_are_contiguous { bits * per_lane } else { bits } {
            8 => (U8, 1),
            16 => (U16, 1),
            all => (B32, all as u8 / 32),
        };
        Transfer { space: self.space, ty, count, offset: 0, ordering: Ordering::WEAK }
    }
}

/// The first target that has a factor of this type and shape.
fn factor_since(shape: [u16; 3], element: Element) -> Option<u32> {
    Some(match (shape, element) {
        ([16, 16, 16] | [8, 32, 16] | [32, 8, 16], Some(ty)) => match ty {
            F16 => 70,
            S8 | U8 => 72,
            BF16 => 80,
            _ => return None,
        },
        ([8, 8, 32], Some(S4 | U4)) | ([8, 8, 128], None) => 75,
        ([16, 16, 8], Some(TF32)) | ([8, 8, 4], Some(F64)) => 80,
        _ => return None,
    })
}

fn accumulator_since(shape: [u16; 3], ty: Ty) -> Option<u32> {
    let factors: &[Element] = match ty {
        F16 => &[Some(F16)],
        F32 => &[Some(F16), Some(TF32)],
        S32 => &[Some(S8), Some(S4), None],
        F64 => &[Some(F64)],
        _ => &[],
    };
    factors.iter().find_map(|&factor| factor_since(shape, factor))
}

impl Decoder<'_> {
    pub(super) fn wmma(&mut self) -> Decoded {
        self.cursor.expect(&["sync"])?;
        // Before PTX 6.3 it is implied.
        self.cursor.modifiers.take("aligned");
        let shape =
            self.cursor.modifiers.take_with(shape).ok_or_else(|| self.cursor.unsupported())?;
        match self.cursor.modifiers.take_any(&["load", "store", "mma"]) {
            Some("load") => {
                let matrices = [("a", Matrix::A), ("b", Matrix::B), ("c", Matrix::Accumulator)];
                let matrix = self.cursor.choose(&matrices)?;
                self.wmma_load(matrix, shape)
            }
            Some("store") => self.cursor.expect(&["d"]).and_then(|()| self.wmma_store(shape)),
            Some(_) => self.wmma_mma(shape),
            None => Err(self.cursor.unsupported()),
        }
    }

    fn wmma_element(&mut self) -> Decoded<Element> {
        let parse = |part| if part == "b1" { Some(None) } else { Ty::parse(part).map(Some) };
        self.cursor.modifiers.take_with(parse).ok_or_else(|| self.cursor.unsupported())
    }

    fn fragment(&self, matrix: Matrix, shape: [u16; 3], element: Element) -> Decoded<Fragment> {
        let since = match matrix {
            Matrix::Accumulator => element.and_then(|ty| accumulator_since(shape, ty)),
            _ => factor_since(shape, element),
        };
        self.cursor.since(
            since.ok_or_else(|| self.cursor.unsupported_because("that type and shape of "))?,
        )?;
        Ok(Fragment::new(matrix, shape, element))
    }

    /// Whether the next layout modifier makes the fragment's lines contiguous.
    fn lines_are_contiguous(&mut self, fragment: &Fragment) -> Decoded<bool> {
        let is_row_major = self.cursor.choose(&[("row", true), ("col", false)])?;
        if is_row_major != fragment.lines_are_rows && fragment.bits < 8 {
            return Err(self.cursor.invalid("needs a row-major A and a column-major B"));
        }
        Ok(is_row_major == fragment.lines_are_rows)
    }

    fn wmma_space(&mut self) -> Decoded<Space> {
        match self.cursor.space()? {
            space @ (Space::Generic | Space::Global | Space::Shared) => Ok(space),
            _ => Err(self
                .cursor
                .invalid("works only on global memory and the block's shared memory")),
        }
    }

    /// Reads the stride, and emits the check of it and the address.
    fn storage(
        &mut self,
        fragment: Fragment,
        space: Space,
        [low, high]: [Reg; 2],
        stores: bool,
    ) -> Decoded<Storage> {
        let lines_are_contiguous = self.lines_are_contiguous(&fragment)?;
        let length = if lines_are_contiguous { fragment.line_length } else { fragment.lines };
        let stride =
            if self.cursor.operands.is_empty() { self.out.constant(length) } else { self.word()? };
        // The manual asks for the fragment's size. CUDA's guide allows a stride of 16 bytes, and
        // padded tiles rely on that. ptxas reads shared integer factors by `ldmatrix`, which needs 16.
        let align = (fragment.bytes() * fragment.copies as u32).min(16);
        let is_ldmatrix = lines_are_contiguous && fragment.bits <= 8;
        let rows = WmmaRows {
            space,
            bits: fragment.bits as u8,
            length: length as u8,
            align: align as u8,
            shared_align: if is_ldmatrix { 16 } else { align as u8 },
            stores,
        };
        self.emit(Op::CheckWmma(rows), &[], &[low, high, stride]);
        Ok(Storage { fragment, space, lines_are_contiguous, operands: [low, high, stride] })
    }

    /// The address of each of a lane's transfers, in the order of its registers.
    fn lane_addresses(&mut self, storage: &Storage) -> Vec<Rows> {
        let (Fragment { bits, per_lane, .. }, is_contiguous) =
            (storage.fragment, storage.lines_are_contiguous);
        let sources = [&storage.operands[..], &[self.out.special(Special::Lane)]].concat();
        let mut addresses = Vec::new();
        for (first_line, start) in storage.fragment.tiles() {
            for element in 0..if is_contiguous { 1 } else { per_lane } {
                let kernel = map3(move |base: u64, stride: u32, lane: u32| {
                    let (line, along) =
                        (first_line + lane / 4, start + lane % 4 * per_lane + element);
                    let (major, minor) = if is_contiguous { (line, along) } else { (along, line) };
                    let index = u64::from(major) * u64::from(stride) + u64::from(minor);
                    base.wrapping_add(index * u64::from(bits) / 8)
                });
                addresses.push(self.compute(kernel, B64, &sources));
            }
        }
        addresses
    }

    fn wmma_load(&mut self, matrix: Matrix, shape: [u16; 3]) -> Decoded {
        let (element, space) = (self.wmma_element()?, self.wmma_space()?);
        let fragment = self.fragment(matrix, shape, element)?;
        let results = self.result_vector(fragment.registers(), fragment.register_type())?;
        let address = self.address(space)?;
        let storage = self.storage(fragment, space, address, false)?;
        let (transfer, mut rows) = (storage.transfer(), Rows::new());
        for address in self.lane_addresses(&storage) {
            let loaded = self.temporaries(transfer.count.into());
            self.emit(Op::Load(transfer), &loaded, &address);
            rows.extend(loaded);
        }
        let mut bits = transfer.ty.bits();
        while bits < 32 {
            rows =
                rows.chunks(2).map(|pair| self.compute(Self::pack(bits), B32, pair)[0]).collect();
            bits *= 2;
        }
        self.emit(Op::Move, &results, &rows.repeat(storage.fragment.copies));
        Ok(())
    }

    fn wmma_store(&mut self, shape: [u16; 3]) -> Decoded {
        let (element, space) = (self.wmma_element()?, self.wmma_space()?);
        let fragment = self.fragment(Matrix::Accumulator, shape, element)?;
        let address = self.address(space)?;
        let mut rows = self.fragment_source(&fragment)?;
        let storage = self.storage(fragment, space, address, true)?;
        let transfer = storage.transfer();
        if transfer.ty == U16 {
            let halves = |&row: &Reg| {
                [
                    row,
                    self.compute(map1(|pair: u32| pair >> 16).with(Rule::MOVES_ALL), B32, &[row])
                        [0],
                ]
            };
            rows = rows.iter().flat_map(halves).collect();
        }
        let values = rows.chunks(transfer.count.into());
        for (address, values) in self.lane_addresses(&storage).iter().zip(values) {
            self.emit(Op::Store(transfer), &[], &[address, values].concat());
        }
        Ok(())
    }

    fn temporaries(&mut self, count: usize) -> Rows {
        (0..count).map(|_| self.out.temporary(B32)[0]).collect()
    }

    /// The rows of a fragment's first copy.
    fn fragment_source(&mut self, fragment: &Fragment) -> Decoded<Rows> {
        let mut rows = self.source_vector(fragment.registers(), fragment.register_type(), false)?;
        rows.truncate(rows.len() / fragment.copies);
        Ok(rows)
    }

    /// Those of D, of both factors, and of C.
    fn wmma_types(&mut self) -> Decoded<(Ty, Element, Ty)> {
        let (d, second) = (self.cursor.ty(&[F16, F32, F64, S32])?, self.wmma_element()?);
        match (d, second) {
            (F16 | F32, Some(c @ (F16 | F32))) => Ok((d, Some(F16), c)),
            (F32, Some(BF16 | TF32)) | (F64, Some(F64)) | (S32, Some(S8 | U8 | S4 | U4) | None)
                if self.wmma_element()? == second =>
            {
                Ok((d, second, self.cursor.ty(&[d])?))
            }
            _ => Err(self.cursor.invalid("can't multiply those types")),
        }
    }

    fn wmma_mma(&mut self, shape: [u16; 3]) -> Decoded {
        let (d_type, factor, c_type) = self.wmma_types()?;
        let d = self.fragment(Matrix::Accumulator, shape, Some(d_type))?;
        let results = self.result_vector(d.registers(), d.register_type())?;
        let mut factors = [Rows::new(), Rows::new()];
        for matrix in [Matrix::A, Matrix::B] {
            let fragment = self.fragment(matrix, shape, factor)?;
            self.lines_are_contiguous(&fragment)?;
            factors[usize::from(fragment.is_narrow)] = self.fragment_source(&fragment)?;
        }
        let mut sums =
            self.fragment_source(&Fragment::new(Matrix::Accumulator, shape, Some(c_type)))?;
        let Some(factor) = factor else {
            let op = self.bit_product()?;
            self.emit(op, &results, &[&factors[0][..], &factors[1], &sums].concat());
            return Ok(());
        };
        // If C and D differ, the sum is in f32.
        let sum_type = if c_type == d_type { d_type } else { F32 };
        if c_type != sum_type {
            let widen = |shift: u32| {
                map1(move |pair: u32| from_f16(pair >> shift))
                    .with(Rule::ComputesFromHalf { is_high: shift > 0 })
            };
            let both = |&row: &Reg| [0, 16].map(|shift| self.compute(widen(shift), B32, &[row])[0]);
            sums = sums.iter().flat_map(both).collect();
        }
        let depth = if factor == TF32 { 4 } else { shape[2] };
        let mut product = Product::new([d.lines.min(16) as u16, 8, depth], [factor; 2], sum_type);
        product.saturate = d_type == S32 && self.cursor.modifiers.take("satfinite");
        if factor == F64 {
            product.rounding = self.cursor.modifiers.rounding().unwrap_or(Rounding::NearestEven);
        }
        let steps = usize::from(shape[2] / depth);
        sums = self.multiply_in_parts(product, &d, steps, &factors, &sums);
        if d_type != sum_type {
            let narrow = || {
                map2(|high: f32, low: f32| to_f16(low) | to_f16(high) << 16)
                    .with(Rule::CastsPair { to: 16 })
            };
            sums = sums
                .chunks(2)
                .map(|pair| self.compute(narrow(), B32, &[pair[1], pair[0]])[0])
                .collect();
        }
        self.emit(Op::Move, &results, &sums);
        Ok(())
    }

    /// Emits `steps` products along K for each part of the accumulator, and gives their results.
    fn multiply_in_parts(
        &mut self,
        product: Product,
        d: &Fragment,
        steps: usize,
        [a, b]: &[Rows; 2],
        c: &[Reg],
    ) -> Rows {
        let (down, across) = (d.lines.div_ceil(16) as usize, d.line_length as usize / 8);
        let part = |rows: &[Reg], parts: usize, index: usize| -> Rows {
            rows[index * rows.len() / parts..][..rows.len() / parts].into()
        };
        let mut results = Rows::new();
        for index in 0..down * across {
            let (a, b) = (part(a, down, index % down), part(b, across, index % across));
            let mut sums = part(c, down * across, index);
            for step in 0..steps {
                let sources = [part(&a, steps, step), part(&b, steps, step), sums.clone()].concat();
                sums = self.temporaries(sums.len());
                self.emit(Op::Mma(product), &sums, &sources);
            }
            results.extend(sums);
        }
        results
    }
}
