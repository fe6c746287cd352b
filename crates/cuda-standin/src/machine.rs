//! The driver as a whole: its devices, their primary contexts, and each thread's stack of those.

use crate::context::Context;
use crate::settings::Settings;
use crate::status::*;
use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::thread::{self, ThreadId};

const FIRST_CONTEXT: u64 = 0xc000;

#[derive(Default)]
pub struct Machine {
    settings: Settings,
    pub broken_rules: Vec<String>,
    /// One for each device, once `cuInit` has succeeded.
    contexts: Vec<Context>,
    stacks: HashMap<ThreadId, Vec<usize>>,
    /// The process in which `cuInit` was called.
    process: Option<u32>,
}

impl Machine {
    pub fn from_environment() -> Machine {
        let mut machine = Machine::default();
        for (name, value) in std::env::vars_os() {
            if let Some(name) = name.to_string_lossy().strip_prefix("SMALTI_STANDIN_") {
                let outcome = machine.configure(name, &value.to_string_lossy());
                if machine.finish("the environment", outcome) != 0 {
                    machine.settings.fail = Some(("cuInit".into(), UNKNOWN));
                    break;
                }
            }
        }
        machine
    }

    pub fn configure(&mut self, name: &str, value: &str) -> Outcome {
        let known = self.settings.set(name, value).is_some();
        require(known, INVALID_VALUE, &format!("`{name}={value}` is no setting"))?;
        self.contexts.iter_mut().for_each(|context| context.settings = self.settings.clone());
        Ok(())
    }

    /// Does the work of `function`, unless it is set to fail.
    pub fn call(&mut self, function: &str, work: impl FnOnce(&mut Machine) -> Outcome) -> Status {
        let outcome = match &self.settings.fail {
            Some((failing, status)) if failing == function => fail(*status),
            _ if !function.starts_with("cu") => work(self),
            _ => self.admit(function).and_then(|()| work(self)),
        };
        self.finish(function, outcome)
    }

    /// Logs a call, and checks the rules that hold for every function.
    fn admit(&mut self, function: &str) -> Outcome {
        if let Some(path) = &self.settings.log {
            let file = File::options().create(true).append(true).open(path);
            let written =
                file.and_then(|mut file| file.write_all(format!("{function}\n").as_bytes()));
            require(written.is_ok(), UNKNOWN, "the log can't be written")?;
        }
        let is_forked = self.process.is_some_and(|process| process != std::process::id());
        match function {
            "cuGetErrorName" | "cuGetErrorString" => {}
            "cuInit" if is_forked => return fail(NOT_INITIALIZED),
            _ => require(!is_forked, NOT_INITIALIZED, "a forked child can't use the driver")?,
        }
        self.contexts.iter_mut().try_for_each(|context| context.check_beside_captures(function))
    }

    fn finish(&mut self, function: &str, outcome: Outcome) -> Status {
        let Err(Failure { status, broken_rule }) = outcome else { return 0 };
        if let Some(rule) = broken_rule {
            eprintln!("stand-in CUDA driver: broken rule in {function}: {rule}");
            self.broken_rules.push(format!("{function}: {rule}"));
        }
        status
    }

    /// References to contexts, entries on threads' stacks, and objects in contexts.
    pub fn live_objects(&self) -> usize {
        let in_contexts = self.contexts.iter().map(|context| context.retains + context.objects());
        in_contexts.chain(self.stacks.values().map(Vec::len)).sum()
    }

    pub fn init(&mut self, flags: u32) -> Outcome {
        require(flags == 0, INVALID_VALUE, "the flags must be 0")?;
        self.process = Some(std::process::id());
        if self.contexts.is_empty() {
            let devices = 0..self.settings.gpus;
            self.contexts =
                devices.map(|device| Context::new(device, self.settings.clone())).collect();
        }
        if self.contexts.is_empty() { fail(NO_DEVICE) } else { Ok(()) }
    }

    pub fn version(&self) -> i32 {
        (1000 * self.settings.version.0 + 10 * self.settings.version.1) as i32
    }

    pub fn device_count(&self) -> Outcome<usize> {
        require(!self.contexts.is_empty(), NOT_INITIALIZED, "cuInit must succeed first")?;
        Ok(self.contexts.len())
    }

    pub fn device(&self, device: i32) -> Outcome<usize> {
        require((device as usize) < self.device_count()?, INVALID_DEVICE, "the device must exist")?;
        Ok(device as usize)
    }

    pub fn device_attribute(&self, attribute: u32, device: i32) -> Outcome<i32> {
        self.device(device)?;
        let value = match attribute {
            // The clock rate. Having none tells callers that this is no hardware.
            13 => 0,
            16 => self.settings.multiprocessors,
            38 => self.settings.l2_bytes,
            75 => self.settings.capability.0,
            76 => self.settings.capability.1,
            97 => self.settings.shared_limit(),
            _ => {
                return Err(broken(NOT_SUPPORTED, format!("attribute {attribute} isn't modelled")));
            }
        };
        Ok(value as i32)
    }

    pub fn retain(&mut self, device: i32) -> Outcome<u64> {
        let device = self.device(device)?;
        self.contexts[device].retains += 1;
        Ok(FIRST_CONTEXT + device as u64)
    }

    pub fn release(&mut self, device: i32) -> Outcome {
        let device = self.device(device)?;
        let context = &mut self.contexts[device];
        require(context.retains > 0, INVALID_CONTEXT, "the context must be retained")?;
        context.retains -= 1;
        if context.retains > 0 || context.fault.is_some() {
            return Ok(());
        }
        context.require_not_hung()?;
        // Nothing is lost here, but it would be where another library keeps the context alive.
        let leaked = context.objects();
        context.reset();
        require(leaked == 0, 0, &format!("{leaked} objects leaked"))?;
        let is_current = self.stacks.values().any(|stack| stack.contains(&device));
        require(!is_current, 0, "the context must be popped before its last release")
    }

    pub fn push(&mut self, handle: u64) -> Outcome {
        self.device_count()?;
        let device = handle.wrapping_sub(FIRST_CONTEXT) as usize;
        let is_live = self.contexts.get(device).is_some_and(|context| context.retains > 0);
        require(is_live, INVALID_CONTEXT, "the context must be retained")?;
        self.stack().push(device);
        Ok(())
    }

    pub fn pop(&mut self) -> Outcome<u64> {
        let device = self.stack().pop().ok_or_else(no_context)?;
        Ok(FIRST_CONTEXT + device as u64)
    }

    /// The calling thread's context. After a kernel has faulted in it, every use fails.
    pub fn current(&mut self) -> Outcome<&mut Context> {
        self.device_count()?;
        let device = *self.stack().last().ok_or_else(no_context)?;
        let context = &mut self.contexts[device];
        require(context.retains > 0, INVALID_CONTEXT, "the context must be retained")?;
        context.fault.map_or(Ok(context), fail)
    }

    fn stack(&mut self) -> &mut Vec<usize> {
        self.stacks.entry(thread::current().id()).or_default()
    }
}

fn no_context() -> Failure {
    broken(INVALID_CONTEXT, "a context must be current on this thread")
}
