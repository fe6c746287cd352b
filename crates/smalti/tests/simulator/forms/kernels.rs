//! Small kernels that between them make the compiler use each of its forms.

use smalti::{Builder, Element, Kernel, Ref, bf16, f16};

type Named = (String, Kernel);

pub fn all() -> Vec<Named> {
    let mut kernels = Vec::new();
    for span in [16, 32, 64, 128] {
        for flipped in [false, true] {
            kernels.extend([product::<f16>(span, flipped), product::<bf16>(span, flipped)]);
        }
        kernels.extend((2..=5).map(|rank| copy(rank, span)));
    }
    kernels.extend([copy(1, 16), signals(), both_proxies()]);
    for columns in [8, 16, 24] {
        kernels.extend([false, true].map(|flipped| fragments(columns, flipped)));
    }
    kernels
}

fn named(name: String, body: impl FnOnce(&Builder)) -> Named {
    let kernel = Kernel::build("probe", body).unwrap_or_else(|error| panic!("{name}: {error}"));
    (name, kernel)
}

/// A new input, copied into shared memory.
fn staged<'k, T: Element>(k: &'k Builder, name: &str, shape: &[usize]) -> Ref<'k, T> {
    let (buffer, full) = (k.smem(shape), k.barrier(1));
    k.copy_async(k.input(name, shape), buffer, full);
    full.wait();
    buffer
}

fn turned<T: Element>(view: Ref<T>, flipped: bool) -> Ref<T> {
    if flipped { view.transpose([1, 0]) } else { view }
}

/// Rows that are an odd multiple of `span` bytes get a swizzle of `span`. Each width of B is taken
/// from the allocation's start, and from a place within it.
fn product<T: Element>(span: usize, flipped: bool) -> Named {
    named(format!("a product of {} with span {span}, flipped: {flipped}", T::DTYPE), |k| {
        let panel = span / 2;
        let square = |name, side| turned(staged::<T>(k, name, &[side + panel % 64; 2]), flipped);
        let (a, b) = (square("a", 128), square("b", 256));
        for (index, columns) in [panel, 3 * panel].into_iter().enumerate() {
            let sum = k.accumulator::<f32>([64, columns]);
            for start in [0, 64] {
                sum.mma(a.slice([64, 64], [start, start]), b.slice([64, columns], [start, start]));
            }
            sum.mma(a.slice([64, 16], [0, 0]).load(), b.slice([16, columns], [0, 0]));
            k.output(&format!("c{index}"), [64, columns]).store(sum.load());
        }
    })
}

/// In and out by TMA. Transposed accesses make the allocations swizzled.
fn copy(rank: usize, span: usize) -> Named {
    named(format!("a copy of rank {rank} with span {span}"), |k| {
        let shape = &[2, 2, 2, 8, span / 2][5 - rank..];
        let buffer = staged::<f16>(k, "x", shape);
        let reversed: Vec<_> = (0..rank).rev().collect();
        let (source, target) = (buffer.transpose(&reversed), k.smem::<f16>(shape));
        k.output("y", source.shape()).store(source.load());
        target.transpose(reversed).store(k.input::<f16>("w", source.shape()).load());
        k.commit_smem();
        k.copy_out(target, k.output("z", shape));
    })
}

/// Loads and stores in an accumulator's layout.
fn fragments(columns: usize, flipped: bool) -> Named {
    named(format!("fragments of {columns} columns, flipped: {flipped}"), |k| {
        let shape = if flipped { [columns, 64] } else { [64, columns] };
        let (source, target) = (staged::<f16>(k, "x", &shape), k.smem::<f16>(shape));
        let sum = k.accumulator::<f32>([64, columns]);
        sum.store(turned(source, flipped).load().cast());
        turned(target, flipped).store(sum.load().cast());
        k.commit_smem();
        k.copy_out(target, k.output("y", shape));
        k.wait_copy_out_reads(1);
        k.wait_copy_out(1);
    })
}

/// Bytes that are counted by hand, for a copy that TMA can't do.
fn signals() -> Named {
    named("a counted copy without TMA".into(), |k| {
        let (buffer, full) = (k.smem::<f16>([3, 5]), k.barrier(1));
        full.arrive_expect_tx(buffer.bytes());
        k.copy_async_tx(k.input("x", [3, 5]), buffer, full);
        full.wait();
        k.output("y", [3, 5]).store(buffer.load());
    })
}

/// TMA reads what ordinary stores wrote to global memory.
fn both_proxies() -> Named {
    named("global memory through both proxies".into(), |k| {
        let (x, buffer, full) = (k.inout::<f32>("x", [128]), k.smem([128]), k.barrier(1));
        x.store(x.load() + 1.0);
        k.commit_smem();
        k.copy_async(x, buffer, full);
        full.wait();
        k.output("y", [128]).store(buffer.load());
    })
}
