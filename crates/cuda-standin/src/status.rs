//! `CUresult`, and the two ways in which a call fails.

pub type Status = u32;
pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(PartialEq, Debug)]
pub struct Failure {
    pub status: Status,
    /// The rule that the caller broke. There is none if a correct program could meet the failure.
    pub broken_rule: Option<String>,
}

/// A failure that is no fault of the caller's.
pub fn fail<T>(status: Status) -> Outcome<T> {
    Err(Failure { status, broken_rule: None })
}

pub fn broken(status: Status, rule: impl Into<String>) -> Failure {
    Failure { status, broken_rule: Some(rule.into()) }
}

pub fn require(holds: bool, status: Status, rule: &str) -> Outcome {
    if holds { Ok(()) } else { Err(broken(status, rule)) }
}

macro_rules! statuses {
    ($($name:ident = $value:literal,)*) => {
        $(pub const $name: Status = $value;)*

        /// The status's name, ended by a NUL.
        pub fn name(status: Status) -> Option<&'static str> {
            match status {
                0 => Some("CUDA_SUCCESS\0"),
                $($name => Some(concat!("CUDA_ERROR_", stringify!($name), "\0")),)*
                _ => None,
            }
        }
    };
}

statuses! {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    INVALID_PTX = 218,
    UNSUPPORTED_PTX_VERSION = 222,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    MISALIGNED_ADDRESS = 716,
    LAUNCH_FAILED = 719,
    COOPERATIVE_LAUNCH_TOO_LARGE = 720,
    NOT_SUPPORTED = 801,
    STREAM_CAPTURE_UNSUPPORTED = 900,
    STREAM_CAPTURE_INVALIDATED = 901,
    STREAM_CAPTURE_WRONG_THREAD = 908,
    INVALID_CLUSTER_SIZE = 912,
    UNKNOWN = 999,
}
