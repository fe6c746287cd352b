//! The host function, which makes tensor maps from constants and its buffers' addresses, and then runs
//! one `gpu.launch`.

use super::state::State;
use super::value::{Value, mistyped};
use crate::mlir::{MemRefType, Module, Op, Result, Type, malformed, unsupported};
use crate::scalar::pointer::Base;
use crate::scalar::{Pointer, Scalar};
use smalti_diag::{Diagnostic, codes};
use smalti_gpu::{Feature, Target};
use smalti_launch::{Buffer, Im2col, Launch, MapOptions, Param, Swizzle, TensorMap};
use smalti_tensor::DType;

const MAX_BUFFERS: usize = Target::PARAMETER_BYTES as usize / 8;

/// The one function that has a body.
pub(super) fn function(module: &Module) -> Result<&Op> {
    if module.root.attribute("mosaic_gpu.collective_metadata_used").is_some() {
        return Err(unsupported("a kernel that reaches other devices")
            .with_help("run it with stock Mosaic"));
    }
    let has_body = |op: &&Op| op.regions.iter().any(|it| !it.ops.is_empty());
    match module.root.region(0)?.ops.iter().filter(has_body).collect::<Vec<_>>()[..] {
        [main] if &*main.name == "func.func" => Ok(main),
        _ => Err(malformed("the module doesn't have just one function with a body")),
    }
}

pub(super) fn run<'m>(state: &mut State<'m>, main: &'m Op) -> Result<Launch> {
    let body = main.region(0)?;
    let [_stream, table] = &mut state.values[body.arguments.clone()] else {
        return Err(malformed("the host function doesn't take a stream and a table of buffers"));
    };
    *table = Pointer::new(Base::Arguments, 0).into();
    state.region(body)?;
    let mut launch =
        state.host.launch.take().ok_or_else(|| malformed("the module has no `gpu.launch`"))?;

    let name = main.string("sym_name")?.trim_end_matches("_mosaic_gpu");
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    launch.entry = format!("mosaic_{name}");
    launch.buffers = match &state.host.signature {
        Some(signature) => signature.buffers.clone(),
        None => {
            let count = state.host.described.last_key_value().map_or(0, |it| it.0 + 1);
            (0..count)
                .map(|it| state.host.described.remove(&it).unwrap_or_else(|| bytes(it, 1)))
                .collect()
        }
    };
    launch.params =
        (0..launch.buffers.len()).map(|buffer| Param::Buffer { buffer, offset: 0 }).collect();
    if state.target.has(Feature::Tma) {
        launch.params.extend(state.host.maps.values().cloned().map(Param::TensorMap));
    }
    launch.dynamic_shared_bytes = state.fallbacks.shared_bytes();
    check_size(&launch, state.target)?;
    Ok(launch)
}

fn bytes(index: usize, count: usize) -> Buffer {
    Buffer { name: format!("buffer{index}"), dtype: DType::U8, shape: vec![count] }
}

fn check_size(launch: &Launch, target: Target) -> Result<()> {
    let (needed, limit) = (launch.dynamic_shared_bytes, target.features().shared_bytes);
    if needed > limit {
        let message =
            format!("a block needs {needed} bytes of shared memory, but {target} has {limit}");
        return Err(Diagnostic::error(codes::TOO_MUCH_SHARED_MEMORY, message)
            .with_help("use fewer stages or smaller tiles, or share memory with a `Union`"));
    }
    let size =
        launch.params.iter().fold(0usize, |at, it| at.next_multiple_of(it.align()) + it.size());
    if size > Target::PARAMETER_BYTES as usize {
        let message = format!(
            "the kernel's buffers and tensor maps take {size} bytes of arguments, but {target} allows {}",
            Target::PARAMETER_BYTES
        );
        return Err(Diagnostic::error(codes::LAUNCH_TOO_LARGE, message).with_help(
            "copy in fewer different shapes, since each takes a tensor map of 128 bytes",
        ));
    }
    Ok(())
}

/// A load from the table of buffers, or of the tensor maps that were made in an `alloca`.
pub(super) fn load(state: &mut State, pointer: &Pointer, ty: &Type) -> Result<Value> {
    match (pointer.base, pointer.offset.as_constant(), ty) {
        (Base::Host(_), Some(0), Type::Array(..)) => Ok(Pointer::new(Base::TensorMaps, 0).into()),
        (Base::Arguments, Some(offset), Type::Pointer(0)) if offset % 8 == 0 => {
            let place = (offset / 8) as usize;
            let buffer = match &state.host.signature {
                Some(signature) => signature.table.get(place).copied(),
                None => Some(place).filter(|&it| it < MAX_BUFFERS),
            };
            let buffer =
                buffer.ok_or_else(|| malformed(format!("the call has no buffer {place}")))?;
            state.host.described.entry(buffer).or_insert_with(|| bytes(buffer, 1));
            Ok(Pointer::new(Base::Buffer(buffer), 0).into())
        }
        _ => Err(unsupported("this load outside `gpu.launch`")),
    }
}

pub(super) fn store(state: &mut State, pointer: &Pointer, value: &Value) -> Result<()> {
    let (Base::Host(allocation), Some(offset)) = (pointer.base, pointer.offset.as_constant())
    else {
        return Err(unsupported("this store outside `gpu.launch`"));
    };
    state.host.memory.insert((allocation, offset), value.scalar()?.clone());
    Ok(())
}

/// Takes a buffer's type from the first memref of it. MLIR's integers have no sign.
pub(super) fn describe(state: &mut State, pointer: &Pointer, memref: &MemRefType) {
    let (Base::Buffer(index), Some(size)) = (pointer.base, memref.bytes()) else { return };
    let dtype = match memref.element {
        Type::Int(1) => Some(DType::Bool),
        Type::Int(bits) => DType::from_name(&format!("i{bits}")),
        Type::Float(float) => float.dtype(),
        _ => None,
    };
    let (raw, shape) =
        (bytes(index, size as usize), memref.shape.iter().map(|&it| it as usize).collect());
    if let Some(known) = state.host.described.get_mut(&index).filter(|it| **it == bytes(index, 1)) {
        *known = dtype.map_or(raw.clone(), |dtype| Buffer { dtype, shape, ..raw });
    }
}

/// A call of Mosaic's runtime, which makes a tensor map.
pub(super) fn call(state: &mut State, op: &Op) -> Result<()> {
    let is_im2col = match op.string("callee")? {
        "mosaic_gpu_init_tma_desc" if state.host.launch.is_none() => false,
        "mosaic_gpu_init_tma_im2col_desc" if state.host.launch.is_none() => true,
        name => return Err(unsupported(format_args!("a call of `{name}`"))),
    };
    let varying = || unsupported("a tensor map that isn't made of constants and one buffer");
    let (place, start) = (state.pointer(op, 0)?, state.pointer(op, 1)?);
    let index =
        Pointer { base: Base::TensorMaps, ..(*place).clone() }.tensor_map().ok_or_else(varying)?;
    let (Base::Buffer(buffer), Some(offset @ 0..)) = (start.base, start.offset.as_constant())
    else {
        return Err(varying());
    };
    let (kind, rank @ 1..=5, swizzle) =
        (state.constant(op, 2)?, state.constant(op, 3)?, state.constant(op, 6)?)
    else {
        return Err(unsupported("a tensor map of over 5 dimensions"));
    };
    let array = |state: &mut State, operand: usize, count: i64, bytes: i64| -> Result<Vec<i64>> {
        let Base::Host(allocation) = state.pointer(op, operand)?.base else {
            return Err(varying());
        };
        let item =
            |at| state.host.memory.get(&(allocation, at * bytes)).and_then(Scalar::as_constant);
        (0..count).map(item).collect::<Option<_>>().ok_or_else(varying)
    };
    let (mut shape, mut strides) = (array(state, 4, rank, 8)?, array(state, 5, rank, 8)?);
    let mut options = MapOptions { l2_promotion: 0, ..MapOptions::default() };
    let mut box_shape = if is_im2col {
        let [lower, upper, steps] = [7, 8, 11].map(|operand| array(state, operand, rank - 2, 4));
        let narrow = |list: Vec<i64>| list.into_iter().map(|it| it as i32).collect();
        options.im2col = Some(Im2col { lower: narrow(lower?), upper: narrow(upper?) });
        let steps = [1].into_iter().chain(steps?.into_iter().map(|it| it as u32)).chain([1]);
        options.element_strides = Some(steps.collect());
        vec![state.constant(op, 10)?, state.constant(op, 9)?]
    } else {
        array(state, 7, rank, 8)?
    };

    use DType::*;
    const TYPES: [(DType, i64); 11] = [
        (U8, 2),
        (U8, 1),
        (U16, 1),
        (U32, 1),
        (U64, 1),
        (F16, 1),
        (F32, 1),
        (BF16, 1),
        (U8, 4),
        (I32, 1),
        (I64, 1),
    ];
    let &(dtype, packing) =
        TYPES.get(kind as usize).ok_or_else(|| unsupported("this type of tensor map"))?;
    let (last, outer) = (rank as usize - 1, box_shape.len() - 1);
    (strides[..last].iter_mut().chain([&mut shape[last], &mut box_shape[outer]]))
        .for_each(|it| *it /= packing);
    let swizzle =
        Swizzle::from_bytes(if swizzle == 16 { 0 } else { swizzle as u32 }).ok_or_else(varying)?;
    let [shape, strides] =
        [shape, strides].map(|list| list.into_iter().map(|it| it as u64).collect());
    let box_shape = box_shape.into_iter().map(|it| u32::try_from(it).unwrap_or(u32::MAX)).collect();
    let map = TensorMap {
        buffer,
        dtype,
        offset: offset as u64,
        shape,
        strides,
        box_shape,
        swizzle,
        options,
    };
    if index != state.host.maps.len() {
        return Err(unsupported("tensor maps that aren't made in order"));
    }
    state.host.maps.insert(index, map);
    Ok(())
}

pub(super) fn launch<'m>(state: &mut State<'m>, op: &'m Op) -> Result<()> {
    // Its operands are tokens, the grid, the block, perhaps the cluster, and the shared bytes.
    let counts = op.numbers("operandSegmentSizes")?;
    let [tokens @ 0..=8, 1, 1, 1, 1, 1, 1, is_cluster @ (0 | 1), _, _, has_bytes, ..] = counts[..]
    else {
        return Err(mistyped());
    };
    if state.host.launch.is_some() {
        return Err(unsupported("a second `gpu.launch`"));
    }
    let mut operands = tokens as usize..;
    let mut size = |least: u32| {
        let size = u32::try_from(state.constant(op, operands.next().unwrap_or_default())?).ok();
        size.filter(|&it| it >= least && it <= i32::MAX as u32).ok_or_else(|| {
            Diagnostic::error(
                codes::LAUNCH_TOO_LARGE,
                "a size of the launch isn't from 1 to 2³¹ − 1",
            )
            .with_help("give each axis of the grid, the block and the cluster such a size")
        })
    };
    let mut sizes = || Ok::<_, Diagnostic>([size(1)?, size(1)?, size(1)?]);
    let mut launch = Launch::new("", sizes()?, sizes()?);
    launch.cluster = (is_cluster == 1).then(sizes).transpose()?;
    let shared_bytes = if has_bytes == 1 { size(0)? } else { 0 };
    state.fallbacks.reserve(shared_bytes);
    if launch.cluster.is_some() {
        state.fallbacks.require(Feature::Clusters, "the kernel has clusters")?;
    }
    state.host.launch = Some(launch);

    let body = op.region(0)?;
    if body.arguments.clone().any(|it| state.liveness.is_used(it)) {
        return Err(unsupported("the arguments of `gpu.launch`")
            .with_help("use `gpu.block_id` and the like"));
    }
    // Whatever is made from these can then leave a loop.
    let buffers: Vec<_> = state.host.described.keys().map(|&it| Base::Buffer(it)).collect();
    for base in buffers.into_iter().chain([Base::Shared]) {
        Pointer::new(base, 1).value(&mut state.code);
    }
    state.region(body).map(drop)
}
