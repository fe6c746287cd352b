//! The environment variables that say which GPU and driver to imitate.

use crate::status::Status;
use smalti_sim::Numerics;
use std::path::PathBuf;

/// What the stand-in pretends to be. The crate's documentation lists the variables.
#[derive(Clone, Debug)]
pub struct Settings {
    pub capability: (u32, u32),
    pub version: (u32, u32),
    pub gpus: usize,
    pub multiprocessors: u32,
    pub memory: usize,
    pub l2_bytes: u32,
    pub numerics: Numerics,
    pub log: Option<PathBuf>,
    pub fail: Option<(String, Status)>,
    pub hang: bool,
    pub hang_on: String,
    pub wrong_on: String,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            capability: (9, 0),
            version: (13, 5),
            gpus: 1,
            multiprocessors: 132,
            memory: 4 << 30,
            l2_bytes: 1 << 20,
            numerics: Numerics::Fma,
            log: None,
            fail: None,
            hang: false,
            hang_on: String::new(),
            wrong_on: String::new(),
        }
    }
}

impl Settings {
    /// Applies a variable, named without its prefix. It gives `None` for a bad name or value.
    pub fn set(&mut self, name: &str, value: &str) -> Option<()> {
        match name {
            "CAPABILITY" => self.capability = major_minor(value)?,
            "VERSION" => self.version = major_minor(value)?,
            "GPUS" => self.gpus = value.parse::<u8>().ok()?.into(),
            "MULTIPROCESSORS" => self.multiprocessors = value.parse().ok()?,
            "MEMORY" => self.memory = value.parse().ok()?,
            "L2" => self.l2_bytes = value.parse().ok()?,
            "NUMERICS" => self.numerics = value.parse().ok()?,
            "LOG" => self.log = (!value.is_empty()).then(|| value.into()),
            "FAIL" if value.is_empty() => self.fail = None,
            "FAIL" => {
                let (function, status) = value.split_once('=')?;
                self.fail = Some((function.into(), status.parse().ok()?));
            }
            "HANG" => self.hang = value.parse::<u8>().ok()? != 0,
            "HANG_ON" => self.hang_on = value.into(),
            "WRONG_ON" => self.wrong_on = value.into(),
            _ => return None,
        }
        Some(())
    }

    /// The most shared memory that a block can opt in to.
    pub fn shared_limit(&self) -> u32 {
        match self.capability {
            (8, 0 | 7) => 163 << 10,
            (9..=11, _) => 227 << 10,
            _ => 99 << 10,
        }
    }

    /// The newest PTX that this version of the driver compiles.
    pub fn newest_ptx(&self) -> (u32, u32) {
        match self.version {
            (12, 6) => (8, 5),
            (12, minor @ 7..) => (8, minor - 1),
            (major, minor) => (major.saturating_sub(4), minor),
        }
    }
}

pub fn major_minor(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}
