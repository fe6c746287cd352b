//! The arithmetic of matrix products, done in the layout that accumulators have in registers.
//!
//! Both factors are first widened to f32. Products are then added in order of `k`, each by one
//! fused multiply-add. Small integers go the same way, since one instruction's sum is exact in f32.
//! Given a [`TensorCore`], it does the adding instead.

use super::element::{Chunk, Element, Octet};
use super::format::{from_f16, to_f16};
use super::shape::Product;
use super::tensor_core::TensorCore;
use crate::lanes::{Reg, Row};
use crate::ptx::Ty;
use crate::simd;

fn place_in_octet(index: usize) -> usize {
    (index & 1) * 4 + index % 8 / 2
}

/// A factor in f32, with octet `tile * depth + k` holding rows or columns from `8 * tile`.
#[derive(Default)]
pub struct Factor {
    pub octets: Vec<Octet>,
    pub depth: usize,
}

impl Factor {
    fn resize(&mut self, extent: usize, depth: usize) {
        self.octets.resize(extent / 8 * depth, [0.0; 8]);
        self.depth = depth;
    }

    /// Reads a K-major factor. `rows(tile, part)` gives a chunk from each of eight rows.
    #[inline(always)]
    pub fn read_k_major(
        &mut self,
        element: Element,
        extent: usize,
        depth: usize,
        rows: impl Fn(usize, usize) -> [Chunk; 8],
    ) {
        self.resize(extent, depth);
        let length = element.per_chunk();
        #[cfg(target_arch = "x86_64")]
        if let (Some(avx2), 8) = (simd::Avx2::try_new(), length) {
            let (octets, is_bf16) = (&mut self.octets[..], element.ty == Ty::BF16);
            return avx2.vectorize(
                #[inline(always)]
                move || {
                    for (tile, octets) in octets.chunks_exact_mut(depth).enumerate() {
                        for (part, out) in octets.chunks_exact_mut(8).enumerate() {
                            avx2.widen_along(rows(tile, part), is_bf16, out);
                        }
                    }
                },
            );
        }
        for (tile, octets) in self.octets.chunks_exact_mut(depth).enumerate() {
            for (part, out) in octets.chunks_exact_mut(length).enumerate() {
                for (row, chunk) in rows(tile, part).iter().enumerate() {
                    for (k, octet) in out.iter_mut().enumerate() {
                        octet[place_in_octet(row)] = element.read(chunk, k);
                    }
                }
            }
        }
    }

    /// Reads an M- or N-major factor. `chunk(part * depth + k)` runs along M or N.
    #[inline(always)]
    pub fn read_mn_major(
        &mut self,
        element: Element,
        extent: usize,
        depth: usize,
        chunk: impl Fn(usize) -> Chunk,
    ) {
        self.resize(extent, depth);
        let length = element.per_chunk();
        #[cfg(target_arch = "x86_64")]
        if let (Some(avx2), 8) = (simd::Avx2::try_new(), length) {
            let (octets, is_bf16) = (&mut self.octets[..], element.ty == Ty::BF16);
            return avx2.vectorize(
                #[inline(always)]
                move || {
                    for (index, octet) in octets.iter_mut().enumerate() {
                        *octet = avx2.widen_across(chunk(index), is_bf16);
                    }
                },
            );
        }
        for index in 0..extent {
            for k in 0..depth {
                let value = element.read(&chunk(index / length * depth + k), index % length);
                self.octets[index / 8 * depth + k][place_in_octet(index)] = value;
            }
        }
    }

    /// Reads a warp's fragment. Each register is a chunk from each of eight rows.
    pub fn read_fragment<'r>(
        &mut self,
        element: Element,
        extent: usize,
        count: usize,
        register: impl Fn(usize) -> &'r Row,
    ) {
        let tiles = extent / 8;
        let depth = count / tiles * element.per_chunk();
        self.read_k_major(
            element,
            extent,
            depth,
            #[inline(always)]
            |tile, part| chunks_of(register(part * tiles + tile)),
        );
    }

    pub fn negate(&mut self) {
        self.octets.as_flattened_mut().iter_mut().for_each(|value| *value = -*value);
    }

    /// Where a row or column starts among the flattened octets. Each `k` is eight further on.
    pub fn place(&self, index: usize) -> usize {
        index / 8 * self.depth * 8 + place_in_octet(index)
    }

    /// How many rows or columns it has.
    pub fn extent(&self) -> usize {
        8 * self.octets.len() / self.depth
    }

    pub fn at(&self, index: usize, k: usize) -> f32 {
        self.octets.as_flattened()[self.place(index) + 8 * k]
    }
}

#[inline(always)]
fn chunks_of(row: &Row) -> [Chunk; 8] {
    let mut chunks = [[0; 16]; 8];
    for (bytes, word) in chunks.as_flattened_mut().as_chunks_mut().0.iter_mut().zip(row.0) {
        *bytes = word.to_le_bytes();
    }
    chunks
}

/// Adds `a[k] * b[k]` for each `k` to an even and an odd column's lanes. Lane `l` takes its columns
/// from pair `l % 4` of `b`, as in a fragment, or every lane takes them from pair `column`.
#[inline(always)]
pub fn accumulate(
    d: [&mut Row; 2],
    a: &[Row],
    b: &[Octet],
    column: Option<usize>,
    core: Option<&TensorCore>,
) {
    if let Some(core) = core {
        return core.accumulate(d, a, b, column);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = simd::Avx2::try_new() {
        return avx2.accumulate(d, a, b, column);
    }
    accumulate_portably(d, a, b, column);
}

#[cfg_attr(target_arch = "x86_64", inline(never))]
#[cfg_attr(not(target_arch = "x86_64"), inline(always))]
fn accumulate_portably(mut d: [&mut Row; 2], a: &[Row], b: &[Octet], column: Option<usize>) {
    for (a, b) in a.iter().zip(b) {
        for (parity, d) in d.iter_mut().enumerate() {
            for lane in 0..32 {
                let b = b[4 * parity + (column.unwrap_or(lane) & 3)];
                d[lane] = f32::from_bits(a[lane]).mul_add(b, f32::from_bits(d[lane])).to_bits();
            }
        }
    }
}

#[inline(always)]
fn spread_over_groups(octet: Octet) -> Row {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = simd::Avx2::try_new() {
        return avx2.spread_over_groups(octet);
    }
    Row::from_fn(|lane| octet[place_in_octet(lane / 4)].to_bits())
}

/// Adds the f32 sums of small integers to an s32 accumulator.
#[inline(always)]
pub fn add_integers(old: &Row, sums: &Row, saturate: bool) -> Row {
    Row::from_fn(|lane| {
        let (old, sum) = (old[lane] as i32, f32::from_bits(sums[lane]) as i32);
        (if saturate { old.saturating_add(sum) } else { old.wrapping_add(sum) }) as u32
    })
}

/// Reusable space for one product at a time.
#[derive(Default)]
pub struct Multiplier {
    pub a: Factor,
    pub b: Factor,
    pub a_rows: Vec<Row>,
}

impl Multiplier {
    /// Multiplies the factors into the fragment that `d` names in `rows`.
    pub fn run(
        &mut self,
        product: &Product,
        rows: &mut [Row],
        d: &[Reg],
        adds: bool,
        core: Option<&TensorCore>,
    ) {
        const DISTINCT: &str = "decoding refuses a repeated accumulator";
        const ZERO: Row = Row::splat(0);
        let Multiplier { a, b, a_rows } = self;
        if !adds {
            d.iter().for_each(|reg| rows[reg.index()] = ZERO);
        }
        let (depth, halves) = (a.depth, a.octets.len() / a.depth);
        a_rows.resize(a.octets.len(), ZERO);
        let (a_rows, ty, saturate) = (&mut a_rows[..], product.d, product.saturate);
        simd::widest(
            #[inline(always)]
            move || {
                for (row, &octet) in a_rows.iter_mut().zip(&a.octets) {
                    *row = spread_over_groups(octet);
                }
                for tile in 0..b.octets.len() / depth {
                    #[cfg(target_arch = "x86_64")]
                    if let (Ty::F32, 2, None, Some(avx512)) =
                        (ty, halves, core, simd::Avx512::try_new())
                    {
                        let sums =
                            rows.get_disjoint_mut([0, 1, 2, 3].map(|at| d[4 * tile + at].index()));
                        let (upper, lower) = a_rows.split_at(depth);
                        avx512.accumulate(
                            sums.expect(DISTINCT),
                            [upper, lower],
                            &b.octets[tile * depth..][..depth],
                        );
                        continue;
                    }
                    for half in 0..halves {
                        let (a, b) =
                            (&a_rows[half * depth..][..depth], &b.octets[tile * depth..][..depth]);
                        let pair = tile * halves + half;
                        if ty == Ty::F16 {
                            accumulate_f16(&mut rows[d[pair].index()], a, b, core);
                            continue;
                        }
                        let indices = [d[2 * pair].index(), d[2 * pair + 1].index()];
                        let [even, odd] = rows.get_disjoint_mut(indices).expect(DISTINCT);
                        if ty == Ty::F32 {
                            accumulate([even, odd], a, b, None, core);
                        } else {
                            let mut sums = [ZERO; 2];
                            accumulate(sums.each_mut(), a, b, None, None);
                            *even = add_integers(even, &sums[0], saturate);
                            *odd = add_integers(odd, &sums[1], saturate);
                        }
                    }
                }
            },
        );
    }
}

/// Each word of `row` holds an even and an odd column.
#[inline(always)]
fn accumulate_f16(row: &mut Row, a: &[Row], b: &[Octet], core: Option<&TensorCore>) {
    let mut low = Row::from_fn(|lane| from_f16(row[lane]).to_bits());
    let mut high = Row::from_fn(|lane| from_f16(row[lane] >> 16).to_bits());
    accumulate([&mut low, &mut high], a, b, None, core);
    *row = Row::from_fn(|lane| {
        to_f16(f32::from_bits(low[lane])) | to_f16(f32::from_bits(high[lane])) << 16
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::array::from_fn;

    /// The vector kernels and the portable ones must agree to the bit.
    #[test]
    fn every_host_gives_the_same_sums() {
        let mut random = crate::random::Random::new(7);
        let chunks: Vec<Chunk> = (0..32).map(|_| from_fn(|_| random.next() as u8 & 0xBB)).collect();
        for element in [Ty::F16, Ty::BF16].map(Element::dense) {
            let (mut along, mut across) = (Factor::default(), Factor::default());
            along.read_k_major(element, 16, 16, |tile, part| {
                from_fn(|row| chunks[tile * 16 + part * 8 + row])
            });
            across.read_mn_major(element, 16, 16, |index| chunks[index]);
            for (index, k) in (0..16).flat_map(|index| (0..16).map(move |k| (index, k))) {
                let chunk = &chunks[index / 8 * 16 + k / 8 * 8 + index % 8];
                assert_eq!(along.at(index, k), element.read(chunk, k % 8));
                assert_eq!(
                    across.at(index, k),
                    element.read(&chunks[index / 8 * 16 + k], index % 8)
                );
            }
            let a: Vec<Row> = along.octets.iter().map(|&octet| spread_over_groups(octet)).collect();
            assert_eq!(a[3][21], along.at(5, 3).to_bits());
            for column in [None, Some(2)] {
                let [mut got, mut want] = [[Row::splat(0); 2]; 2];
                accumulate_portably(want.each_mut(), &a, &across.octets, column);
                accumulate(got.each_mut(), &a, &across.octets, column, None);
                assert!(got == want);
            }
            #[cfg(target_arch = "x86_64")]
            if let Some(avx512) = simd::Avx512::try_new() {
                let ([mut got, mut want], b) =
                    ([[Row::splat(1 << 30); 4]; 2], &across.octets[..16]);
                avx512.accumulate(got.each_mut(), [&a[..16], &a[16..]], b);
                for (pair, a) in want.as_chunks_mut().0.iter_mut().zip(a.chunks(16)) {
                    accumulate_portably(pair.each_mut(), a, b, None);
                }
                assert!(got == want);
            }
        }
    }
}
