use crate::refused;
use smalti_diag::codes::UNWRITABLE_FILE;
use smalti_tensor::file::write_atomically;
use std::fs;

#[test]
fn a_failure_names_its_cause_and_leaves_nothing() {
    let dir = tempfile::tempdir().unwrap();
    refused(write_atomically(dir.path().join("no/x"), "new"), UNWRITABLE_FILE, "doesn't exist");
    refused(write_atomically(dir.path(), "new"), UNWRITABLE_FILE, "is a directory");
    refused(write_atomically(dir.path().join("x/"), "new"), UNWRITABLE_FILE, "can't write");
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_old_file_is_never_written_to() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("x");
    fs::write(&path, "old").unwrap();
    let old = fs::File::open(&path).unwrap();
    write_atomically(&path, "new").unwrap();
    assert_eq!(std::io::read_to_string(old).unwrap(), "old");
    assert_eq!(fs::read(&path).unwrap(), b"new");
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn links_and_permissions_survive() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let dir = tempfile::tempdir().unwrap();
    let (link, target) = (dir.path().join("link"), dir.path().join("target"));
    symlink("target", &link).unwrap();
    write_atomically(&link, "first").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    write_atomically(&link, "second").unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read(&target).unwrap(), b"second");
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[cfg(target_os = "linux")]
#[test]
fn open_descriptors_are_written_and_read_in_place() {
    use smalti_tensor::{DType, Tensor};
    use std::os::fd::AsRawFd;
    let path = |descriptor: &dyn AsRawFd| format!("/dev/fd/{}", descriptor.as_raw_fd());

    let redirected = tempfile::NamedTempFile::new().unwrap();
    fs::write(&redirected, "old ").unwrap();
    write_atomically(path(redirected.as_file()), "new").unwrap();
    assert_eq!(std::io::read_to_string(redirected).unwrap(), "old new");

    let (reader, writer) = std::io::pipe().unwrap();
    let tensor = Tensor::random(DType::F32, &[100], 0).unwrap();
    tensor.save(path(&writer)).unwrap();
    drop(writer);
    assert_eq!(Tensor::load(path(&reader)).unwrap(), tensor);
}
