use crate::checked::{assert_same, outputs_on, parse};
use crate::support::counting;
use rayon::prelude::*;
use smalti::{DType, Device, Feature, Kernel, SimulatorOptions, Target};

const GRID: [usize; 3] = [4, 4, 3];
const BLOCKS: usize = 48;

/// A block does its own work, and then that of every block that it can cancel. `extra` counts those
/// in `stolen`. The blocks of a cluster meet before each try, as all get the answer at once.
fn stealing([across, down]: [usize; 2], extra: &str) -> Kernel {
    let size = across * down;
    parse(&format!(
        "kernel stealing(in x: i32[3, 4, 4, 8], zeroed y: i32[3, 4, 4, 8], zeroed stolen: i32)
           grid {GRID:?} cluster [{across}, {down}]
         {{
           %answer = smem i32[4]
           %answered = barrier
           %met = barriers 2 arrivals {size}
           %x0 = block_index 0
           %y0 = block_index 1
           %z0 = block_index 2
           %x1, %y1, %z1, %last = while true carry(%i = %x0, %j = %y0, %k = %z0, %turn = 0) {{
             try_cancel %answer, %answered
             %row = load %x[%k, %j, %i]
             atomic add %y[%k, %j, %i], %row
             wait %answered
             %succeeded, %next_i, %next_j, %next_k = cancelled %answer
             if %succeeded {{
               {extra}
               commit_smem
               for %rank = 0 to {size} {{ arrive %met[%turn] on %rank }}
               wait %met[%turn]
             }}
             %next_turn = sub 1, %turn
             yield %succeeded, %next_i, %next_j, %next_k, %next_turn
           }}
           %either = or %x1, %y1
           %any = or %either, %z1
           %is_zero = eq %any, 0
           assert %is_zero, \"a failure gives zeros\"
         }}"
    ))
}

/// Checks that each block's work is done once, and gives how many were cancelled on a small GPU.
fn cancellations(target: Target, cluster: [usize; 2]) -> usize {
    let x = counting(DType::I32, &[3, 4, 4, 8]);
    let kernel = stealing(cluster, "");
    assert_same(&outputs_on(target, &kernel, std::slice::from_ref(&x))[0], &x.to_f64(), &kernel);

    let kernel = stealing(cluster, "atomic add %stolen, 1");
    let compiled = kernel.compile(target).unwrap();
    let run = |seed| {
        let mut options = SimulatorOptions::default();
        (options.pedantic, options.seed) = (true, seed);
        options.multiprocessors = cluster.iter().product::<usize>().div_ceil(2) as u32;
        let run = Device::simulator_with(options).run(&compiled, &[&x]);
        let run = run.unwrap_or_else(|error| panic!("on {target}: {error}\n{kernel}"));
        assert!(run.warnings.is_empty(), "on {target}: {}\n{kernel}", run.warnings[0]);
        assert_same(&run.outputs[0].to_f64(), &x.to_f64(), &kernel);
        run.outputs[1].to_f64()[0] as usize
    };
    (0..3).map(run).max().unwrap()
}

#[test]
fn blocks_take_over_work_where_the_target_can_cancel() {
    Target::ALL.par_iter().for_each(|&target| {
        let clusters: &[_] =
            if target.has(Feature::Clusters) { &[[1, 1], [2, 1], [2, 2]] } else { &[[1, 1]] };
        for &cluster in clusters {
            let stolen = cancellations(target, cluster);
            let expected = if target.has(Feature::LaunchControl) { 1..BLOCKS } else { 0..1 };
            assert!(expected.contains(&stolen), "{stolen} on {target}, in clusters of {cluster:?}");
        }
    });
}
