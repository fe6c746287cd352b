//! Reads a launch file's parameters: scalars, pointers and structures.

use super::arrays::buffer_id;
use super::json::{Node, Object};
use super::tensor_map::tensor_map;
use crate::validate::MAX_PARAM_BYTES;
use crate::{Buffer, Field, Param, Struct};
use smalti_diag::Result;
use smalti_tensor::{DType, number};

/// The keys beside the names of the element types.
const KEYS: &[&str] = &["buffer", "offset", "tensor_map", "null", "bytes", "struct"];
const MAX_NESTING: usize = 16;

pub(super) fn param(node: Node, buffers: &[Buffer]) -> Result<Param> {
    value(&node.object(&keys(&[]))?, buffers, 0)
}

fn keys(others: &[&'static str]) -> Vec<&'static str> {
    let types = DType::ALL.iter().map(|dtype| dtype.name());
    others.iter().chain(KEYS).copied().chain(types).collect()
}

/// The `fields` of a buffer, or of the innermost of `depth` structures.
pub(super) fn fields(owner: &Object, buffers: &[Buffer], depth: usize) -> Result<Vec<Field>> {
    let keys = keys(&["at"]);
    let field = |node: Node| {
        let mut object = node.object(&keys)?;
        let at_node = object.required("at")?;
        object.members.retain(|member| member.name != "at");
        let (at, value) = (at_node.u64()?, value(&object, buffers, depth)?);
        // A launch keeps these as plain bytes, so only here is their alignment known.
        let is_number = matches!(value, Param::Bytes(_)) && object.get("bytes").is_none();
        if is_number && !at.is_multiple_of(value.size() as u64) {
            return Err(at_node.expected(&format!("a multiple of {}", value.size())));
        }
        Ok(Field { at, value })
    };
    Ok(owner.optional("fields", |node| node.list(field))?.unwrap_or_default())
}

fn structure(node: Node, buffers: &[Buffer], depth: usize) -> Result<Struct> {
    if depth == MAX_NESTING {
        let message = format!("structures are nested more than {MAX_NESTING} deep");
        return Err(node.error(message, "list the inner fields in the outer structure"));
    }
    let object = node.object(&["size", "bytes", "fields"])?;
    Ok(Struct {
        size: object.required("size")?.integer(1, MAX_PARAM_BYTES as i128)? as usize,
        bytes: object.optional("bytes", bytes)?.unwrap_or_default(),
        fields: fields(&object, buffers, depth + 1)?,
    })
}

fn bytes(node: Node) -> Result<Vec<u8>> {
    node.list(|byte| Ok(byte.integer(0, 255)? as u8))
}

fn value(object: &Object, buffers: &[Buffer], depth: usize) -> Result<Param> {
    if let Some(name) = object.get("buffer") {
        object.allow_only(&["buffer", "offset"])?;
        let offset = object.optional("offset", Node::u64)?.unwrap_or(0);
        return Ok(Param::Buffer { buffer: buffer_id(name, buffers)?, offset });
    }
    let not_one_value = || {
        object.node.error(
            "a parameter must be one value",
            r#"write it like {"buffer": "a"} or {"i32": 5}"#,
        )
    };
    let [member] = &object.members[..] else { return Err(not_one_value()) };
    let value = member.value;
    match member.name.as_str() {
        "tensor_map" => tensor_map(value, buffers).map(Param::TensorMap),
        "null" if value.text() == "true" => Ok(Param::Null),
        "null" => Err(value.expected("`true`")),
        "bytes" => bytes(value).map(Param::Bytes),
        "struct" => structure(value, buffers, depth).map(Param::Struct),
        name => scalar(value, DType::from_name(name).ok_or_else(not_one_value)?),
    }
}

fn scalar(node: Node, dtype: DType) -> Result<Param> {
    let bits = dtype.bits();
    let raw = match dtype {
        DType::Bool => node.boolean()?.into(),
        _ if dtype.is_float() => float(node, dtype)?,
        _ if dtype.is_signed_int() => node.integer(-1 << (bits - 1), (1 << (bits - 1)) - 1)? as u64,
        _ => node.integer(0, (1 << bits) - 1)? as u64,
    };
    Ok(match dtype {
        DType::I32 | DType::U32 => Param::I32(raw as i32),
        DType::I64 | DType::U64 => Param::I64(raw as i64),
        DType::F32 => Param::F32(f32::from_bits(raw as u32)),
        DType::I4 => Param::Bytes(vec![raw as u8 & 0xf]),
        _ => Param::Bytes(raw.to_le_bytes()[..dtype.bytes()].to_vec()),
    })
}

fn float(node: Node, dtype: DType) -> Result<u64> {
    let (text, is_number) = match node.text() {
        quoted @ (r#""nan""# | r#""inf""# | r#""-inf""#) => (quoted.trim_matches('"'), false),
        text => (text, true),
    };
    // Going through `f64` would round an `f32` twice.
    let value = if dtype == DType::F32 {
        text.parse::<f32>().ok().map(f64::from)
    } else {
        text.parse().ok()
    };
    let raw = value.map(|value| number::encode(dtype, value));
    raw.filter(|&raw| !is_number || number::decode(dtype, raw).is_finite()).ok_or_else(|| {
        node.expected(&format!(r#"a number in the range of {dtype}, "nan", "inf" or "-inf""#))
    })
}
