//! The inner loops of matrix products on x86-64. `pulp`'s portable vectors can't widen or transpose.

use super::element::{Chunk, Octet};
use crate::lanes::Row;
use crate::simd::{Avx2, Avx512};
// `pulp::cast` goes through memory in builds with debug assertions, which doubles a product's time.
use bytemuck::must_cast as cast;
use std::arch::x86_64::{__m128, __m128i, __m256, __m512, _mm256_cvtph_ps};

impl Avx512 {
    /// As [`super::product::accumulate`] for a fragment, on both halves of 16 rows at once: it takes
    /// eight independent sums to keep the host's multipliers busy.
    #[inline(always)]
    pub fn accumulate(self, d: [&mut Row; 4], [upper, lower]: [&[Row]; 2], b: &[Octet]) {
        let Avx512 { avx512f } = self;
        self.vectorize(
            #[inline(always)]
            move || {
                let mut sums: [[__m512; 2]; 4] = cast([d[0].0, d[1].0, d[2].0, d[3].0]);
                for ((upper, lower), b) in upper.iter().zip(lower).zip(b) {
                    let a: [[__m512; 2]; 2] = cast([upper.0, lower.0]);
                    let [even, odd]: [__m128; 2] = cast(*b);
                    let b =
                        [avx512f._mm512_broadcast_f32x4(even), avx512f._mm512_broadcast_f32x4(odd)];
                    for row in 0..4 {
                        for part in 0..2 {
                            sums[row][part] = avx512f._mm512_fmadd_ps(
                                a[row / 2][part],
                                b[row % 2],
                                sums[row][part],
                            );
                        }
                    }
                }
                for row in 0..4 {
                    d[row].0 = cast(sums[row]);
                }
            },
        )
    }
}

/// Call these inside [`Avx2::vectorize`].
impl Avx2 {
    /// See [`super::product::accumulate`].
    #[inline(always)]
    pub fn accumulate(
        self,
        [even_row, odd_row]: [&mut Row; 2],
        a: &[Row],
        b: &[Octet],
        column: Option<usize>,
    ) {
        let Avx2 { avx, fma, .. } = self;
        let [mut even, mut odd]: [[__m256; 4]; 2] = [cast(even_row.0), cast(odd_row.0)];
        for (a, b) in a.iter().zip(b) {
            let (a, [low, high]): ([__m256; 4], [__m128; 2]) = (cast(a.0), cast(*b));
            let (first, second) = match column {
                None => (avx._mm256_set_m128(low, low), avx._mm256_set_m128(high, high)),
                Some(at) => (avx._mm256_set1_ps(b[at & 3]), avx._mm256_set1_ps(b[4 + (at & 3)])),
            };
            for part in 0..4 {
                even[part] = fma._mm256_fmadd_ps(a[part], first, even[part]);
                odd[part] = fma._mm256_fmadd_ps(a[part], second, odd[part]);
            }
        }
        (even_row.0, odd_row.0) = (cast(even), cast(odd));
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    fn widen(self, halves: __m128i, is_bf16: bool) -> Octet {
        match is_bf16 {
            true => {
                cast(self.avx2._mm256_slli_epi32::<16>(self.avx2._mm256_cvtepu16_epi32(halves)))
            }
            // SAFETY: `self` proves that the host has F16C, for which `pulp` has no safe wrappers.
            false => cast(unsafe { _mm256_cvtph_ps(halves) }),
        }
    }

    /// Widens eight 16-bit values of one `k`.
    #[inline(always)]
    pub fn widen_across(self, chunk: Chunk, is_bf16: bool) -> Octet {
        const EVENS_FIRST: Chunk = [0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15];
        self.widen(self.ssse3._mm_shuffle_epi8(cast(chunk), cast(EVENS_FIRST)), is_bf16)
    }

    /// Widens and transposes eight rows of eight 16-bit values.
    #[inline(always)]
    pub fn widen_along(self, rows: [Chunk; 8], is_bf16: bool, out: &mut [Octet]) {
        let mut v: [__m128i; 8] = cast(rows);
        v = [v[0], v[2], v[4], v[6], v[1], v[3], v[5], v[7]];
        // Three perfect shuffles transpose an 8 by 8 matrix.
        for _ in 0..3 {
            let old = v;
            for i in 0..4 {
                v[2 * i] = self.sse2._mm_unpacklo_epi16(old[i], old[i + 4]);
                v[2 * i + 1] = self.sse2._mm_unpackhi_epi16(old[i], old[i + 4]);
            }
        }
        for (out, halves) in out[..8].iter_mut().zip(v) {
            *out = self.widen(halves, is_bf16);
        }
    }

    /// Gives each lane the value of its group of four lanes.
    #[inline(always)]
    pub fn spread_over_groups(self, octet: Octet) -> Row {
        let (avx, values) = (self.avx, cast(octet));
        Row(cast([
            avx._mm256_permute_ps::<0x00>(values),
            avx._mm256_permute_ps::<0x55>(values),
            avx._mm256_permute_ps::<0xAA>(values),
            avx._mm256_permute_ps::<0xFF>(values),
        ]))
    }
}
