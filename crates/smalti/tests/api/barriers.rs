//! Barriers and roles.

use crate::support::{compile, counting, pedantic, run};
use smalti::{DType, Kernel, Kind, Target};

#[test]
fn bytes_from_a_fallback_copy_are_visible_to_another_thread() {
    let kernel = Kernel::build("bytes", |k| {
        let (x, y) = (k.input::<f32>("x", [3, 33]), k.output::<f32>("y", [3, 33]));
        let (buffer, landed) = (k.smem::<f32>([3, 33]), k.barrier(1));
        k.warpgroup("load", || {
            landed.arrive_expect_tx(buffer.bytes());
            k.copy_async_tx(x, buffer, landed);
        });
        k.warpgroup("store", || {
            landed.wait();
            y.store(buffer.load());
        });
    })
    .unwrap();
    let x = counting(DType::F32, &[3, 33]);
    assert_eq!(run(&kernel, std::slice::from_ref(&x)), x.to_f64());
}

#[test]
fn a_thread_that_falls_behind_is_told_so_on_every_target() {
    let text = |phases: u32, waits: u32| {
        format!(
            "kernel late() threads 2 {{
               %full = barriers 2
               %done = barrier
               %thread = thread_index
               %is_late = eq %thread, 1
               if %is_late {{
                 wait %done
                 for %i = 0 to {waits} {{ wait %full[1] }}
               }} else {{
                 for %i = 0 to {phases} {{
                   arrive %full[1]
                   wait %full[1]
                 }}
                 arrive %done
               }}
             }}"
        )
    };
    for target in [Target::Sm80, Target::Sm90a] {
        for (phases, waits, code) in [(2, 2, "E0741"), (3, 3, "E0741"), (1, 2, "E0710")] {
            let kernel = Kernel::parse("late.smalti", &text(phases, waits)).unwrap();
            let fault = pedantic(0).run(&kernel.compile(target).unwrap(), &[]).unwrap_err();
            let report = fault.to_string();
            assert!(report.contains(code) && report.contains("the mbarrier `full[1]`"), "{report}");
            assert_eq!(report.contains("2 phases behind"), phases > 1, "{report}");
        }
    }
}

#[test]
fn scopes_of_one_thread_share_their_space_and_roles_do_not() {
    let build = |roles: bool| {
        Kernel::build("scopes", |k| {
            let (x, y) = (k.input::<f32>("x", [2, 1024]), k.output::<f32>("y", [2, 1024]));
            for row in 0..2 {
                let work = || {
                    let (buffer, landed) = (k.smem::<f32>([1024]), k.barrier(1));
                    k.copy_async(x.at(row), buffer, landed);
                    landed.wait();
                    buffer.store(buffer.load() + 1.0);
                    y.at(row).store(buffer.load());
                };
                if roles { k.warpgroup("row", work) } else { k.scope(work) }
            }
        })
        .unwrap()
    };
    for (roles, bytes) in [(false, 4096 + 16), (true, 8192 + 16)] {
        assert_eq!(compile(&build(roles)).shared_bytes(), bytes);
        assert_eq!(
            run(&build(roles), &[counting(DType::F32, &[2, 1024])]),
            (1..=2048).map(f64::from).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_fault_names_its_kind_and_the_rust_line() {
    let fault = |wait: bool, commit: bool, arrivals: usize| {
        let kernel = Kernel::build("faulty", |k| {
            let (x, y) = (k.input::<f32>("x", [128]), k.output::<f32>("y", [128]));
            let (buffer, landed) = (k.smem::<f32>([128]), k.barrier(arrivals));
            k.copy_async(x, buffer, landed);
            k.when(wait, || landed.wait());
            buffer.store(buffer.load() * 2.0);
            k.when(commit, || k.commit_smem());
            k.copy_out(buffer, y);
        });
        pedantic(0).run(&compile(&kernel.unwrap()), &[&counting(DType::F32, &[128])]).unwrap_err()
    };
    let cases = [
        (fault(false, true, 1), Kind::Race, "buffer.load()"),
        (fault(true, false, 1), Kind::Race, "k.copy_out(buffer, y)"),
        (fault(true, false, 1), Kind::Race, "help: put a `commit_smem`"),
        (fault(true, true, 2), Kind::Deadlock, "landed.wait()"),
    ];
    for (error, kind, line) in cases {
        assert_eq!(error.code().kind(), kind, "{error}");
        assert!(error.diagnostics()[0].span().unwrap().file().ends_with("barriers.rs"), "{error}");
        assert!(error.to_string().contains(line), "{error}");
    }
}
