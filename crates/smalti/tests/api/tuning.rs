//! Tuning: by the estimate, and by a clock that the test makes up.

use smalti::{Basis, Compiled, Device, Kernel, Result, Target, Tensor, TuneOptions};
use smalti_runtime::tuning::{Clock, Subject, choose};
use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;

const LENGTH: usize = 1 << 16;

/// Doubles `x`, with `tile` elements to a block.
fn double(&tile: &usize) -> Result<Kernel> {
    Kernel::build("double", |k| {
        let (x, y) = (k.input::<f32>("x", [LENGTH]), k.output::<f32>("y", [LENGTH]));
        let [i] = k.grid([LENGTH / tile.max(1)]);
        let staged = k.smem::<f32>([tile]);
        staged.store(x.tile([tile], [i]).load());
        y.tile([tile], [i]).store(staged.load() * 2.0);
    })
}

#[test]
fn the_simulator_ranks_by_the_estimate_and_checks_the_best() {
    let [x, y] = [1.5_f32, 3.0].map(|it| Tensor::from_slice(&[LENGTH], &vec![it; LENGTH]).unwrap());
    let mut options = TuneOptions::default();
    options.reference.push(&y);
    let tune = |tiles: &[usize], options: &TuneOptions| {
        Device::simulator().tune(tiles.to_vec(), double, &[&x], options)
    };
    // Four blocks leave most of the GPU idle, and one doesn't fit in shared memory.
    let tuned = tune(&[LENGTH / 4, LENGTH, 512], &options).unwrap();
    assert_eq!(
        (tuned.best, tuned.ranking.basis, tuned.ranking.refused.len()),
        (512, Basis::Predicted, 1)
    );
    let text = tuned.to_string();
    assert!(
        text.starts_with("predicted") && text.contains("not timed; the best matches"),
        "{text}"
    );
    assert!(!tune(&[512], &TuneOptions::default()).unwrap().ranking.is_checked);

    let failure =
        |tiles: &[usize], options: &TuneOptions| tune(tiles, options).unwrap_err().to_string();
    assert!(failure(&[LENGTH], &options).contains("every setting was refused"));
    assert!(failure(&[], &options).contains("no settings"));
    options.reference = vec![&x];
    let wrong = failure(&[512], &options);
    assert!(
        wrong.contains("`y` differs from the reference") && wrong.contains("the setting 512"),
        "{wrong}"
    );
}

struct Tiles(&'static [usize]);

impl Subject<'static> for Tiles {
    fn compile(&mut self, setting: usize) -> Result<Vec<Compiled>> {
        Ok(vec![double(&self.0[setting])?.compile(Target::Sm90a)?])
    }

    fn input(&mut self, _: [usize; 3]) -> Result<Option<Cow<'static, Tensor>>> {
        Ok(None)
    }

    fn check(&mut self, _: usize, _: &[Compiled]) -> Result<bool> {
        Ok(false)
    }

    fn show(&mut self, _: &str) -> Result<()> {
        Ok(())
    }
}

#[test]
fn times_are_kept_for_the_same_code_on_the_same_gpu() {
    let (cache, timings) = (tempfile::tempdir().unwrap(), Rc::new(Cell::new(0)));
    let tune = |gpu: &str, tiles: &'static [usize]| {
        let count = timings.clone();
        // Each is faster than the one before.
        let time = move |_: &Compiled, _: &[&Tensor]| {
            Ok(Some(1.0 / f64::from(1 + count.replace(count.get() + 1))))
        };
        let (clock, names) =
            (Clock { name: gpu.into(), time: Box::new(time) }, ["first".into(), "second".into()]);
        let (ranking, _) =
            choose(&mut Tiles(tiles), &names, Some(&clock), Some(cache.path())).unwrap();
        assert_eq!(ranking.trials[0].name, "second");
        (ranking.basis, timings.get())
    };
    assert_eq!(tune("one", &[256, 512]), (Basis::Timed, 2));
    assert_eq!(tune("one", &[256, 512]), (Basis::Remembered, 2));
    assert_eq!(tune("other", &[256, 512]), (Basis::Timed, 4));
    assert_eq!(tune("one", &[256, 1024]), (Basis::Timed, 6));
    for file in std::fs::read_dir(cache.path()).unwrap() {
        std::fs::write(file.unwrap().path(), "1e-6\n").unwrap();
    }
    assert_eq!(tune("one", &[256, 512]), (Basis::Timed, 8));
}

/// A kernel whose work depends on this length.
struct Length(i32);

impl Subject<'static> for Length {
    fn compile(&mut self, _: usize) -> Result<Vec<Compiled>> {
        let text = "kernel k(in n: i32, out y: i32) {\n %n1 = load %n\n store %y, %n1\n}";
        Ok(vec![Kernel::parse("k.smalti", text)?.compile(Target::Sm90a)?])
    }

    fn input(&mut self, _: [usize; 3]) -> Result<Option<Cow<'static, Tensor>>> {
        Ok(Some(Cow::Owned(Tensor::from_slice(&[], &[self.0])?)))
    }

    fn check(&mut self, _: usize, _: &[Compiled]) -> Result<bool> {
        Ok(false)
    }

    fn show(&mut self, _: &str) -> Result<()> {
        Ok(())
    }
}

#[test]
fn other_integers_are_timed_again() {
    let cache = tempfile::tempdir().unwrap();
    let clock = Clock { name: "one".into(), time: Box::new(|_, _| Ok(Some(1.0))) };
    let basis = |length| {
        choose(&mut Length(length), &["only".into()], Some(&clock), Some(cache.path()))
            .unwrap()
            .0
            .basis
    };
    assert_eq!([8, 8, 9].map(basis), [Basis::Timed, Basis::Remembered, Basis::Timed]);
}
