//! The GPU kit's `bin/smalti`: the command, with one more subcommand so that the kit holds one program.
//!
//! As `smalti kit-worker`, it answers each line of JSON on standard input with one on standard output.
//! `kit/gpu_kit` decides what to ask, and replaces a worker whose GPU has faulted or hung.

mod answer;
mod case;
mod folder;
mod machine;
mod questions;
mod random;
mod recordings;
mod shrink;

use answer::{Answer, Outcome, Status};
use machine::Machine;
use serde::Deserialize;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Deserialize)]
#[serde(tag = "task", rename_all = "snake_case")]
enum Request {
    Describe,
    Folder { folder: PathBuf, save: PathBuf },
    Random(random::Request),
    Exit(questions::exit::Request),
    Release(questions::release::Request),
    Pairs(questions::pairs::Request),
    Record { name: String, save: PathBuf },
}

fn answer(machine: &Machine, line: &str) -> Outcome {
    match serde_json::from_str(line)? {
        Request::Describe => Ok(machine.describe().with("recordings", recordings::names(machine))),
        Request::Folder { folder, save } => folder::check(machine, &folder, &save),
        Request::Random(request) => random::check(machine, &request),
        Request::Exit(request) => questions::exit::ask(machine, &request),
        Request::Release(request) => questions::release::ask(machine, &request),
        Request::Pairs(request) => questions::pairs::ask(machine, &request),
        Request::Record { name, save } => recordings::record(machine, &name, &save),
    }
}

fn main() -> ExitCode {
    let line = Vec::from_iter(std::env::args_os());
    if line.get(1).is_none_or(|word| word != "kit-worker") {
        return smalti_cli::run(&line).into();
    }
    serve();
    ExitCode::SUCCESS
}

fn serve() {
    let machine = Machine::open();
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let answer = match &machine {
            Ok(machine) => {
                let answer = answer(machine, &line).unwrap_or_else(Answer::of_failure);
                let is_spent = answer.status != Status::Ok && !machine.is_usable();
                if is_spent { answer.with("restart", true) } else { answer }
            }
            Err(error) => Answer::of_error(error).with("restart", true),
        };
        // A kernel may have left a line unfinished.
        println!("\n{}", serde_json::json!(answer));
    }
}
