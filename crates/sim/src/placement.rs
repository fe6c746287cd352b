//! Buffers that keep the addresses which their owner knows them by, and the views that a kernel gets of them.

/// For a caller whose pointers are also data, as in a table. Without it, the simulator picks the addresses.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// Where each of the launch's buffers starts. They are multiples of 16, and no two buffers overlap.
    pub addresses: Vec<u64>,
    /// The kernel may reach only their elements, and reports name those.
    pub views: Vec<View>,
}

/// A strided array inside a buffer. Views may overlap.
#[derive(Clone, Debug)]
pub struct View {
    /// What reports call it.
    pub name: String,
    /// The parameter that points to it. An address that derives from that parameter must stay in this
    /// view, even where another is next to it. With none, any address may reach it.
    pub param: Option<usize>,
    /// Its place among the launch's buffers.
    pub buffer: usize,
    /// The bytes from the buffer's start to its first element.
    pub offset: u64,
    /// The size of an element.
    pub element_bytes: u64,
    /// The size of each axis.
    pub shape: Vec<u64>,
    /// In elements, one for each axis.
    pub strides: Vec<u64>,
}

impl View {
    /// The bytes from its first element to the end of its last, or `u64::MAX` if that is more.
    pub fn extent(&self) -> u64 {
        if self.shape.contains(&0) {
            return 0;
        }
        let steps = self.shape.iter().zip(&self.strides);
        let steps = steps.map(|(size, &stride)| (size - 1).saturating_mul(stride));
        steps.fold(1, u64::saturating_add).saturating_mul(self.element_bytes)
    }
}
