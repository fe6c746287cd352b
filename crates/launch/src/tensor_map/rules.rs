//! The rules of `cuTensorMapEncodeTiled` and `cuTensorMapEncodeIm2col`.

use super::{Format, Im2col, Swizzle, TensorMap};
use crate::Buffer;
use smalti_diag::{Diagnostic, Result, codes};
use smalti_tensor::DType;

/// A broken rule: the cause and the fix.
type Rule = Result<(), (String, &'static str)>;

impl TensorMap {
    /// Checks the driver's rules, and that the view lies in `buffer`, whose own address is taken to
    /// be aligned.
    pub fn validate(&self, buffer: &Buffer) -> Result<()> {
        self.check_type()
            .and_then(|()| self.check_rank())
            .and_then(|()| self.check_view())
            .and_then(|()| self.check_box())
            .and_then(|()| self.check_options())
            .and_then(|()| self.check_packing())
            .and_then(|()| self.options.im2col.iter().try_for_each(|it| self.check_corners(it)))
            .and_then(|()| self.check_extent(buffer.size()))
            .map_err(|(cause, help)| {
                let message = format!("the tensor map of `{}` is invalid: {cause}", buffer.name);
                Diagnostic::error(codes::INVALID_TENSOR_MAP, message).with_help(help).into()
            })
    }

    fn check_type(&self) -> Rule {
        if self.dtype.bits() < 8 {
            let cause = format!("its elements are {}, which is less than a byte", self.dtype);
            return Err((cause, "view the buffer as u8, with half as many columns"));
        }
        let is_float = matches!(self.dtype, DType::F16 | DType::BF16 | DType::F32 | DType::F64);
        let (what, help) = match self.options.format {
            Format::Tf32 if self.dtype != DType::F32 => {
                ("rounded to tf32", "view the buffer as f32")
            }
            format if format.packed_bits().is_some() && self.dtype != DType::U8 => {
                ("unpacked", "view the buffer as u8, and count its shape and its box in bytes")
            }
            _ if self.options.nan_fill && !is_float => {
                ("filled with NaN", "fill with zeros, or use a float of 16 bits or more")
            }
            _ => return Ok(()),
        };
        Err((format!("its elements are {}, which can't be {what}", self.dtype), help))
    }

    fn check_rank(&self) -> Rule {
        let rank = self.shape.len();
        if !(1..=5).contains(&rank) {
            return Err((
                format!("it has {rank} dimensions"),
                "view the buffer with 1 to 5 dimensions",
            ));
        }
        let is_im2col = self.options.im2col.is_some();
        if is_im2col && (rank < 3 || self.box_shape.len() != 2) {
            let cause = format!("it is im2col, of rank {rank} with the box {:?}", self.box_shape);
            return Err((
                cause,
                "view the buffer as NWC, NHWC or NDHWC; the box is [pixels, channels]",
            ));
        }
        let steps = self.options.element_strides.as_ref();
        for (what, length) in [
            ("box", if is_im2col { rank } else { self.box_shape.len() }),
            ("list of strides", self.strides.len()),
            ("list of element strides", steps.map_or(rank, Vec::len)),
        ] {
            if length != rank {
                let cause = format!("its shape has {rank} entries, and its {what} has {length}");
                return Err((cause, "give one entry for each dimension, outermost first"));
            }
        }
        Ok(())
    }

    fn check_view(&self) -> Rule {
        if let Some(size) = self.shape.iter().find(|size| !(1..=1 << 32).contains(*size)) {
            return Err((format!("a dimension has size {size}"), "keep each size from 1 to 2^32"));
        }
        if !self.offset.is_multiple_of(16) {
            let cause = format!("it starts {} bytes into the buffer", self.offset);
            return Err((cause, "start the view at a multiple of 16 bytes"));
        }
        let (outer, inner) = self.strides.split_at(self.strides.len() - 1);
        if inner != [1] {
            let cause = format!("its last stride is {}", inner[0]);
            return Err((cause, "list the contiguous dimension last, with a stride of 1"));
        }
        for (axis, &stride) in outer.iter().enumerate() {
            let bytes = u128::from(stride) * self.dtype.bytes() as u128;
            let help = match bytes {
                _ if bytes >= 1 << 40 => "keep each stride under 2^40 bytes",
                _ if !bytes.is_multiple_of(16) => "pad the rows to a multiple of 16 bytes",
                _ => continue,
            };
            return Err((format!("dimension {axis} has a stride of {bytes} bytes"), help));
        }
        Ok(())
    }

    fn check_box(&self) -> Rule {
        let (pixels, sides) = self.box_shape.split_at(self.options.im2col.iter().len());
        if let Some(pixels) = pixels.iter().find(|pixels| !(1..=1024).contains(*pixels)) {
            return Err((format!("its box has {pixels} pixels"), "copy from 1 to 1024 at a time"));
        }
        if let Some(side) = sides.iter().find(|side| !(1..=256).contains(*side)) {
            return Err((format!("a side of its box is {side}"), "keep each side from 1 to 256"));
        }
        let row = self.box_shape[self.box_shape.len() - 1] * self.dtype.bytes() as u32;
        if !row.is_multiple_of(16) {
            let cause = format!("a row of its box is {row} bytes");
            return Err((cause, "make the box's last side a multiple of 16 bytes"));
        }
        let span = self.swizzle.bytes();
        if self.swizzle != Swizzle::None && row > span {
            let cause =
                format!("a row of its box is {row} bytes, and its swizzle spans only {span}");
            return Err((cause, "shorten the box's last side, or widen the swizzle"));
        }
        Ok(())
    }

    fn check_options(&self) -> Rule {
        let (atomicity, promotion) = (self.options.atomicity, self.options.l2_promotion);
        let steps = self.options.element_strides.as_deref().unwrap_or(&[1]);
        if !steps.iter().all(|step| (1..=8).contains(step)) || steps.last() != Some(&1) {
            let cause = format!("its element strides are {steps:?}");
            return Err((cause, "keep each from 1 to 8, and the last at 1"));
        }
        if atomicity != 16 && !(matches!(atomicity, 32 | 64) && self.swizzle == Swizzle::Bytes128) {
            let cause =
                format!("its swizzle of {} has an atomicity of {atomicity}", self.swizzle.bytes());
            return Err((cause, "use 16 bytes, or with a swizzle of 128 also 32 or 64"));
        }
        if !matches!(promotion, 0 | 64 | 128 | 256) {
            return Err((
                format!("its L2 promotion is {promotion}"),
                "use 0, 64, 128 or 256 bytes",
            ));
        }
        Ok(())
    }

    fn check_packing(&self) -> Rule {
        let (format, last) = (self.options.format, self.shape.len() - 1);
        let Some(bits) = format.packed_bits() else { return Ok(()) };
        let (row, box_row) = (self.shape[last], self.box_shape[self.box_shape.len() - 1]);
        if format.values(row) > 1 << 32 || format.values(box_row.into()) > 256 {
            let cause = format!("its rows are {row} bytes, and those of its box {box_row}");
            return Err((cause, "keep a row within 2^32 values, and one of the box within 256"));
        }
        if !format.is_padded() {
            return Ok(());
        }
        let unit = 16 * bits;
        if box_row != unit || !row.is_multiple_of(unit.into()) {
            let cause = format!("its rows are {row} bytes, and those of its box {box_row}");
            return Err((
                cause,
                "give the box 128 values, in 64 or 96 bytes, and a row a multiple",
            ));
        }
        if !self.strides[..last].iter().chain([&self.offset]).all(|it| it.is_multiple_of(32)) {
            let cause = "its offset and strides aren't all multiples of 32 bytes".into();
            return Err((cause, "align the rows of a padded format to 32 bytes"));
        }
        let has_swizzle = matches!(self.swizzle, Swizzle::None | Swizzle::Bytes128);
        if !has_swizzle || (format == Format::B4x16P64 && self.options.atomicity == 64) {
            let cause = "its format doesn't take its swizzle".into();
            return Err((cause, "use none or 128 bytes, with an atomicity under 64 for 4 bits"));
        }
        Ok(())
    }

    fn check_corners(&self, Im2col { lower, upper }: &Im2col) -> Rule {
        let image = &self.shape[1..self.shape.len() - 1];
        if lower.len() != image.len() || upper.len() != image.len() {
            let cause =
                format!("its images are {image:?}, and its corners {lower:?} and {upper:?}");
            return Err((cause, "give an entry for each dimension but the first and the last"));
        }
        let limit = [1 << 15, 1 << 7, 1 << 4][image.len() - 1];
        if let Some(corner) = lower.iter().chain(upper).find(|it| !(-limit..limit).contains(*it)) {
            let cause = format!("a corner is at {corner}, outside {} to {}", -limit, limit - 1);
            return Err((cause, "use less padding, or a smaller filter"));
        }
        let width = |axis: usize| image[axis] as i64 + i64::from(upper[axis] - lower[axis]);
        if (0..image.len()).any(|axis| width(axis) < 1) {
            let cause = format!("the corners {lower:?} and {upper:?} leave nothing of {image:?}");
            return Err((cause, "measure `lower` from the first pixel, and `upper` from the last"));
        }
        Ok(())
    }

    fn check_extent(&self, buffer_size: u64) -> Rule {
        let end = u128::from(self.offset) + u128::from(self.extent());
        if end > u128::from(buffer_size) {
            let cause = format!("it ends at byte {end} of a buffer of {buffer_size} bytes");
            return Err((cause, "make the view's offset, shape or strides smaller"));
        }
        Ok(())
    }
}
