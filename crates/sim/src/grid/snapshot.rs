//! A copy of the arrays that a kernel can write, so that it can run again.

use crate::setup::Setup;
use smalti_diag::Result;
use smalti_tensor::memory;

/// Each array with its position.
pub struct Snapshot(Vec<(usize, Vec<u8>)>);

impl Snapshot {
    pub fn of(setup: &Setup, arrays: &[&mut [u8]]) -> Result<Snapshot> {
        let written = setup.arrays.iter().enumerate().filter(|(_, array)| array.is_written);
        let copy =
            |index: usize, name| memory::copy(arrays[index], format_args!("a copy of `{name}`"));
        let copies = written.map(|(index, array)| Ok((index, copy(index, &array.name)?)));
        copies.collect::<Result<_>>().map(Snapshot)
    }

    pub fn restore(&self, arrays: &mut [&mut [u8]]) {
        self.0.iter().for_each(|(index, bytes)| arrays[*index].copy_from_slice(bytes));
    }

    pub fn matches(&self, arrays: &[&mut [u8]]) -> bool {
        self.0.iter().all(|(index, bytes)| *arrays[*index] == **bytes)
    }
}
