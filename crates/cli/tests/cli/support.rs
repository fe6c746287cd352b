use serde_json::Value;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// An empty folder on a machine with no CUDA driver, whatever this machine has.
pub struct Sandbox {
    folder: tempfile::TempDir,
    environment: Vec<(&'static str, OsString)>,
}

pub struct Outcome {
    pub status: i32,
    /// Standard output, then standard error.
    pub text: String,
    stdout: String,
}

impl Sandbox {
    pub fn new() -> Sandbox {
        let folder = tempfile::tempdir().unwrap();
        let environment = vec![("SMALTI_CUDA_DRIVER", folder.path().join("no-driver.so").into())];
        Sandbox { folder, environment }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<OsString>) -> Sandbox {
        self.environment.push((name, value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Runs the command with these words, in which `$REPO` is the repository.
    pub fn smalti(&self, words: &str) -> Outcome {
        let arguments = words
            .split_whitespace()
            .map(|word| word.replace("$REPO", repository().to_str().unwrap()));
        self.execute(Command::new(env!("CARGO_BIN_EXE_smalti")).args(arguments))
    }

    /// Runs a script in which `smalti` is the command.
    pub fn shell(&self, script: &str) -> Outcome {
        let script = format!("smalti() {{ \"$0\" \"$@\"; }}\n{script}");
        self.execute(Command::new("bash").args(["-c", &script, env!("CARGO_BIN_EXE_smalti")]))
    }

    pub fn python(&self, script: &str) {
        let python = repository().join(".tools/venv/bin/python");
        assert!(
            python.exists(),
            "{} is missing: run scripts/test, which installs it",
            python.display()
        );
        self.execute(
            Command::new(python).args(["-c", &format!("import numpy as np, ml_dtypes\n{script}")]),
        )
        .expect(0, &[]);
    }

    fn execute(&self, command: &mut Command) -> Outcome {
        let command = command.current_dir(&self.folder).env_remove("CARGO_MANIFEST_DIR");
        let output = command.envs(self.environment.iter().cloned()).output().unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        let text = format!("{stdout}{}", String::from_utf8_lossy(&output.stderr));
        Outcome { status: output.status.code().unwrap_or(-1), text, stdout }
    }
}

impl Outcome {
    #[track_caller]
    pub fn expect(self, status: i32, parts: &[&str]) -> Outcome {
        assert_eq!(self.status, status, "{}", self.text);
        for part in parts {
            assert!(self.text.contains(part), "no {part:?} in:\n{}", self.text);
        }
        self
    }

    pub fn stdout(&self) -> &str {
        &self.stdout
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}", self.text))
    }
}
