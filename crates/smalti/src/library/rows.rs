//! How the kernels that work along the last axis share an array out.

use crate::{Builder, Element, Ref, Scalar, Tile};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("rows.rs"));

/// The most elements of a row that a thread holds at a time: on a GPU, 64 in each lane.
const TILE_ELEMENTS: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hardware {
    Gpu,
    Tpu,
}

impl Hardware {
    /// The shape of a chunk. Short rows are taken several at a time.
    fn tile(self, rows: usize, columns: usize) -> [usize; 2] {
        let width = columns.min(TILE_ELEMENTS);
        match self {
            Hardware::Gpu => {
                const BATCH: usize = 2048;
                let width = width.next_multiple_of(8);
                [
                    (BATCH / width.next_power_of_two())
                        .clamp(1, rows.min(BATCH).next_power_of_two()),
                    width,
                ]
            }
            Hardware::Tpu => {
                const BATCH: usize = 1 << 17;
                [
                    (BATCH / columns.clamp(128, BATCH).next_power_of_two())
                        .max(smalti_tpu::SUBLANES as usize)
                        .min(rows),
                    width,
                ]
            }
        }
    }
}

/// One block's rows, cut into chunks of columns. A row that fits in registers is one chunk.
#[derive(Clone, Copy)]
pub(super) struct Rows<'k> {
    k: &'k Builder,
    hardware: Hardware,
    block: Scalar<'k>,
    bands: usize,
    columns: usize,
    /// The shape of a chunk.
    pub tile: [usize; 2],
    pub chunks: usize,
}

impl<'k> Rows<'k> {
    /// Sets the grid. `None` if the array is empty.
    pub fn new(k: &'k Builder, shape: &[usize], hardware: Hardware) -> Option<Rows<'k>> {
        let (&columns, outer) = shape.split_last().filter(|_| !shape.contains(&0))?;
        let (&rows, batch) = outer.split_last().unwrap_or((&1, &[]));
        let [height, width] = hardware.tile(rows, columns);
        let bands = rows.div_ceil(height);
        let [block] =
            k.grid([batch.iter().fold(bands, |blocks, &size| blocks.saturating_mul(size))]);
        Some(Rows {
            k,
            hardware,
            block,
            bands,
            columns,
            tile: [height, width],
            chunks: columns.div_ceil(width),
        })
    }

    /// What to load from and store to: on a TPU, a window of the block's rows.
    pub fn open<T: Element>(self, array: Ref<'k, T>) -> Ref<'k, T> {
        match self.hardware {
            Hardware::Gpu => array,
            Hardware::Tpu => {
                self.part(array, self.chunks * self.tile[1], self.k.constant(0)).window()
            }
        }
    }

    pub fn load<T: Element>(self, array: Ref<'k, T>, chunk: Scalar<'k>) -> Tile<'k, f32> {
        self.view(array, chunk).load().reshape(self.tile).cast()
    }

    pub fn store<T: Element>(self, array: Ref<'k, T>, chunk: Scalar<'k>, values: Tile<'k, f32>) {
        let view = self.view(array, chunk);
        view.store(values.cast::<T>().reshape(view.shape()));
    }

    /// Which elements of a chunk are inside the row.
    pub fn inside(self, chunk: Scalar<'k>) -> Tile<'k, bool> {
        self.k.iota(self.tile, 1).lt(self.columns - chunk * self.tile[1])
    }

    /// A value for each row, repeated along it.
    pub fn spread(self, values: Tile<'k, f32>) -> Tile<'k, f32> {
        values.broadcast(self.tile, [0])
    }

    fn view<T: Element>(self, array: Ref<'k, T>, chunk: Scalar<'k>) -> Ref<'k, T> {
        match (self.hardware, array.shape().len()) {
            (Hardware::Tpu, 2) => array.tile(self.tile, (0, chunk)),
            _ => self.part(array, self.tile[1], chunk),
        }
    }

    /// The `chunk`th `width` columns of the block's rows of a parameter.
    fn part<T: Element>(
        self,
        mut array: Ref<'k, T>,
        width: usize,
        chunk: Scalar<'k>,
    ) -> Ref<'k, T> {
        let shape = array.shape();
        let Some(batch_axes) = shape.len().checked_sub(2) else {
            return array.tile([width], [chunk]);
        };
        for axis in 0..batch_axes {
            let inner = shape[axis + 1..batch_axes]
                .iter()
                .fold(self.bands, |blocks, &size| blocks.saturating_mul(size));
            array = array.at(self.block / inner % shape[axis]);
        }
        array.tile([self.tile[0], width], [self.block % self.bands, chunk])
    }
}
