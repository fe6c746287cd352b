use crate::support::{compile, counting};
use smalti::{DType, Device, Kernel, SimulatorOptions, Target, Tensor};

fn axpy() -> Kernel {
    Kernel::build("axpy", |k| {
        let (y, x) = (k.inout::<f32>("y", [4]), k.input::<f32>("x", [4]));
        k.output::<f32>("half_written", [2]).at(0).store(1.0);
        y.store(2.0 * x.load() + y.load());
    })
    .unwrap()
}

#[test]
fn inputs_and_outputs_follow_the_declarations_and_outputs_start_poisoned() {
    let x = counting(DType::F32, &[4]);
    let simulated = Device::simulator().run(&compile(&axpy()), &[&x, &x]).unwrap().outputs;
    for outputs in [simulated, axpy().evaluate(&[&x, &x]).unwrap()] {
        assert_eq!(outputs[0].to_f64(), [0.0, 3.0, 6.0, 9.0]);
        assert!(outputs[1].to_f64()[0] == 1.0 && outputs[1].to_f64()[1].is_nan());
    }
}

#[test]
fn inputs_that_do_not_fit_are_refused_with_the_fix() {
    let x = counting(DType::F32, &[4]);
    let cases = [
        (vec![], "pass [y, x]"),
        (vec![counting(DType::F32, &[2, 2])], "pass an array of shape [4]"),
        (vec![Tensor::zeros(DType::F64, &[4]).unwrap()], "x.astype(np.float32)"),
    ];
    for (rest, fix) in cases {
        let error =
            axpy().evaluate(&std::iter::once(&x).chain(&rest).collect::<Vec<_>>()).unwrap_err();
        assert!(error.to_string().contains("E0007") && error.to_string().contains(fix), "{error}");
    }
}

#[test]
fn targets_parse_by_name() {
    assert_eq!("sm_90a".parse::<Target>().unwrap(), Target::Sm90a);
    assert!("sm_90".parse::<Target>().unwrap_err().to_string().contains("use sm_90a"));
}

#[test]
fn the_simulator_has_no_device_pointers() {
    let error = Device::simulator().load(&compile(&axpy())).err().unwrap();
    assert_eq!(error.code().to_string(), "E0009");
}

#[test]
fn the_simulator_can_go_past_faults() {
    let text = "kernel twice(in x: f32[2, 128], out y: f32[128], out z: f32[128]) grid [2] {
        %i = block_index 0
        %tile = load %x[%i]
        store %y, %tile
        store %z, %tile
    }";
    let compiled = Kernel::parse("k.smalti", text).unwrap().compile(Target::Sm90a);
    let x = Tensor::random(DType::F32, &[2, 128], 1).unwrap();
    let run = |keep_going, allow: &[&str]| {
        let mut options = SimulatorOptions::default();
        options.keep_going = keep_going;
        options.allow = allow.iter().map(|it| it.parse().unwrap()).collect();
        Device::simulator_with(options).run(compiled.as_ref().unwrap(), &[&x])
    };
    assert_eq!([false, true].map(|it| run(it, &[]).unwrap_err().diagnostics().len()), [1, 2]);
    assert_eq!(run(false, &["E0701@k.smalti:4", "E0701@k.smalti:5"]).unwrap().allowed_faults(), 2);
}
