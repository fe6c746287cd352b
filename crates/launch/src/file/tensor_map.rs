//! Reads a launch file's tensor maps.

use super::arrays;
use super::arrays::buffer_id;
use super::json::{Node, Object};
use crate::tensor_map::row_major_strides;
use crate::{Buffer, Format, Im2col, MapOptions, Swizzle, TensorMap};
use smalti_diag::Result;

const KEYS: &[&str] = &[
    "buffer",
    "box",
    "swizzle",
    "dtype",
    "offset",
    "shape",
    "strides",
    "format",
    "fill",
    "element_strides",
    "atomicity",
    "l2_promotion",
    "interleave",
    "im2col",
];

pub(super) fn tensor_map(node: Node, buffers: &[Buffer]) -> Result<TensorMap> {
    let object = node.object(KEYS)?;
    let id = buffer_id(object.required("buffer")?, buffers)?;
    let box_shape = object.required("box")?.list(Node::u32)?;
    let swizzle = object.optional("swizzle", swizzle)?.unwrap_or(Swizzle::None);
    let mut map = TensorMap::whole(id, &buffers[id], &box_shape, swizzle);
    map.dtype = object.optional("dtype", arrays::dtype)?.unwrap_or(map.dtype);
    map.offset = object.optional("offset", Node::u64)?.unwrap_or(0);
    match object.optional("shape", |node| node.list(Node::u64))? {
        Some(shape) => (map.strides, map.shape) = (row_major_strides(&shape), shape),
        None if map.dtype.bits() != buffers[id].dtype.bits() => {
            let message = "a view with elements of another size needs a `shape`";
            return Err(
                node.error(message, format!("add the view's shape, in elements of {}", map.dtype))
            );
        }
        None => {}
    }
    map.strides = object.optional("strides", |node| node.list(Node::u64))?.unwrap_or(map.strides);
    Ok(TensorMap { options: options(&object)?, ..map })
}

fn swizzle(node: Node) -> Result<Swizzle> {
    let swizzle = node.u32().ok().and_then(Swizzle::from_bytes);
    swizzle.ok_or_else(|| node.expected("a swizzle of 0, 32, 64 or 128 bytes"))
}

fn options(object: &Object) -> Result<MapOptions> {
    object.optional("interleave", no_interleave)?;
    let plain = MapOptions::default();
    let fill = |node| choice(node, &[("zero", false), ("nan", true)]);
    Ok(MapOptions {
        format: object.optional("format", |it| choice(it, &Format::NAMES))?.unwrap_or(plain.format),
        nan_fill: object.optional("fill", fill)?.unwrap_or(plain.nan_fill),
        element_strides: object.optional("element_strides", |node| node.list(Node::u32))?,
        atomicity: object.optional("atomicity", Node::u32)?.unwrap_or(plain.atomicity),
        l2_promotion: object.optional("l2_promotion", Node::u32)?.unwrap_or(plain.l2_promotion),
        im2col: object.optional("im2col", im2col)?,
    })
}

fn choice<T: Copy>(node: Node, choices: &[(&str, T)]) -> Result<T> {
    let word = node.string().unwrap_or_default();
    choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        node.expected(&format!(r#"one of "{}""#, words.join(r#"", ""#)))
    })
}

/// NVIDIA's manuals don't say what the dimensions of an interleaved map count, so not even its
/// bounds could be checked.
fn no_interleave(node: Node) -> Result<()> {
    if node.u32()? != 0 {
        let help = "use 0, and view each slice of channels as the last dimension";
        return Err(node.error("smalti doesn't model interleaved tensor maps", help));
    }
    Ok(())
}

fn im2col(node: Node) -> Result<Im2col> {
    let object = node.object(&["lower", "upper"])?;
    let offset = |node: Node| Ok(node.integer(i32::MIN.into(), i32::MAX.into())? as i32);
    let corner = |key| object.required(key)?.list(offset);
    Ok(Im2col { lower: corner("lower")?, upper: corner("upper")? })
}
