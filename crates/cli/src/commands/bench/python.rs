//! Where Python keeps its packages, of which cuBLAS may be one.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The `sys.path` of the Python that runs this command, if one does. Otherwise, those of the active
/// virtual environment and of the Python on the `PATH`.
pub fn search_path(own: &[PathBuf]) -> Vec<PathBuf> {
    let mut folders = own.to_vec();
    if folders.is_empty() {
        let venv = std::env::var_os("VIRTUAL_ENV").filter(|it| !it.is_empty());
        folders.extend(
            venv.and_then(|it| ask(&Path::new(&it).join("bin/python"))).unwrap_or_default(),
        );
        let on_path = ["python3", "python"].into_iter().find_map(|name| ask(name.as_ref()));
        folders.extend(on_path.unwrap_or_default());
    }
    // A library is never loaded just because it is under the current directory.
    folders.retain(|folder| folder.is_absolute());
    folders
}

fn ask(python: &Path) -> Option<Vec<PathBuf>> {
    let mut command = Command::new(python);
    command.args(["-c", "import sys; print(*sys.path, sep='\\n')"]).stdin(Stdio::null());
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).lines().map(PathBuf::from).collect())
}
