//! What the worker says of one case. docs/gpu-kit.md lists the keys.

use serde::Serialize;
use serde_json::{Map, Value, json};
use smalti_diag::codes;

pub type Failure = Box<dyn std::error::Error>;
pub type Outcome<T = Answer> = Result<T, Failure>;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Mismatch,
    Fault,
    Hang,
    Error,
    Skipped,
}

#[derive(Serialize)]
pub struct Answer {
    pub status: Status,
    summary: String,
    #[serde(flatten)]
    details: Map<String, Value>,
}

impl Answer {
    pub fn new(status: Status, summary: impl Into<String>) -> Answer {
        Answer { status, summary: summary.into(), details: Map::new() }
    }

    pub fn ok_if(is_right: bool, summary: String) -> Answer {
        Answer::new(if is_right { Status::Ok } else { Status::Mismatch }, summary)
    }

    pub fn with(mut self, key: &str, value: impl Serialize) -> Answer {
        self.details.insert(key.into(), json!(value));
        self
    }

    pub fn of_error(error: &smalti::Error) -> Answer {
        let status = match error.code() {
            codes::GPU_FAULT => Status::Fault,
            codes::GPU_TIMEOUT => Status::Hang,
            codes::WRONG_RESULT => Status::Mismatch,
            _ => Status::Error,
        };
        let summary = format!("{}: {}", error.code(), error.diagnostics()[0].message());
        Answer::new(status, summary).with("report", error.to_string())
    }

    pub fn of_failure(failure: Failure) -> Answer {
        match failure.downcast_ref() {
            Some(error) => Answer::of_error(error),
            None => Answer::new(Status::Error, failure.to_string()),
        }
    }
}

/// For PTX that wasn't compiled for this GPU, and may be for a later one.
pub fn skip_if_unsupported(error: &smalti::Error) -> Option<Answer> {
    let why = error.diagnostics()[0].message();
    (error.code() == codes::GPU_LACKS_FEATURE).then(|| Answer::new(Status::Skipped, why))
}
