use std::process::ExitCode;

fn main() -> ExitCode {
    smalti_cli::run(&std::env::args_os().collect::<Vec<_>>()).into()
}
