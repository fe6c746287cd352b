//! The `.safetensors` format. Only the header and the wanted array are read, so taking one array
//! from a large checkpoint is cheap.

use super::reader::Reader;
use crate::{DType, Tensor, number};
use serde_json::{Map, Value, json};
use smalti_diag::{Diagnostic, Error, Result, closest, codes};
use std::path::Path;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const METADATA_KEY: &str = "__metadata__";
const MAX_NAMES_LISTED: usize = 12;

/// The format has no magic number: it starts with the header's length, and then a JSON object.
pub(super) fn recognises(start: &[u8]) -> bool {
    start.split_at_checked(8).is_some_and(|(length, header)| {
        (2..=MAX_HEADER_BYTES).contains(&number::read_raw(length))
            && header.trim_ascii_start().first().is_none_or(|&first| first == b'{')
    })
}

fn type_code(dtype: DType) -> Option<String> {
    match dtype {
        DType::I4 | DType::U4 => None,
        DType::F8E4M3 => Some("F8_E4M3".into()),
        DType::F8E5M2 => Some("F8_E5M2".into()),
        _ => Some(dtype.name().to_ascii_uppercase()),
    }
}

pub(super) fn read(reader: &mut Reader, wanted: Option<&str>) -> Result<Tensor> {
    let length = number::read_raw(&reader.exactly(8, "header's length")?);
    let mut arrays: Map<String, Value> = serde_json::from_slice(&reader.exactly(length, "header")?)
        .map_err(|error| reader.damaged(format_args!("its header isn't JSON ({error})")))?;
    arrays.retain(|name, _| name != METADATA_KEY);
    let (name, entry) = arrays
        .iter()
        .find(|(name, _)| arrays.len() == 1 || wanted == Some(name))
        .ok_or_else(|| no_such_array(reader, &arrays, wanted))?;
    let (code, shape, [start, end]) = fields(entry).ok_or_else(|| {
        reader.damaged(format_args!("`{name}` has no valid `dtype`, `shape` and `data_offsets`"))
    })?;
    let dtype = DType::ALL
        .iter()
        .copied()
        .find(|&dtype| type_code(dtype).as_deref() == Some(code))
        .ok_or_else(|| {
            let help = "convert the array to a supported type, such as float32, and save it again";
            reader.unsupported(format_args!("elements of an unsupported type (`{code}`)"), help)
        })?;
    let size = reader.array_size(dtype, &shape)?;
    if end.checked_sub(start) != Some(size) {
        let cause = format!("`{name}` takes {size} bytes, but its offsets are {start} and {end}");
        return Err(reader.damaged(cause));
    }
    reader.skip(start)?;
    let bytes = reader.exactly(size, "data")?;
    // Bytes after the last array mean that something was inserted, which shifts the data.
    let is_last = arrays.values().filter_map(fields).all(|(_, _, [_, other])| other <= end);
    if is_last && !reader.up_to(1)?.is_empty() {
        return Err(reader.damaged("it goes on after its last array"));
    }
    Tensor::from_bytes(dtype, &shape, bytes)
}

fn fields(entry: &Value) -> Option<(&str, Vec<usize>, [u64; 2])> {
    let shape = serde_json::from_value(entry.get("shape")?.clone()).ok()?;
    let offsets = serde_json::from_value(entry.get("data_offsets")?.clone()).ok()?;
    Some((entry.get("dtype")?.as_str()?, shape, offsets))
}

fn no_such_array(reader: &Reader, arrays: &Map<String, Value>, wanted: Option<&str>) -> Error {
    let (path, count) = (reader.path.display(), arrays.len());
    let message = match wanted {
        _ if count == 0 => format!("`{path}` holds no arrays"),
        Some(name) => format!("`{path}` holds {count} arrays, and none is called `{name}`"),
        None => format!("`{path}` holds {count} arrays, and none was chosen"),
    };
    let mut error = Diagnostic::error(codes::ARRAY_NOT_IN_FILE, message);
    if count > 0 {
        let names: Vec<_> =
            arrays.keys().take(MAX_NAMES_LISTED).map(|name| format!("`{name}`")).collect();
        let more = if count > names.len() { ", ..." } else { "" };
        error = error.with_note(format!("they are {}{more}", names.join(", ")));
    }
    if let Some(near) = wanted.and_then(|name| closest(name, arrays.keys().map(String::as_str))) {
        error = error.with_note(format!("the nearest name is `{near}`"));
    }
    error
        .with_help("save the array under the name that is asked for, or in a file of its own")
        .into()
}

/// Everything before the data.
pub(super) fn header(path: &Path, tensor: &Tensor) -> Result<Vec<u8>> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = if name == METADATA_KEY { "array" } else { &name };
    let dtype = type_code(tensor.dtype()).ok_or_else(|| {
        let (path, dtype) = (path.display(), tensor.dtype());
        let message = format!("can't write `{path}`: .safetensors has no type for {dtype}");
        Diagnostic::error(codes::UNSUPPORTED_ARRAY_TYPE, message).with_help("save it as .npy")
    })?;
    let offsets = [0, tensor.bytes().len()];
    let header =
        json!({ name: { "dtype": dtype, "shape": tensor.shape(), "data_offsets": offsets } });
    let mut text = header.to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    Ok([&(text.len() as u64).to_le_bytes()[..], &text].concat())
}
