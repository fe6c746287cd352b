//! `--allow`: a fault's code and a line, at which a run goes past that fault.

use smalti_diag::{Code, Diagnostic, Error, Span, codes};
use std::fmt;
use std::str::FromStr;

/// The faults that a run can go past.
const PASSABLE: [Code; 11] = [
    codes::EVAL_UNFINISHED,
    codes::DATA_RACE,
    codes::MISSING_PROXY_FENCE,
    codes::REGISTER_IN_FLIGHT,
    codes::PEER_BLOCK_NOT_RUNNING,
    codes::ACCESS_OUT_OF_BOUNDS,
    codes::MISALIGNED_ACCESS,
    codes::UNINITIALIZED_READ,
    codes::BROKEN_PROMISE,
    codes::BARRIER_NOT_INITIALIZED,
    codes::BARRIER_PHASE_OVERRUN,
];

/// A fault's code and a line at which it doesn't stop or fail a simulation. Parse one from a text
/// such as `E0701@kernel.cu:42`.
///
/// The line may be that of either side of the fault, at any level of inlining, or one of the PTX
/// itself. The end of the file's path is enough.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct Allowance {
    code: Code,
    file: String,
    line: u32,
}

impl Allowance {
    /// The code that it allows.
    pub fn code(&self) -> Code {
        self.code
    }

    /// Whether that is its line.
    pub fn names(&self, span: &Span) -> bool {
        self.line == span.line() && self.names_file(span.file())
    }

    /// Whether that is its file.
    pub fn names_file(&self, path: &str) -> bool {
        ends_with(path, &self.file)
    }

    pub(crate) fn line(&self) -> u32 {
        self.line
    }
}

/// Whether `end` is the last folders and the file name of `path`, whichever way their slashes lean.
pub(crate) fn ends_with(path: &str, end: &str) -> bool {
    fn parts(path: &str) -> impl Iterator<Item = &str> {
        path.rsplit(['/', '\\']).filter(|part| *part != ".")
    }
    let mut path = parts(path);
    parts(end).all(|part| path.next() == Some(part))
}

impl FromStr for Allowance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Allowance, Error> {
        let refuse = |problem: String, help: String| {
            let message = format!("the allowance `{text}` {problem}");
            Error::from(Diagnostic::error(codes::BAD_ARGUMENTS, message).with_help(help))
        };
        let fields = text.split_once('@').and_then(|(name, place)| {
            let (file, line) = place.rsplit_once(':')?;
            let line = line.parse().ok().filter(|&line| line > 0)?;
            (!matches!(file.rsplit(['/', '\\']).next()?, "" | ".")).then_some((name, file, line))
        });
        let Some((name, file, line)) = fields else {
            let help = "write a code, a file and a line, as in `E0701@kernel.cu:42`";
            return Err(refuse("isn't of the form CODE@FILE:LINE".into(), help.into()));
        };
        let problem = match codes::all().find(|code| code.to_string() == name) {
            Some(code) if PASSABLE.contains(&code) => {
                return Ok(Allowance { code, file: file.into(), line });
            }
            Some(codes::EVAL_UNINITIALIZED | codes::EVAL_DIVISION) => {
                "is for a verdict of the evaluator, which can't go past a fault"
            }
            Some(_) => "isn't for a fault that the simulator can go past",
            None => "has no code that smalti knows",
        };
        let passable = PASSABLE.map(|code| code.to_string()).join(", ");
        Err(refuse(problem.into(), format!("these can be allowed: {passable}")))
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}:{}", self.code, self.file, self.line)
    }
}
