//! Rung 6: a transform of your own. It regroups a projection's output by attention head, and that
//! folds into the tensor map, so one TMA instruction still does the whole copy.

use smalti::transform::{MemRefTransform, View};
use smalti::{DType, Kernel, Result, Tensor, f16};

const TOKENS: usize = 200;
const HEADS: usize = 4;
const DEPTH: usize = 64;
const TILE: [usize; 3] = [HEADS, 32, DEPTH];

/// Sees `[tokens, heads × depth]` as `[heads, tokens, depth]`.
pub struct SplitHeads {
    pub heads: usize,
}

impl MemRefTransform for SplitHeads {
    fn apply(&self, view: View) -> Result<View> {
        match *view.shape() {
            [tokens, width] if width.is_multiple_of(self.heads) => {
                view.reshape([tokens, self.heads, width / self.heads])?.transpose([1, 0, 2])
            }
            _ => Err(view.refuse("it needs rows that split evenly into heads")),
        }
    }
}

pub fn kernel() -> Result<Kernel> {
    Kernel::build("own_transform", |k| {
        let x = k.input::<f16>("x", [TOKENS, HEADS * DEPTH]);
        let y = k.output::<f16>("y", [HEADS, TOKENS, DEPTH]);
        let [i] = k.grid([TOKENS.div_ceil(TILE[1])]);

        let by_head = x.transform(&SplitHeads { heads: HEADS });
        let (buffer, landed) = (k.smem::<f16>(TILE), k.barrier(1));
        k.copy_async(by_head.tile(TILE, (0, i, 0)), buffer, landed);
        landed.wait();
        y.tile(TILE, (0, i, 0)).store(buffer.load());
    })
}

pub fn data() -> Result<(Vec<Tensor>, Tensor)> {
    let x = Tensor::random(DType::F16, &[TOKENS, HEADS * DEPTH], 1)?;
    let values = x.to_vec::<f16>()?;
    let head = |head| values.chunks(DEPTH).skip(head).step_by(HEADS).flatten().copied();
    let by_head: Vec<f16> = (0..HEADS).flat_map(head).collect();
    Ok((vec![x], Tensor::from_slice(&[HEADS, TOKENS, DEPTH], &by_head)?))
}

pub fn main() -> Result<()> {
    smalti_examples::run_and_check(&kernel()?, data()?)
}
