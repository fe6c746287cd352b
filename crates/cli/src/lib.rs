//! The `smalti` command. It is a library so that the Python package can install it too.

mod args;
mod commands;
mod destinations;
mod progress;
mod report;
mod request;

use args::{Arguments, Command};
use clap::Parser;
use report::Report;
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::file::check_stdout;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

/// Runs a command line, which starts with the program's name, and gives the exit status.
pub fn run(line: &[OsString]) -> u8 {
    run_in_python(line, &[])
}

/// As [`run`], for the command that a Python runs. Its `sys.path` says where pip's cuBLAS may be.
pub fn run_in_python(line: &[OsString], python_path: &[PathBuf]) -> u8 {
    let arguments = match Arguments::try_parse_from(line) {
        Ok(arguments) => arguments,
        Err(error) if error.to_string().starts_with("error: ") => {
            let json = line.iter().any(|arg| arg == "--json");
            return Report::new(json).finish(Err(bad_usage(&error).into()));
        }
        Err(help) => {
            return match check_stdout(help.print().and_then(|()| std::io::stdout().flush())) {
                Ok(()) => help.exit_code() as u8,
                failed => Report::new(false).finish(failed),
            };
        }
    };
    let mut report = Report::new(arguments.json);
    let outcome = match &arguments.command {
        Command::Run(args) => commands::run(args, &mut report),
        Command::Bench(args) => commands::bench(args, python_path, &mut report),
        Command::Compile(args) => commands::compile(args, &mut report),
        Command::Print(args) => commands::print(args, &mut report),
        Command::Sim(args) => commands::sim(args, &mut report),
        Command::Selftest(args) => commands::selftest(args, &mut report),
        Command::Explain(args) => commands::explain(args, &mut report),
        Command::Errors(args) => commands::errors(args, &mut report),
    };
    report.finish(outcome)
}

/// clap's report, whose paragraphs are the cause, any tips, the usage, and where to find help.
fn bad_usage(error: &clap::Error) -> Diagnostic {
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let mut paragraphs = paragraphs.map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "));
    let message = format!("the command line is wrong: {}", paragraphs.next().unwrap_or_default());
    let mut help = "add `--help` to see what the command takes".to_owned();
    let mut diagnostic = Diagnostic::error(codes::BAD_ARGUMENTS, message);
    for paragraph in paragraphs {
        if let Some(tip) = paragraph.strip_prefix("tip: ") {
            help = tip.to_owned();
        } else if let Some(usage) = paragraph.strip_prefix("Usage: ") {
            diagnostic = diagnostic.with_note(format!("the usage is `{usage}`"));
        }
    }
    diagnostic.with_help(help)
}
