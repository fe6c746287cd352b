//! The `smalti` command. It is a library so that the Python package can install it too.

mod args;
mod commands;
mod progress;
mod report;
mod request;

use args::{Arguments, Command};
use clap::Parser;
use report::Report;
use smalti_diag::{Diagnostic, codes};
use std::ffi::OsString;

/// Runs a command line, which starts with the program's name, and gives the exit status.
pub fn run(line: &[OsString]) -> u8 {
    let arguments = match Arguments::try_parse_from(line) {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() && line.iter().any(|arg| arg == "--json") => {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            let error =
                Diagnostic::error(codes::BAD_ARGUMENTS, cause).with_help("see `smalti --help`");
            return Report::new(true).finish(Err(error.into()));
        }
        Err(error) => {
            _ = error.print();
            return error.exit_code() as u8;
        }
    };
    let mut report = Report::new(arguments.json);
    let outcome = match &arguments.command {
        Command::Run(args) => commands::run(args, &mut report),
        Command::Compile(args) => commands::compile(args, &mut report),
        Command::Print(args) => commands::print(args, &mut report),
        Command::Sim(args) => commands::sim(args, &mut report),
        Command::Selftest(args) => commands::selftest(args, &mut report),
    };
    report.finish(outcome)
}
