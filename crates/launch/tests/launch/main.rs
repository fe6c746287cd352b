mod fields;
mod file;
mod map_options;
mod rules;

use smalti_launch::{Buffer, Launch, Param, Swizzle, TensorMap};
use smalti_tensor::DType;

/// A valid launch with one 128×64 buffer of f16 and a map of it.
fn sample() -> (Launch, TensorMap) {
    let buffer = Buffer { name: "a".into(), dtype: DType::F16, shape: vec![128, 64] };
    let map = TensorMap::whole(0, &buffer, &[64, 64], Swizzle::Bytes128);
    let launch = Launch {
        cluster: Some([2, 1, 1]),
        dynamic_shared_bytes: 8192,
        buffers: vec![buffer],
        params: vec![Param::TensorMap(map.clone()), Param::I32(-5)],
        ..Launch::new("kernel", [4, 2, 1], [128, 1, 1])
    };
    (launch, map)
}
