use crate::refused;
use smalti_diag::Result;
use smalti_diag::codes::*;
use smalti_tensor::file::read_text;

fn read(bytes: &[u8]) -> Result<String> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("x"), bytes).unwrap();
    read_text(dir.path().join("x"), 16)
}

#[test]
fn encodings_and_line_ends_are_understood() {
    assert_eq!(read("\u{feff}é\r\n\tb".as_bytes()).unwrap(), "é\r\n\tb");
    assert_eq!(read(b"\xff\xfe\xe9\0b\0").unwrap(), "éb");
    assert_eq!(read(b"\xfe\xff\0\xe9\0b").unwrap(), "éb");
    assert_eq!(read(b"a\rb\r").unwrap(), "a\nb\n");
    assert_eq!(read(&[b'a'; 16]).unwrap().len(), 16);
}

#[test]
fn what_is_not_text_is_refused() {
    refused(read(b"a\n\xe9\n"), NOT_TEXT, "line 2");
    refused(read(b"a\0b\0"), NOT_TEXT, "UTF-16");
    refused(read(b"\xff\xfea\0b"), NOT_TEXT, "UTF-16");
    refused(read(b"\x93NUMPY\x01\0"), NOT_TEXT, "binary");
    refused(read(&[b'a'; 17]), FILE_TOO_LARGE, "16 bytes");
}

#[cfg(unix)]
#[test]
fn an_endless_file_stops_at_the_limit() {
    refused(read_text("/dev/zero", 100), FILE_TOO_LARGE, "100 bytes");
}
