//! Wraps a few lines of PTX in a kernel, and runs it.

use smalti_diag::{Code, Diagnostic, Result, Source};
use smalti_launch::{Buffer, Launch, Param, Swizzle, TensorMap};
use smalti_sim::profile::{Profile, Profiler};
use smalti_sim::{Module, Options, Report};
use smalti_tensor::DType;

/// The size of `x` and `y`: 32 rows of 32 words.
const WORDS: usize = 1024;
const SEEDS: u64 = 6;

/// A body can use all that this declares. `x` holds 0, 1, 2 and so on, `y` holds zeros, and `map`
/// covers `x`. `%mine`, `%xt` and `%yt` are the thread's own word of `tile`, `x` and `y`.
const PROLOGUE: &str = "
.entry test(.param .u64 x, .param .u64 y, .param .align 64 .b8 map[128]) BOUNDS
{
.reg .pred %p<8>, %first, %warp0;
.reg .b16 %h<8>;
.reg .b32 %r<16>, %t, %b, %mine;
.reg .b64 %rd<8>, %x, %y, %xt, %yt, %map;
.shared .align 1024 .b8 tile[4096];
.shared .align 8 .b8 bars[16];
ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; cvta.param.u64 %map, map;
mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;
setp.eq.u32 %first, %t, 0; setp.lt.u32 %warp0, %t, 32;
mov.u32 %mine, tile; mad.lo.u32 %mine, %t, 4, %mine;
mad.wide.u32 %xt, %t, 4, %x; mad.wide.u32 %yt, %t, 4, %y;
";

pub struct Kernel {
    body: String,
    target: &'static str,
    bounds: &'static str,
    module: &'static str,
    pub launch: Launch,
    pub options: Options,
}

/// `WAIT(offset, parity)` in the body waits on an mbarrier in `bars`.
pub fn kernel(threads: u32, body: &str) -> Kernel {
    let buffer = |name: &str| Buffer { name: name.into(), dtype: DType::U32, shape: vec![32, 32] };
    let map = TensorMap::whole(0, &buffer("x"), &[1, 32], Swizzle::None);
    let [x, y] = [0, 1].map(|buffer| Param::Buffer { buffer, offset: 0 });
    let launch = Launch {
        buffers: vec![buffer("x"), buffer("y")],
        params: vec![x, y, Param::TensorMap(map)],
        ..Launch::new("test", [1; 3], [threads, 1, 1])
    };
    let mut body = body.to_string();
    for (offset, parity) in [(0, 0), (0, 1), (8, 0), (8, 1)] {
        let test = format!("mbarrier.try_wait.parity.shared.b64 %done, [bars+{offset}], {parity};");
        let wait = format!("{{ .reg .pred %done; again: {test} @!%done bra again; }}");
        body = body.replace(&format!("WAIT({offset}, {parity})"), &wait);
    }
    Kernel { body, target: "sm_90a", bounds: "", module: "", launch, options: Options::default() }
}

impl Kernel {
    pub fn on(self, target: &'static str) -> Kernel {
        Kernel { target, ..self }
    }

    pub fn with_bounds(self, bounds: &'static str) -> Kernel {
        Kernel { bounds, ..self }
    }

    /// Adds declarations before the kernel.
    pub fn after(self, module: &'static str) -> Kernel {
        Kernel { module, ..self }
    }

    pub fn blocks(mut self, blocks: u32) -> Kernel {
        self.launch.grid[0] = blocks;
        self
    }

    pub fn cluster(mut self, blocks: u32) -> Kernel {
        self.launch.cluster = Some([blocks, 1, 1]);
        self.blocks(blocks)
    }

    pub fn with(mut self, change: impl FnOnce(&mut Options)) -> Kernel {
        change(&mut self.options);
        self
    }

    /// Replaces the first `old` in the body, which must be there.
    pub fn replacing(mut self, old: &str, new: &str) -> Kernel {
        assert!(self.body.contains(old), "the body lacks `{old}`");
        self.body = self.body.replacen(old, new, 1);
        self
    }

    pub fn without(self, text: &str) -> Kernel {
        self.replacing(text, "")
    }

    pub fn module(&self) -> Result<Module> {
        let Kernel { body, target, bounds, module, .. } = self;
        let prologue = PROLOGUE.replace("BOUNDS", bounds);
        let text = format!(
            ".version 8.8 .target {target} .address_size 64 {module}{prologue}{body}\nret;\n}}"
        );
        Module::parse(&Source::new("test.ptx", text))
    }

    /// The report, and the words of `y`.
    pub fn run(&self, seed: u64) -> Result<(Report, Vec<u32>)> {
        let mut options = self.options.clone();
        options.seed = seed;
        let mut x: Vec<u8> = (0..WORDS as u32).flat_map(u32::to_le_bytes).collect();
        let mut y = vec![0; 4 * WORDS];
        let report =
            smalti_sim::run(&self.module()?, &self.launch, &mut [&mut x, &mut y], &options)?;
        Ok((report, y.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()))
    }

    /// The profile, and the code of the fault if there is one.
    pub fn profile(mut self, seed: u64) -> (Profile, Option<Code>) {
        let profiler = Profiler::attach(&mut self.options);
        let fault = self.run(seed).err().map(|error| error.code());
        (profiler.take(), fault)
    }

    /// The words of `y`, which must be the same under every seed, with no warning.
    #[track_caller]
    pub fn result(&self) -> Vec<u32> {
        let (_, first) = self.run(0).unwrap();
        for seed in 0..SEEDS {
            let (report, y) = self.run(seed).unwrap();
            assert!(report.warnings.is_empty(), "{}", report.warnings[0]);
            assert_eq!(y, first, "seed {seed}");
        }
        first
    }

    /// The one error, which must have `code` under every seed.
    #[track_caller]
    pub fn fails(&self, code: Code) -> Diagnostic {
        let errors =
            (0..SEEDS).rev().map(|seed| self.run(seed).map(|_| seed).expect_err("it ran clean"));
        let errors: Vec<_> = errors.collect();
        for error in &errors {
            assert_eq!((error.code(), error.diagnostics().len()), (code, 1), "{error}");
        }
        errors[errors.len() - 1].diagnostics()[0].clone()
    }

    /// The kernel must run clean, and under `pedantic` give one warning that has `code` and `text`.
    #[track_caller]
    pub fn warns(self, code: Code, text: &str) {
        let quiet = self.with(|options| options.pedantic = false);
        quiet.result();
        let warnings = quiet.with(|options| options.pedantic = true).run(0).unwrap().0.warnings;
        assert_eq!(warnings.iter().map(Diagnostic::code).collect::<Vec<_>>(), [code]);
        assert_says(&warnings[0], &[text]);
    }
}

#[track_caller]
pub fn assert_says(diagnostic: &Diagnostic, texts: &[&str]) {
    let report = diagnostic.to_string();
    for text in texts {
        assert!(report.contains(text), "no `{text}` in\n{report}");
    }
}
